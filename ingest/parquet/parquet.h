// Reads the rows of a Parquet file as JSON text, so that they go the same way as JSON lines.
// Holds one page and one dictionary of each wanted column at a time, never a whole row group.
// What it lacks (a codec, an encoding, a type, encryption) is refused by name.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "common/memory.h"

// Parquet's index is at the file's end, so the bytes must be readable in any order.
typedef struct {
    int64_t size;
    bool (*read_at)(void *context, int64_t offset, void *bytes, size_t size, pm_error *err);
    void *context;
} pm_parquet_input;

typedef struct pm_parquet pm_parquet;

// Messages name the column and the cause; the caller adds the file's name and the row.
pm_parquet *pm_parquet_open(const pm_parquet_input *input, pm_error *err);
void pm_parquet_close(pm_parquet *parquet); // takes NULL

int64_t pm_parquet_row_count(const pm_parquet *parquet);

// The top-level columns. Only those selected, before the first row is read, are ever decoded.
size_t pm_parquet_field_count(const pm_parquet *parquet);
const char *pm_parquet_field_name(const pm_parquet *parquet, size_t field);
void pm_parquet_select(pm_parquet *parquet, size_t field);
bool pm_parquet_is_selected(const pm_parquet *parquet, size_t field);

// Appends the next row to `json` as one object on one line, without a newline. Lists become arrays,
// structs objects and nulls null. The bytes of strings are not checked for valid UTF-8. A row whose
// JSON passes `limit_bytes` is an error. Call it at most pm_parquet_row_count times, and never
// again after an error.
bool pm_parquet_read_row(pm_parquet *parquet, size_t limit_bytes, pm_buffer *json, pm_error *err);
