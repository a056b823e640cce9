// A Parquet file's footer: the tree of fields, and where each row group keeps each column.
#pragma once

#include "ingest/parquet/parquet.h"
#include "ingest/parquet/thrift.h"

// These two have the numbers of the format.
typedef enum { PM_FIELD_REQUIRED, PM_FIELD_OPTIONAL, PM_FIELD_REPEATED } pm_field_presence;
typedef enum {
    PM_VALUE_BOOLEAN,
    PM_VALUE_INT32,
    PM_VALUE_INT64,
    PM_VALUE_INT96,
    PM_VALUE_FLOAT,
    PM_VALUE_DOUBLE,
    PM_VALUE_BYTES,
    PM_VALUE_FIXED_BYTES,
    PM_VALUE_GROUP,
} pm_value_type;

static inline size_t pm_number_bytes(pm_value_type type) {
    return type == PM_VALUE_INT64 || type == PM_VALUE_DOUBLE ? 8 : 4;
}

// Fields lie in depth-first order: a group's first child follows it.
typedef struct {
    char *name;
    pm_value_type type;
    pm_field_presence presence;
    bool is_unsigned, is_decimal, is_text, is_json;
    bool is_list;                    // the file calls it a list or a map
    bool wraps_child;                // it only spells out a list, and stands for its one child
    uint32_t definition, repetition; // the levels at which it is present, and repeats
    int64_t child_count;
    size_t end;    // the field after its last descendant
    size_t column; // how many leaves come before it
} pm_parquet_field;

typedef struct {
    int64_t start, size; // of its pages, within the file
    int64_t entries;     // values, nulls and empty lists
    int64_t codec;
} pm_column_chunk;

// Start from {0}.
typedef struct {
    uint8_t *bytes;
    pm_parquet_field *fields; // [0] is the root
    size_t field_count, column_count;
    int64_t row_count;
    int64_t data_end; // where the footer starts
    pm_cursor groups; // the row groups that are not read yet
    size_t groups_left;
} pm_footer;

bool pm_footer_read(pm_footer *footer, const pm_parquet_input *input, pm_error *err);
void pm_footer_free(pm_footer *footer);

// Fills one chunk for each column.
bool pm_footer_next_group(pm_footer *footer, pm_column_chunk *chunks, int64_t *row_count,
                          pm_error *err);

bool pm_fail_parquet(pm_error *err, const char *what);
