#include "ingest/tokenizer/unicode.h"

#include <pthread.h>
#include <string.h>

typedef struct {
    uint32_t first, last;
} code_range;

typedef struct {
    code_range range;
    const char *category;
} category_range;

#include "ingest/tokenizer/unicode_tables.inc"

static uint8_t char_flags[0x110000];

static void set_flags(const code_range *ranges, size_t count, uint8_t flags) {
    for (size_t i = 0; i < count; i++)
        for (uint32_t code = ranges[i].first; code <= ranges[i].last; code++)
            char_flags[code] |= flags;
}

static void fill_char_flags(void) {
    set_flags(letters, PM_COUNT(letters), PM_CHAR_LETTER);
    set_flags(numbers, PM_COUNT(numbers), PM_CHAR_NUMBER);
    set_flags(spaces, PM_COUNT(spaces), PM_CHAR_SPACE);
    set_flags(nfc_unstable, PM_COUNT(nfc_unstable), PM_CHAR_NFC_UNSTABLE | PM_CHAR_NFKC_UNSTABLE);
    set_flags(nfkc_unstable, PM_COUNT(nfkc_unstable), PM_CHAR_NFKC_UNSTABLE);
    set_flags(bases, PM_COUNT(bases), PM_CHAR_BASE);
}

const uint8_t *pm_char_flags(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_char_flags);
    return char_flags;
}

static bool append_ranges(pm_buffer *pattern, const code_range *ranges, size_t count,
                          pm_error *err) {
    for (size_t i = 0; i < count; i++)
        if (!pm_buffer_printf(pattern, err, "\\x{%X}-\\x{%X}", ranges[i].first, ranges[i].last))
            return false;
    return true;
}

bool pm_append_digit_ranges(pm_buffer *pattern, pm_error *err) {
    return append_ranges(pattern, digits, PM_COUNT(digits), err);
}

bool pm_append_punctuation_ranges(pm_buffer *pattern, pm_error *err) {
    return append_ranges(pattern, punctuation, PM_COUNT(punctuation), err);
}

bool pm_append_recent_ranges(pm_buffer *pattern, const char *category, pm_error *err) {
    if (strlen(category) > 2) return true;
    for (size_t i = 0; i < PM_COUNT(recent); i++)
        if (strncmp(recent[i].category, category, strlen(category)) == 0 &&
            !append_ranges(pattern, &recent[i].range, 1, err))
            return false;
    return true;
}

// The 68 bytes that are blank or invisible in Latin-1 take U+0100 to U+0143, in order.
size_t pm_spell_byte(uint8_t byte, char spelling[2]) {
    uint32_t code = byte;
    if (byte <= 0x20) code = 0x100 + code;
    if (byte >= 0x7F && byte <= 0xA0) code = 0x121 + code - 0x7F;
    if (byte == 0xAD) code = 0x143;
    spelling[0] = (char)(code < 0x80 ? code : 0xC0 | code >> 6);
    spelling[1] = (char)(0x80 | (code & 0x3F));
    return code < 0x80 ? 1 : 2;
}

int pm_spelled_byte(uint32_t code) {
    if (code <= 0x20 || (code >= 0x7F && code <= 0xA0) || code == 0xAD || code > 0x143) return -1;
    if (code < 0x100) return (int)code;
    if (code <= 0x120) return (int)code - 0x100;
    return code == 0x143 ? 0xAD : (int)code - 0x121 + 0x7F;
}

bool pm_append_spelled_bytes(pm_buffer *bytes, const char *text, size_t size, pm_error *err) {
    size_t start = bytes->size, count = 0;
    if (!pm_buffer_append(bytes, text, size, err)) return false;
    for (size_t position = 0; position < size;) {
        pm_char c = pm_read_char((const uint8_t *)text + position);
        int byte = pm_spelled_byte(c.code);
        if (byte < 0) {
            memcpy(bytes->data + start, text, size);
            return true;
        }
        bytes->data[start + count++] = (char)byte;
        position += c.size;
    }
    bytes->size = start + count;
    bytes->data[bytes->size] = 0;
    return true;
}
