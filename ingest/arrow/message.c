#include "ingest/arrow/message.h"

#include <lz4frame.h>
#include <zstd.h>

#include "ingest/arrow/schema.h"

enum { HEAD_LIMIT_BYTES = 256 << 20, FILL_STEP_BYTES = 1 << 20 };

// The numbers of fields and codecs in Message.fbs.
enum { MESSAGE_VERSION, MESSAGE_KIND, MESSAGE_CONTENT, MESSAGE_BODY_BYTES };
enum { OLDEST_VERSION = 3, COMPRESSION_CODEC = 0, CODEC_LZ4 = 0, CODEC_ZSTD };

static bool fail_cut_short(pm_error *err) {
    return pm_fail_arrow(err, "it is cut short");
}

// The buffer grows with what arrives, not with what a damaged size promises.
static bool read_bytes(pm_stream *stream, uint64_t size, pm_buffer *bytes, pm_error *err) {
    bytes->size = 0;
    while (bytes->size < size) {
        size_t wanted = PM_MIN(size, bytes->size + FILL_STEP_BYTES);
        if (!pm_stream_fill(stream, bytes, wanted, err)) return false;
        if (bytes->size < wanted) return fail_cut_short(err);
    }
    return true;
}

static bool read_number(pm_stream *stream, size_t size, uint64_t *number, pm_error *err) {
    pm_view view;
    if (!pm_stream_peek(stream, size, &view, err)) return false;
    if (view.size < size) return fail_cut_short(err);
    *number = 0;
    memcpy(number, view.data, size);
    pm_stream_skip(stream, size);
    return true;
}

static bool skip_body_to(pm_arrow_message *message, uint64_t offset, pm_error *err) {
    while (message->body_read < offset) {
        pm_view view;
        if (!pm_stream_peek(message->stream, 1, &view, err)) return false;
        if (view.size == 0) return fail_cut_short(err);
        size_t size = PM_MIN(view.size, offset - message->body_read);
        pm_stream_skip(message->stream, size);
        message->body_read += size;
    }
    return true;
}

static bool parse_head(pm_arrow_message *message, pm_error *err) {
    message->flat = (pm_flatbuffer){{message->head.data, message->head.size}, false};
    pm_fb_table root = pm_fb_root(&message->flat);
    uint64_t kind = pm_fb_number(root, MESSAGE_KIND, 1, 0);
    message->content = pm_fb_child(root, MESSAGE_CONTENT);
    message->body_bytes = pm_fb_number(root, MESSAGE_BODY_BYTES, 8, 0);
    message->body_read = 0;
    if (pm_fb_number(root, MESSAGE_VERSION, 2, 0) < OLDEST_VERSION || message->flat.failed ||
        !message->content.place || kind < PM_ARROW_SCHEMA || kind > PM_ARROW_BATCH)
        return pm_fail_arrow(err, "a message is unreadable");
    message->kind = (pm_arrow_message_kind)kind;
    return true;
}

bool pm_arrow_next_message(pm_arrow_message *message, pm_error *err) {
    uint64_t size = 0;
    if (!skip_body_to(message, message->body_bytes, err) ||
        !read_number(message->stream, 4, &size, err) ||
        (size == UINT32_MAX && !read_number(message->stream, 4, &size, err)))
        return false;
    message->kind = PM_ARROW_END_MARK;
    if (size == 0) return true;
    if (size > HEAD_LIMIT_BYTES) return pm_fail_arrow(err, "a message has an impossible size");
    return read_bytes(message->stream, size, &message->head, err) && parse_head(message, err);
}

// Polars writes a file's schema with no mark or size before it, so it ends at the next mark.
bool pm_arrow_first_message(pm_arrow_message *message, pm_error *err) {
    pm_buffer *head = &message->head;
    for (pm_view view; head->size < HEAD_LIMIT_BYTES; pm_stream_skip(message->stream, 4)) {
        if (!pm_stream_peek(message->stream, 4, &view, err)) return false;
        if (view.size < 4) return fail_cut_short(err);
        if (PM_STARTS(view, PM_ARROW_MESSAGE_MARK)) break;
        if (!pm_buffer_append(head, view.data, 4, err)) return false;
    }
    return head->size > 0 ? parse_head(message, err) : pm_arrow_next_message(message, err);
}

void pm_arrow_message_free(pm_arrow_message *message) {
    pm_buffer_free(&message->head);
    pm_buffer_free(&message->stored);
}

static bool decompress(uint64_t codec, const pm_buffer *stored, pm_buffer *plain, pm_error *err) {
    bool whole = false;
    if (codec == CODEC_ZSTD) {
        whole =
            ZSTD_decompress(plain->data, plain->size, stored->data, stored->size) == plain->size;
    } else if (codec == CODEC_LZ4) {
        LZ4F_dctx *context = NULL;
        if (LZ4F_isError(LZ4F_createDecompressionContext(&context, LZ4F_VERSION)))
            return pm_fail(err, "out of memory");
        size_t written = plain->size, taken = stored->size;
        whole = LZ4F_decompress(context, plain->data, &written, stored->data, &taken, NULL) == 0 &&
                written == plain->size;
        LZ4F_freeDecompressionContext(context);
    }
    return whole || pm_fail_arrow(err, "a buffer does not decompress");
}

// A compressed buffer begins with its plain size, or with -1 if it was left plain after all.
bool pm_arrow_read_buffer(pm_arrow_message *message, uint64_t offset, uint64_t size,
                          pm_fb_table compression, int64_t *room_bytes, pm_buffer *buffer,
                          pm_error *err) {
    uint64_t plain_size = UINT64_MAX, size_bytes = compression.place ? sizeof plain_size : 0;
    buffer->size = 0;
    if (size == 0) return true;
    if (offset < message->body_read || offset > message->body_bytes ||
        size > message->body_bytes - offset || size < size_bytes)
        return pm_fail_arrow(err, "a buffer is out of place");
    if (!skip_body_to(message, offset, err) ||
        (size_bytes && !read_number(message->stream, size_bytes, &plain_size, err)))
        return false;
    message->body_read += size_bytes;
    size -= size_bytes;
    bool is_plain = plain_size == UINT64_MAX;
    uint64_t needed = is_plain ? size : PM_MAX(size, plain_size);
    *room_bytes =
        *room_bytes < 0 || needed > (uint64_t)*room_bytes ? -1 : *room_bytes - (int64_t)needed;
    if (*room_bytes < 0 || plain_size == 0) return true;
    message->body_read += size;
    if (is_plain) return read_bytes(message->stream, size, buffer, err);
    if (!read_bytes(message->stream, size, &message->stored, err) ||
        !pm_reserve(&buffer->data, &buffer->capacity, plain_size, 1, err))
        return false;
    buffer->size = plain_size;
    return decompress(pm_fb_number(compression, COMPRESSION_CODEC, 1, CODEC_LZ4), &message->stored,
                      buffer, err);
}

// The index ends with its own size and the file's mark.
bool pm_arrow_skip_footer(pm_stream *stream, pm_error *err) {
    size_t tail_bytes = sizeof(uint32_t) + strlen(PM_ARROW_FILE_MARK);
    uint64_t skipped = 0, size = 0;
    pm_view view;
    for (;;) {
        if (!pm_stream_peek(stream, tail_bytes + 1, &view, err)) return false;
        if (view.size <= tail_bytes) break;
        pm_stream_skip(stream, view.size - tail_bytes);
        skipped += view.size - tail_bytes;
    }
    if (view.size < tail_bytes || !PM_STARTS(pm_view_from(view, 4), PM_ARROW_FILE_MARK))
        return fail_cut_short(err);
    memcpy(&size, view.data, sizeof(uint32_t));
    pm_stream_skip(stream, tail_bytes);
    return size == skipped || pm_fail_arrow(err, "its index is damaged, or another file follows");
}
