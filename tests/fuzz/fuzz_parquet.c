// The input is a Parquet file.
#include "tests/fuzz/column_rows.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    return fuzz_column_rows(data, size, false);
}
