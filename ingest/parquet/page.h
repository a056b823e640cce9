// Reads one page of a column: checks it, decompresses it and finds its parts.
#pragma once

#include "ingest/parquet/footer.h"

// The numbers of the format.
enum { PM_PAGE_DATA, PM_PAGE_INDEX, PM_PAGE_DICTIONARY, PM_PAGE_DATA_V2 };
enum {
    PM_ENCODING_PLAIN,
    PM_ENCODING_OLD_DICTIONARY = 2,
    PM_ENCODING_RLE,
    PM_ENCODING_DELTA_NUMBERS = 5,
    PM_ENCODING_DELTA_LENGTHS,
    PM_ENCODING_DELTA_PREFIXES,
    PM_ENCODING_DICTIONARY,
    PM_ENCODING_SPLIT_BYTES,
};

// Start from {0}; it can be read into again.
typedef struct {
    int64_t kind, encoding, entries;
    pm_cursor repetitions, definitions, values; // the levels only in data pages
    pm_buffer bytes;
} pm_parquet_page;

// Takes the page off the front of `chunk`. `scratch` holds its compressed bytes meanwhile.
bool pm_page_read(pm_parquet_page *page, const pm_parquet_input *input,
                  const pm_parquet_field *field, pm_column_chunk *chunk, pm_buffer *scratch,
                  pm_error *err);

bool pm_fail_encoding(pm_error *err, int64_t encoding);
