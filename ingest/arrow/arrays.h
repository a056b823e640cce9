// The values that the wanted fields have in the current batch and in their dictionaries.
#pragma once

#include "ingest/arrow/message.h"
#include "ingest/arrow/schema.h"
#include "ingest/columns/row.h"

// Nothing but the buffers' sizes is checked when they are loaded: each value is, when it is read.
typedef struct {
    bool is_wanted;
    uint64_t length;
    bool has_nulls;
    pm_buffer *buffers; // which values are present, and then as the field's layout says
    size_t buffer_count, buffer_capacity;
} pm_arrow_array;

// Start from {0}, and fill `schema`, `arrays` and `limit_bytes`.
typedef struct {
    pm_arrow_schema schema;
    pm_arrow_array *arrays; // one for each field
    int64_t limit_bytes;    // for the wanted buffers of one batch
} pm_arrow_table;

// Loads the wanted among the fields from `first` to before `end`, which are all that `batch` holds.
bool pm_arrow_load(pm_arrow_table *table, pm_arrow_message *message, pm_fb_table batch,
                   size_t first, size_t end, uint64_t *rows, pm_error *err);
void pm_arrow_table_free(pm_arrow_table *table);

bool pm_arrow_put_value(const pm_arrow_table *table, size_t field, uint64_t index,
                        pm_row_writer *row, pm_error *err);
