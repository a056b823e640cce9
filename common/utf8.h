// Reads and checks UTF-8, at the speed that the tokenizer needs.
#pragma once

#include "common/memory.h"
#include "common/view.h"

#define PM_BYTE_ORDER_MARK "\xEF\xBB\xBF"

typedef struct {
    uint32_t code, size;
} pm_char;

// `text` must start with a valid character.
static inline pm_char pm_read_char(const uint8_t *text) {
    uint32_t lead = text[0];
    if (lead < 0x80) return (pm_char){lead, 1};
    uint32_t second = text[1] & 0x3Fu;
    if (lead < 0xE0) return (pm_char){(lead & 0x1F) << 6 | second, 2};
    uint32_t third = text[2] & 0x3Fu;
    if (lead < 0xF0) return (pm_char){(lead & 0x0F) << 12 | second << 6 | third, 3};
    return (pm_char){(lead & 0x07) << 18 | second << 12 | third << 6 | (text[3] & 0x3Fu), 4};
}

static inline bool pm_continues_char(uint8_t byte) {
    return (byte & 0xC0) == 0x80;
}

// C0, DEL and C1: what a terminal may obey.
static inline bool pm_is_control(uint32_t code) {
    return code < ' ' || (code >= 0x7F && code < 0xA0);
}

// Where the character before `position` starts.
static inline size_t pm_previous_char(const uint8_t *text, size_t position) {
    do position--;
    while (pm_continues_char(text[position]));
    return position;
}

// The first position from `position` on that is not ASCII, or `size`.
size_t pm_skip_ascii(const uint8_t *text, size_t size, size_t position);

// How many of the first bytes could begin a valid character, whose whole size goes to `char_size`.
size_t pm_valid_char_prefix(const uint8_t *text, size_t size, size_t *char_size);
bool pm_is_utf8(const void *text, size_t size);

// Appends `text` with U+FFFD for each longest run that begins a character and cannot end one, as
// Unicode recommends and Python's errors="replace" does. Adds their number to `*replaced`.
bool pm_mend_utf8(pm_view text, pm_buffer *mended, int64_t *replaced, pm_error *err);
