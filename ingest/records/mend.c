#include "ingest/records/mend.h"

#include "common/utf8.h"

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
