// Rows of CSV and TSV, with LF line ends. Quotes are as in RFC 4180, unless they are `literal`.
//
// libcsv would do the quotes, but it cannot say where a row ends without copying its cells, and
// here one thread finds the rows' ends while others read the cells.
#pragma once

#include "ingest/batch.h"
#include "ingest/sources/stream.h"

// Measures the row that `text` begins with, without its newline. False if it may go on.
bool pm_measure_row(pm_view text, char delimiter, bool literal, bool at_end, size_t *size);

// Finds the wanted cells of a whole row and undoes their quotes in place. A row with the wrong
// number of cells, or in CSV with a stray quote, is a fault of the record. A row of empty cells is
// `*blank`.
bool pm_read_row(char *row, size_t size, const pm_table_layout *layout, size_t wanted_count,
                 pm_view *cells, bool *blank, pm_error *err);

// Whether the row, split at `delimiter`, names each wanted field: exactly, or else in another case
// or between spaces.
typedef struct {
    pm_table_layout layout;
    size_t named_columns;
    size_t found;          // the wanted fields before the first that it lacks
    const char *ambiguous; // a name that two columns answer to, or NULL
} pm_header_match;

bool pm_match_header(pm_view row, char delimiter, pm_wanted_fields wanted, pm_header_match *match);

typedef struct {
    pm_header_match match;
    pm_view row;
} pm_header;

// Looks for the header among the first rows, below any title, trying each usual delimiter.
// Fails, listing the columns, if there is none.
bool pm_find_header(pm_view head, char likely_delimiter, pm_wanted_fields wanted, pm_header *header,
                    pm_error *err);

// Stricter, for a file that may as well be prose.
bool pm_looks_like_table(pm_view head, pm_wanted_fields wanted);

// ---- Whether a TSV file quotes its cells

// Start from {0}.
typedef struct {
    pm_quotes verdict; // PM_QUOTES_AUTO until the rows have shown it
    bool saw_inner, saw_unquoted, leans_to_csv;
} pm_quote_evidence;

// For each row until there is a verdict. The row was measured as CSV, and `rest` begins with it.
// Fails if the two readings differ, and the rows from here on do not show which is meant.
bool pm_judge_quotes(pm_quote_evidence *evidence, pm_view rest, size_t row_size, bool at_end,
                     size_t column_count, pm_error *err);

// ---- Cells

typedef struct {
    pm_view text; // a quoted cell's is within its quotes, with the doubled ones still doubled
    bool quoted;
    bool stray_quote; // it begins with a quote that does not close at its end, so it is literal
} pm_cell;

typedef struct {
    pm_view rest;
    char delimiter;
    bool literal, ended;
} pm_cell_walk;

static inline pm_cell_walk pm_walk_cells(pm_view row, char delimiter) {
    return (pm_cell_walk){.rest = row, .delimiter = delimiter};
}

bool pm_next_cell(pm_cell_walk *walk, pm_cell *cell); // false after the row's last
