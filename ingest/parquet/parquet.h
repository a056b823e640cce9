// Reads a Parquet file. Holds one page and one dictionary of each wanted column at a time, never a
// whole row group.
#pragma once

#include "ingest/columns/columns.h"

// Parquet's index is at the file's end, so the bytes must be readable in any order.
typedef struct {
    int64_t size;
    bool (*read_at)(void *context, int64_t offset, void *bytes, size_t size, pm_error *err);
    void *context;
} pm_parquet_input;

pm_column_file *pm_parquet_open(const pm_parquet_input *input, pm_error *err);
