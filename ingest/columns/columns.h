// What Parquet and Arrow have in common: a file of named columns, whose rows are read as JSON text
// so that they go the same way as JSON lines. Only the columns that have a use are ever decoded.
// What a reader lacks (a codec, an encoding, a type) is refused by name.
#pragma once

#include "ingest/columns/row.h"

enum { PM_COLUMN_DEPTH_LIMIT = 100, PM_COLUMN_FIELD_LIMIT = 1 << 18 };

typedef struct {
    const char *name;
    size_t field;      // the reader's own number for it
    bool is_plain;     // it holds nothing but text, numbers, truths, lists and structs
    pm_column_use use; // for the caller to set, before the first row
} pm_file_column;

typedef struct pm_column_file pm_column_file;

// The first member of each kind of reader, which fills all but `row`.
struct pm_column_file {
    pm_file_column *columns; // the top-level ones
    size_t column_count;
    double share_read; // from 0 to 1, if it does not read its bytes from a stream

    bool (*next_row)(pm_column_file *file, bool *ended, pm_error *err);
    bool (*put_cell)(pm_column_file *file, size_t field, pm_error *err); // into `row`
    void (*close)(pm_column_file *file);
    pm_row_writer row;
};

// Appends the next row to `json` as one object, or sets `*ended`. Lists become arrays, structs
// objects, and maps arrays of {"key", "value"}. A row whose JSON passes `limit_bytes` is an error.
// Messages name the column and the cause; the caller adds the file's name and the row. After the
// end or an error, the file can only be closed.
bool pm_column_file_read(pm_column_file *file, size_t limit_bytes, pm_buffer *json, bool *ended,
                         pm_error *err);
void pm_column_file_close(pm_column_file *file); // takes NULL
