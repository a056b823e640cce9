// Streams that bring text to UTF-8 with LF line ends.
#pragma once

#include <iconv.h>

#include "common/utf8.h"
#include "ingest/sources/stream.h"

// The encoding that a byte-order mark names; else `named`, which may be NULL; else the one that
// ASCII spelled in 16 bits gives away; or NULL.
const char *pm_choose_encoding(pm_view head, const char *named);
bool pm_check_encoding(const char *encoding, pm_error *err); // whether iconv knows it

// Converts to UTF-8. What is not valid in `encoding` becomes the byte FF, which is never valid in
// UTF-8 either, so all bad text is replaced and counted in one place further on.
typedef struct {
    pm_stream stream;
    pm_stream *encoded;
    const char *encoding;
    iconv_t converter;
} pm_utf8_stream;

bool pm_utf8_stream_open(pm_utf8_stream *self, pm_stream *encoded, const char *encoding,
                         pm_error *err);
void pm_utf8_stream_close(pm_utf8_stream *self); // only after it has opened

// Turns CR LF into LF, and a lone CR too if asked. Close it with pm_stream_release.
typedef struct {
    pm_stream stream;
    pm_stream *text;
    bool lone_cr_ends_line;
} pm_newline_stream;

pm_newline_stream pm_newline_stream_start(pm_stream *text, bool lone_cr_ends_line);

// The bytes that byte-order marks take at the front; `cat` leaves them inside a file too.
static inline size_t pm_mark_bytes(pm_view text) {
    size_t size = 0;
    while (PM_STARTS(pm_view_from(text, size), PM_BYTE_ORDER_MARK)) size += 3;
    return size;
}
