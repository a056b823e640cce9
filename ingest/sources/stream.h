// Bytes that are read once, front to back, with a look ahead. Streams are stacked: a file under a
// decompressor under an archive's member, and so on. Their messages name no place.
#pragma once

#include <stdatomic.h>

#include "common/memory.h"
#include "common/view.h"

typedef struct pm_stream pm_stream;

// The first member of each kind of stream; set `pull`, and zero the rest.
struct pm_stream {
    // Gives 1 to `capacity` bytes, or 0 at the end. `capacity` is at least PM_PULL_MIN_BYTES.
    bool (*pull)(pm_stream *stream, char *bytes, size_t capacity, size_t *size, pm_error *err);
    pm_buffer held;
    size_t held_start;
    bool ended;
};

enum { PM_PULL_MIN_BYTES = 4096 };

// Shows at least `wanted` of the coming bytes, or all if there are fewer, until the next call.
bool pm_stream_peek(pm_stream *stream, size_t wanted, pm_view *view, pm_error *err);
void pm_stream_skip(pm_stream *stream, size_t size); // of the bytes last shown

// Appends until `buffer` has `wanted` bytes; it has fewer only at the stream's end.
bool pm_stream_fill(pm_stream *stream, pm_buffer *buffer, size_t wanted, pm_error *err);
bool pm_stream_unread(pm_stream *stream, const char *bytes, size_t size, pm_error *err);
bool pm_stream_drain(pm_stream *stream, pm_error *err); // so that checksums at the end are checked
void pm_stream_release(pm_stream *stream);              // frees what `held` holds

// A file or a pipe. Waiting for a pipe ends with an error at a stop signal or once `*cancelled`.
typedef struct {
    pm_stream stream;
    int descriptor;
    int64_t size; // -1 unless it is a regular file
    int64_t *bytes_read;
    const atomic_bool *cancelled;
} pm_file_stream;

// "-" is the standard input. What is read is added to `*bytes_read`. Close it after a failure too.
bool pm_file_stream_open(pm_file_stream *file, const char *path, int64_t *bytes_read,
                         const atomic_bool *cancelled, pm_error *err);
void pm_file_stream_close(pm_file_stream *file);
pm_file_stream *pm_as_regular_file(pm_stream *stream); // NULL for any other stream
