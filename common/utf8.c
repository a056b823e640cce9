#include "common/utf8.h"

#include "common/byte_masks.h"

size_t pm_skip_ascii(const uint8_t *text, size_t size, size_t position) {
    for (; position + 32 <= size; position += 32) {
        pm_lanes low = pm_load_lanes(text + position), high = pm_load_lanes(text + position + 16);
        if (pm_lane_mask(low | high))
            return position + pm_lowest_bit(pm_lane_mask(low) | pm_lane_mask(high) << 16);
    }
    // The last 32 bytes, which overlap those before, usually show that the rest is ASCII too.
    if (size >= 32 &&
        !pm_lane_mask(pm_load_lanes(text + size - 32) | pm_load_lanes(text + size - 16)))
        return size;
    while (position < size && text[position] < 0x80) position++;
    return position;
}

size_t pm_valid_char_prefix(const uint8_t *text, size_t size, size_t *char_size) {
    uint8_t lead = text[0];
    *char_size = 1 + (size_t)(lead >= 0x80) + (lead >= 0xE0) + (lead >= 0xF0);
    if (lead < 0x80) return 1;
    if (lead < 0xC2 || lead > 0xF4) return 0;
    // The second byte's limits rule out long forms, surrogates and codes past U+10FFFF.
    uint8_t lowest = 0x80, highest = 0xBF;
    if (lead == 0xE0) lowest = 0xA0;
    if (lead == 0xF0) lowest = 0x90;
    if (lead == 0xED) highest = 0x9F;
    if (lead == 0xF4) highest = 0x8F;
    if (size < 2 || text[1] < lowest || text[1] > highest) return 1;
    size_t valid = 2;
    while (valid < *char_size && valid < size && pm_continues_char(text[valid])) valid++;
    return valid;
}

bool pm_is_utf8(const void *text, size_t size) {
    const uint8_t *bytes = text;
    size_t position = 0, char_size = 0;
    while (position < size) {
        if (bytes[position] < 0x80) {
            position = pm_skip_ascii(bytes, size, position);
            continue;
        }
        size_t valid = pm_valid_char_prefix(bytes + position, size - position, &char_size);
        if (valid < char_size) return false;
        position += char_size;
    }
    return true;
}

bool pm_mend_utf8(pm_view text, pm_buffer *mended, int64_t *replaced, pm_error *err) {
    size_t copied = 0;
    for (size_t at = 0; at < text.size;) {
        size_t whole_size = 0;
        size_t size =
            pm_valid_char_prefix((const uint8_t *)text.data + at, text.size - at, &whole_size);
        if (size == 0 || size < whole_size) {
            size = PM_MAX(size, 1U);
            if (!pm_buffer_append(mended, text.data + copied, at - copied, err) ||
                !pm_buffer_append(mended, "\xEF\xBF\xBD", 3, err))
                return false;
            copied = at + size;
            ++*replaced;
        }
        at += size;
    }
    return pm_buffer_append(mended, text.data + copied, text.size - copied, err);
}
