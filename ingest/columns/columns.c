#include "ingest/columns/columns.h"

#include <stdlib.h>

bool pm_column_file_read(pm_column_file *file, size_t limit_bytes, pm_buffer *json, bool *ended,
                         pm_error *err) {
    *ended = false;
    if (!file->next_row(file, ended, err)) return false;
    if (*ended) return true;
    if (!pm_row_start(&file->row, json, limit_bytes, err)) return false;
    for (size_t i = 0; i < file->column_count; i++) {
        const pm_file_column *column = &file->columns[i];
        if (column->use == PM_COLUMN_UNREAD) continue;
        file->row.use = column->use;
        if (!pm_row_key(&file->row, column->name, err) || !file->put_cell(file, column->field, err))
            return pm_fail_at(err, "column \"%.100s\"", column->name);
    }
    return pm_row_close(&file->row, '}', err);
}

void pm_column_file_close(pm_column_file *file) {
    if (!file) return;
    pm_row_writer_free(&file->row);
    free(file->columns);
    file->close(file);
}
