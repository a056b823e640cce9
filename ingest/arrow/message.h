// The messages of an Arrow stream, read front to back. Each is a head and a body of buffers.
#pragma once

#include "ingest/arrow/flatbuffer.h"
#include "ingest/sources/stream.h"

// All but the first have the numbers of the format.
typedef enum {
    PM_ARROW_END_MARK,
    PM_ARROW_SCHEMA,
    PM_ARROW_DICTIONARY,
    PM_ARROW_BATCH,
} pm_arrow_message_kind;

// Start from {.stream = ...}. It must not move while its `content` is in use.
typedef struct {
    pm_stream *stream;
    pm_arrow_message_kind kind;
    pm_fb_table content;

    pm_buffer head, stored;
    pm_flatbuffer flat;
    uint64_t body_bytes, body_read;
} pm_arrow_message;

bool pm_arrow_first_message(pm_arrow_message *message, pm_error *err);
// Steps over the rest of the last body, and reads the next head.
bool pm_arrow_next_message(pm_arrow_message *message, pm_error *err);
void pm_arrow_message_free(pm_arrow_message *message);

// Reads a buffer of the body, which lies after those already read. `compression` is the batch's
// table of that name. The buffer's size is taken off `*room_bytes`; if that is too little,
// `*room_bytes` becomes negative and nothing is read.
bool pm_arrow_read_buffer(pm_arrow_message *message, uint64_t offset, uint64_t size,
                          pm_fb_table compression, int64_t *room_bytes, pm_buffer *buffer,
                          pm_error *err);

// After the end mark of the file format: its index, which is not needed, must be whole.
bool pm_arrow_skip_footer(pm_stream *stream, pm_error *err);

#define PM_ARROW_FILE_MARK "ARROW1"
#define PM_ARROW_MESSAGE_MARK "\xFF\xFF\xFF\xFF"
