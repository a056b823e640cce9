// Writes one row of a columnar file as JSON, a value at a time, and puts the commas itself.
// Every row of a file passes through here on one thread, so it avoids printf where it can, and
// leaves invalid UTF-8 as it is for the reader of the JSON to count.
#pragma once

#include "common/json_tree.h"

// What a column is wanted for, which decides what the file's types leave open.
typedef enum {
    PM_COLUMN_UNREAD,
    PM_COLUMN_AS_TEXT,   // a value of the JSON type is the text that spells it
    PM_COLUMN_AS_VALUES, // a value of the JSON type is what it spells
    // As values, and as they were before they were put into columns: a struct has a member for
    // every key of every row, so those that are null are left out, and 2.0 does not become 2.
    PM_COLUMN_AS_MESSAGES,
} pm_column_use;

// Start from {0}. Each function fails once the row has passed its limit of bytes or of values.
typedef struct {
    pm_buffer *json;
    size_t start, limit_bytes, values;
    pm_column_use use;
    pm_json_tree checked; // a value of the JSON type
} pm_row_writer;

// Opens the row's object at the end of `json`; end it with pm_row_close.
bool pm_row_start(pm_row_writer *row, pm_buffer *json, size_t limit_bytes, pm_error *err);
void pm_row_writer_free(pm_row_writer *row);

bool pm_row_word(pm_row_writer *row, const char *word, pm_error *err); // "null", "[" or the like
bool pm_row_close(pm_row_writer *row, char bracket, pm_error *err);
bool pm_row_key(pm_row_writer *row, const char *name, pm_error *err);
// After the value of a struct's member, whose key was written when the JSON had the size `start`.
void pm_row_end_member(pm_row_writer *row, const char *name, size_t start);

bool pm_row_text(pm_row_writer *row, pm_view text, pm_error *err);
bool pm_row_json(pm_row_writer *row, pm_view text, pm_error *err); // as text if it is no JSON
// Each takes the low `bytes` bytes of `bits`. A real that is not finite becomes null.
bool pm_row_integer(pm_row_writer *row, uint64_t bits, size_t bytes, bool is_signed, pm_error *err);
bool pm_row_real(pm_row_writer *row, uint64_t bits, size_t bytes, pm_error *err); // of 4 or 8
