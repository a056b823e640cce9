// Walks the entries of one column of one row group. An entry is a value, a null or an empty list;
// its two levels say which, and where in the row it lies.
#pragma once

#include "ingest/parquet/delta.h"
#include "ingest/parquet/page.h"

// Small numbers, as a mix of repeated and bit-packed runs.
typedef struct {
    pm_cursor input, packed;
    unsigned width, held_bits;
    uint64_t left; // of this run
    uint64_t held; // the repeated number, or bits not used yet
    bool repeats;
} pm_runs;

// Start from {.input = ..., .field = ...}.
typedef struct {
    const pm_parquet_input *input;
    const pm_parquet_field *field;

    // The entry that comes next. After the last, `ended` is set and both levels are 0.
    uint32_t repetition, definition;
    bool ended;

    pm_column_chunk chunk; // the pages not read yet
    pm_parquet_page page;
    pm_runs repetitions, definitions, indices;
    pm_deltas numbers, prefixes; // a string's number is the length of what follows its prefix
    size_t values_read;          // of this page, if its bytes are split
    pm_buffer scratch, dictionary, last_string;
    uint32_t *offsets; // of each value in `dictionary`
    size_t offset_count, offset_capacity;
} pm_parquet_column;

typedef struct {
    uint64_t bits;   // of a number or a truth
    pm_cursor bytes; // of a string, until the column advances
} pm_parquet_value;

bool pm_column_start(pm_parquet_column *column, pm_column_chunk chunk, pm_error *err);
// For each entry whose definition level is the field's own: once, before advancing.
bool pm_column_value(pm_parquet_column *column, pm_parquet_value *value, pm_error *err);
bool pm_column_advance(pm_parquet_column *column, pm_error *err);
void pm_column_free(pm_parquet_column *column);
