#include "ingest/columns/row.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/byte_masks.h"
#include "common/progress.h"

enum { BLOCK_BYTES = 4096, LONGEST_ESCAPE = 6, LONGEST_NUMBER = 32 };

bool pm_row_start(pm_row_writer *row, pm_buffer *json, size_t limit_bytes, pm_error *err) {
    row->json = json;
    row->start = json->size;
    row->limit_bytes = limit_bytes;
    row->values = 1;
    return pm_buffer_append(json, "{", 1, err);
}

void pm_row_writer_free(pm_row_writer *row) {
    pm_json_tree_free(&row->checked);
}

static bool make_room(pm_row_writer *row, size_t bytes, pm_error *err) {
    pm_buffer *json = row->json;
    if (json->size - row->start > row->limit_bytes)
        return pm_fail(err, "the row is over %s, the limit",
                       pm_show_bytes((double)row->limit_bytes).text);
    return json->size + bytes < json->capacity ||
           pm_reserve(&json->data, &json->capacity, json->size + bytes + 1, 1, err);
}

static void put(pm_row_writer *row, const char *text, size_t size) {
    memcpy(row->json->data + row->json->size, text, size);
    row->json->size += size;
    row->json->data[row->json->size] = '\0';
}

// Writes a value, or its beginning.
static bool put_value(pm_row_writer *row, const char *text, size_t size, pm_error *err) {
    if (++row->values > PM_JSON_VALUE_LIMIT) return pm_fail(err, "%s", pm_json_too_many);
    if (!make_room(row, size + 1, err)) return false;
    char before = row->json->data[row->json->size - 1];
    if (before != '{' && before != '[' && before != ':') put(row, ",", 1);
    put(row, text, size);
    return true;
}

bool pm_row_word(pm_row_writer *row, const char *word, pm_error *err) {
    return put_value(row, word, strlen(word), err);
}

bool pm_row_close(pm_row_writer *row, char bracket, pm_error *err) {
    if (!make_room(row, 1, err)) return false;
    put(row, &bracket, 1);
    return true;
}

bool pm_row_key(pm_row_writer *row, const char *name, pm_error *err) {
    return pm_row_text(row, pm_view_of(name), err) && pm_row_close(row, ':', err);
}

// A turn that only calls a tool has a content, which is null.
void pm_row_end_member(pm_row_writer *row, const char *name, size_t start) {
    pm_buffer *json = row->json;
    size_t size = strlen(":null");
    if (row->use == PM_COLUMN_AS_MESSAGES && json->size - start > size &&
        memcmp(json->data + json->size - size, ":null", size) == 0 && strcmp(name, "content") != 0)
        json->size = start;
}

static char *put_escaped(char *out, uint8_t byte) {
    static const char digits[] = "0123456789abcdef";
    static const char short_forms[256] = {
        ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't', ['"'] = '"', ['\\'] = '\\'};
    if (byte >= ' ' && !short_forms[byte]) {
        *out = (char)byte;
        return out + 1;
    }
    char escape[LONGEST_ESCAPE] = {'\\', 'u', '0', '0', digits[byte >> 4], digits[byte & 0xF]};
    if (short_forms[byte]) escape[1] = short_forms[byte];
    memcpy(out, escape, sizeof escape);
    return out + (short_forms[byte] ? 2 : LONGEST_ESCAPE);
}

// `out` has room for the longest escape of every byte.
static char *put_block(char *out, const uint8_t *text, size_t size) {
    size_t position = 0;
    while (position + sizeof(pm_lanes) <= size) {
        pm_lanes bytes = pm_load_lanes(text + position);
        uint64_t escaped = pm_lane_mask(((bytes & ~0x1F) == 0) | (bytes == '"') | (bytes == '\\'));
        memcpy(out, &bytes, sizeof bytes);
        size_t plain = escaped ? pm_lowest_bit(escaped) : sizeof bytes;
        out += plain;
        position += plain;
        if (escaped) out = put_escaped(out, text[position++]);
    }
    while (position < size) out = put_escaped(out, text[position++]);
    return out;
}

bool pm_row_text(pm_row_writer *row, pm_view text, pm_error *err) {
    pm_buffer *json = row->json;
    if (!put_value(row, "\"", 1, err)) return false;
    for (size_t done = 0; done < text.size; done += BLOCK_BYTES) {
        size_t block = PM_MIN(text.size - done, BLOCK_BYTES);
        if (!make_room(row, LONGEST_ESCAPE * block, err)) return false;
        char *end = put_block(json->data + json->size, (const uint8_t *)text.data + done, block);
        json->size = (size_t)(end - json->data);
    }
    return pm_row_close(row, '"', err);
}

// The text is checked, or it could close the brackets around it and change the rest of the row.
bool pm_row_json(pm_row_writer *row, pm_view text, pm_error *err) {
    bool stays_text = row->use == PM_COLUMN_AS_TEXT && !PM_STARTS(text, "\"");
    if (stays_text || text.size > row->limit_bytes) return pm_row_text(row, text, err);
    size_t size = 0;
    if (!pm_json_tree_parse(&row->checked, (char *)text.data, text.size, &size, err))
        return pm_is_record_fault(err) && pm_row_text(row, text, err);
    for (size_t i = size; i < text.size; i++)
        if (!pm_json_is_space(text.data[i])) return pm_row_text(row, text, err);
    row->values += row->checked.count - 1;
    return put_value(row, text.data, size, err);
}

bool pm_row_integer(pm_row_writer *row, uint64_t bits, size_t bytes, bool is_signed,
                    pm_error *err) {
    uint64_t all = UINT64_MAX >> (64 - 8 * bytes);
    bool negative = is_signed && (bits & all) > all / 2;
    uint64_t magnitude = (negative ? -bits : bits) & all;
    char text[LONGEST_NUMBER], *start = text + sizeof text;
    do *--start = (char)('0' + magnitude % 10);
    while (magnitude /= 10);
    if (negative) *--start = '-';
    return put_value(row, start, (size_t)(text + sizeof text - start), err);
}

bool pm_row_real(pm_row_writer *row, uint64_t bits, size_t bytes, pm_error *err) {
    float narrow = 0;
    double real = 0;
    memcpy(&narrow, &bits, sizeof narrow);
    memcpy(&real, &bits, sizeof real);
    if (bytes == sizeof narrow) real = narrow;
    if (!isfinite(real)) return pm_row_word(row, "null", err);
    char text[LONGEST_NUMBER];
    int size = snprintf(text, sizeof text, "%.17g", real);
    if (row->use == PM_COLUMN_AS_MESSAGES && !strpbrk(text, ".e"))
        memcpy(text + size, ".0", sizeof ".0");
    return pm_row_word(row, text, err);
}
