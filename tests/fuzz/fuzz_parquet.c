// The input is a Parquet file. Every row that comes out must be one JSON value.
#include "common/json_tree.h"
#include "tests/ingest/parquet/in_memory.h"

enum { MOST_ROWS = 200, ROW_LIMIT_BYTES = 1 << 14 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pm_error err;
    pm_parquet *parquet = open_in_memory(data, size, &err);
    if (!parquet) return 0;
    for (size_t field = 0; field < pm_parquet_field_count(parquet); field++)
        pm_parquet_select(parquet, field);
    pm_buffer row = {0};
    pm_json_tree tree = {0};
    for (int64_t i = 0; i < PM_MIN(pm_parquet_row_count(parquet), MOST_ROWS); i++) {
        size_t position = row.size = 0;
        if (!pm_parquet_read_row(parquet, ROW_LIMIT_BYTES, &row, &err)) break;
        if (!pm_json_tree_parse(&tree, row.data, row.size, &position, &err) || position != row.size)
            abort();
    }
    pm_json_tree_free(&tree);
    pm_buffer_free(&row);
    pm_parquet_close(parquet);
    return 0;
}
