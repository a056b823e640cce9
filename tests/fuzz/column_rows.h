// What the targets for Parquet and Arrow share. Every row that comes out must be one JSON value.
#pragma once

#include "tests/ingest/columns/in_memory.h"

enum { MOST_ROWS = 200, ROW_LIMIT_BYTES = 1 << 14 };

// The input's size picks the use, and now and then a column to leave out.
static inline int fuzz_column_rows(const uint8_t *data, size_t size, bool as_arrow) {
    pm_error err;
    pm_column_file *file = open_in_memory((pm_view){(const char *)data, size}, as_arrow, &err);
    for (size_t i = 0; file && i < file->column_count; i++) {
        if (i != size % 13) file->columns[i].use = (pm_column_use)(PM_COLUMN_AS_TEXT + size % 3);
    }
    pm_buffer row = {0};
    pm_json_tree tree = {0};
    bool ended = false;
    for (int i = 0; file && i < MOST_ROWS; i++) {
        size_t position = row.size = 0;
        if (!pm_column_file_read(file, ROW_LIMIT_BYTES, &row, &ended, &err) || ended) break;
        if (pm_json_tree_parse(&tree, row.data, row.size, &position, &err)
                ? position != row.size
                : strcmp(err.message, pm_json_too_deep) != 0)
            abort();
    }
    pm_json_tree_free(&tree);
    pm_buffer_free(&row);
    close_in_memory(file);
    return 0;
}
