// probe_columns FILE [COLUMN...] prints the rows of a Parquet or an Arrow file as JSON lines.
#include <stdio.h>

#include "common/files.h"
#include "tests/ingest/columns/in_memory.h"

enum { ROW_LIMIT_BYTES = 1 << 20 };

int main(int argc, char **argv) {
    pm_error err = {0};
    pm_buffer bytes = {0}, row = {0};
    bool ok = pm_read_file(argv[1], INT32_MAX, &bytes, &err), ended = false;
    pm_view content = {bytes.data, bytes.size};
    pm_column_file *file = ok ? open_in_memory(content, pm_is_arrow(content), &err) : NULL;
    ok = file != NULL;
    for (size_t column = 0; ok && column < file->column_count; column++) {
        bool wanted = argc == 2;
        for (int i = 2; i < argc; i++) wanted |= strcmp(argv[i], file->columns[column].name) == 0;
        if (wanted) file->columns[column].use = PM_COLUMN_AS_VALUES;
    }
    while (ok && !ended) {
        row.size = 0;
        ok = pm_column_file_read(file, ROW_LIMIT_BYTES, &row, &ended, &err);
        if (ok && !ended) printf("%.*s\n", (int)row.size, row.data);
    }
    close_in_memory(file);
    pm_buffer_free(&row);
    pm_buffer_free(&bytes);
    return ok ? 0 : pm_print_error("probe", &err);
}
