#include "ingest/parquet/value_text.h"

#include <math.h>
#include <string.h>

#include "common/byte_masks.h"

enum { BLOCK_BYTES = 4096, LONGEST_ESCAPE = 6 };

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

bool pm_append_json_string(pm_buffer *json, const void *text, size_t size, size_t limit_bytes,
                           pm_error *err) {
    if (!pm_buffer_append(json, "\"", 1, err)) return false;
    for (size_t done = 0; done < size && json->size <= limit_bytes; done += BLOCK_BYTES) {
        size_t block = PM_MIN(size - done, BLOCK_BYTES);
        if (!pm_reserve(&json->data, &json->capacity, json->size + LONGEST_ESCAPE * block, 1, err))
            return false;
        char *end = put_block(json->data + json->size, (const uint8_t *)text + done, block);
        json->size = (size_t)(end - json->data);
    }
    return pm_buffer_append(json, "\"", 1, err);
}

static bool append_integer(pm_buffer *json, uint64_t magnitude, bool negative, pm_error *err) {
    char text[24], *start = text + sizeof text;
    do *--start = (char)('0' + magnitude % 10);
    while (magnitude /= 10);
    if (negative) *--start = '-';
    return pm_buffer_append(json, start, (size_t)(text + sizeof text - start), err);
}

static bool append_real(pm_buffer *json, pm_value_type type, uint64_t bits, pm_error *err) {
    float narrow = 0;
    double real = 0;
    memcpy(&narrow, &bits, sizeof narrow);
    memcpy(&real, &bits, sizeof real);
    if (type == PM_VALUE_FLOAT) real = narrow;
    return isfinite(real) ? pm_buffer_printf(json, err, "%.17g", real)
                          : pm_buffer_printf(json, err, "null");
}

bool pm_append_json_scalar(pm_buffer *json, const pm_parquet_field *field, uint64_t bits,
                           pm_error *err) {
    if (field->type == PM_VALUE_BOOLEAN)
        return pm_buffer_printf(json, err, bits ? "true" : "false");
    if (field->type == PM_VALUE_FLOAT || field->type == PM_VALUE_DOUBLE)
        return append_real(json, field->type, bits, err);
    if (field->is_unsigned) return append_integer(json, bits, false, err);
    int64_t number = field->type == PM_VALUE_INT32 ? (int32_t)bits : (int64_t)bits;
    return append_integer(json, number < 0 ? -(uint64_t)number : (uint64_t)number, number < 0, err);
}
