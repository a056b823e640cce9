#include "ingest/sources/charset.h"

#include <errno.h>
#include <strings.h>

enum { LONGEST_CHARACTER_BYTES = 16, MARK_SAMPLE_BYTES = 512 };

static const char *marked_encoding(pm_view head) {
    if (PM_STARTS(head, PM_BYTE_ORDER_MARK)) return "UTF-8";
    if (PM_STARTS(head, "\xFF\xFE\0\0")) return "UTF-32LE";
    if (PM_STARTS(head, "\0\0\xFE\xFF")) return "UTF-32BE";
    if (PM_STARTS(head, "\xFF\xFE")) return "UTF-16LE";
    return PM_STARTS(head, "\xFE\xFF") ? "UTF-16BE" : NULL;
}

const char *pm_choose_encoding(pm_view head, const char *named) {
    // UTF-16's marks are also two letters of Latin-1, but a text in that has no NUL.
    bool is_sure = !named || PM_STARTS(head, PM_BYTE_ORDER_MARK) ||
                   memchr(head.data, 0, PM_MIN(head.size, (size_t)MARK_SAMPLE_BYTES));
    const char *marked = is_sure ? marked_encoding(head) : NULL;
    if (marked || named) return marked ? marked : named;
    if (head.size < 8) return NULL;
    bool little = true, big = true;
    for (size_t i = 0; i < 8; i += 2) {
        little &= head.data[i] >= '\t' && head.data[i + 1] == 0;
        big &= head.data[i] == 0 && head.data[i + 1] >= '\t';
    }
    if (little) return "UTF-16LE";
    return big ? "UTF-16BE" : NULL;
}

static bool open_converter(const char *encoding, iconv_t *converter, pm_error *err) {
    *converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)*converter != -1) return true;
    if (errno != EINVAL) return pm_fail_errno(err, "cannot convert from %s", encoding);
    return pm_fail_usage(err, "the encoding \"%s\" is unknown here; `iconv -l` lists the known",
                         encoding);
}

bool pm_check_encoding(const char *encoding, pm_error *err) {
    iconv_t converter = NULL;
    if (!open_converter(encoding, &converter, err)) return false;
    iconv_close(converter);
    return true;
}

static size_t unit_bytes(const char *encoding) {
    if (strstr(encoding, "32") && strncasecmp(encoding, "UTF", 3) == 0) return 4;
    return strstr(encoding, "16") && strncasecmp(encoding, "UTF", 3) == 0 ? 2 : 1;
}

static bool pull_utf8(pm_stream *stream, char *bytes, size_t capacity, size_t *size,
                      pm_error *err) {
    pm_utf8_stream *self = (pm_utf8_stream *)stream;
    for (*size = 0; *size == 0;) {
        pm_view view;
        if (!pm_stream_peek(self->encoded, LONGEST_CHARACTER_BYTES, &view, err)) return false;
        if (view.size == 0) return true;
        char *in = (char *)view.data, *out = bytes;
        size_t in_left = view.size, out_left = capacity - 1;
        int fault =
            iconv(self->converter, &in, &in_left, &out, &out_left) == (size_t)-1 ? errno : 0;
        if (fault == EINVAL && in_left == view.size)
            return pm_fail(err, "the %s text ends inside a character: the file is truncated",
                           self->encoding);
        if (fault == EILSEQ) {
            *out++ = '\xFF';
            in_left -= PM_MIN(in_left, unit_bytes(self->encoding));
        }
        pm_stream_skip(self->encoded, view.size - in_left);
        *size = (size_t)(out - bytes);
    }
    return true;
}

bool pm_utf8_stream_open(pm_utf8_stream *self, pm_stream *encoded, const char *encoding,
                         pm_error *err) {
    *self = (pm_utf8_stream){.stream.pull = pull_utf8, .encoded = encoded, .encoding = encoding};
    return open_converter(encoding, &self->converter, err);
}

void pm_utf8_stream_close(pm_utf8_stream *self) {
    iconv_close(self->converter);
    pm_stream_release(&self->stream);
}

static bool pull_newlines(pm_stream *stream, char *bytes, size_t capacity, size_t *size,
                          pm_error *err) {
    pm_newline_stream *self = (pm_newline_stream *)stream;
    pm_view view;
    if (!pm_stream_peek(self->text, 2, &view, err)) return false;
    // A last CR waits for the byte after it, unless the text ends there.
    size_t usable = view.size > 1 && view.data[view.size - 1] == '\r' ? view.size - 1 : view.size;
    const char *at = view.data, *end = at + PM_MIN(usable, capacity);
    char *out = bytes;
    while (at < end) {
        const char *cr = memchr(at, '\r', (size_t)(end - at));
        out = mempcpy(out, at, (size_t)((cr ? cr : end) - at));
        at = cr ? cr + 1 : end;
        if (!cr) break;
        bool before_lf = at < view.data + view.size && *at == '\n';
        *out++ = before_lf || self->lone_cr_ends_line ? '\n' : '\r';
        at += before_lf;
    }
    pm_stream_skip(self->text, (size_t)(at - view.data));
    *size = (size_t)(out - bytes);
    return true;
}

pm_newline_stream pm_newline_stream_start(pm_stream *text, bool lone_cr_ends_line) {
    return (pm_newline_stream){{.pull = pull_newlines}, text, lone_cr_ends_line};
}
