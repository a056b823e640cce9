// Opens a Parquet or an Arrow file that lies in memory, one at a time. A read outside it is the
// reader's fault, and aborts.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "ingest/arrow/arrow.h"
#include "ingest/parquet/parquet.h"

enum { IN_MEMORY_BATCH_LIMIT_BYTES = 16 << 20 };

static pm_view in_memory;
static pm_stream in_memory_stream;

static inline bool read_in_memory(void *context, int64_t offset, void *bytes, size_t size,
                                  pm_error *err) {
    (void)context;
    (void)err;
    if (offset < 0 || (size_t)offset + size > in_memory.size) abort();
    memcpy(bytes, in_memory.data + offset, size);
    return true;
}

static inline bool pull_in_memory(pm_stream *stream, char *bytes, size_t capacity, size_t *size,
                                  pm_error *err) {
    *size = PM_MIN(capacity, in_memory.size);
    read_in_memory(stream, 0, bytes, *size, err);
    in_memory = pm_view_from(in_memory, *size);
    return true;
}

static inline pm_column_file *open_in_memory(pm_view file, bool as_arrow, pm_error *err) {
    in_memory = file;
    in_memory_stream = (pm_stream){.pull = pull_in_memory};
    if (as_arrow) return pm_arrow_open(&in_memory_stream, IN_MEMORY_BATCH_LIMIT_BYTES, err);
    return pm_parquet_open(&(pm_parquet_input){(int64_t)file.size, read_in_memory, NULL}, err);
}

static inline void close_in_memory(pm_column_file *file) {
    pm_column_file_close(file);
    pm_stream_release(&in_memory_stream);
}
