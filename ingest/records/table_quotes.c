// Tells the two kinds of TSV apart. Spreadsheets and CSV libraries quote cells as in CSV, while in
// most published corpora a quote is text. Many rows can be read both ways, with different results.
#include "ingest/records/cutters.h"
#include "ingest/records/table.h"

typedef struct {
    bool has_quoted; // a cell that would be quoted, if this is CSV
    bool has_inner;  // a quote within a cell that is not, which few writers of CSV leave bare
    bool needless;   // a quoted cell that no writer would have quoted, unless it quotes all
    bool spans_lines;
    pm_quotes proof; // PM_QUOTES_AUTO if it can be read both ways
} row_signs;

static bool has_whole_lines(pm_view row, size_t column_count) {
    size_t cells = 1;
    for (size_t i = 0; i <= row.size; i++) {
        if (i < row.size && row.data[i] != '\n') {
            cells += row.data[i] == '\t';
            continue;
        }
        if (cells != column_count || row.data[i - 1] == '\n') return false;
        cells = 1;
    }
    return true;
}

static bool has_any(pm_view text, const char *bytes) {
    while (*bytes && !memchr(text.data, *bytes, text.size)) bytes++;
    return *bytes != '\0';
}

static row_signs read_signs(pm_view row, size_t column_count) {
    row_signs signs = {.spans_lines = has_any(row, "\n")};
    bool has_stray = false, has_doubled = false;
    pm_cell_walk walk = pm_walk_cells(row, '\t');
    for (pm_cell cell; pm_next_cell(&walk, &cell);) {
        has_stray |= cell.stray_quote;
        has_doubled |= cell.quoted && has_any(cell.text, "\"");
        signs.has_quoted |= cell.quoted;
        signs.has_inner |= !cell.quoted && has_any(cell.text, "\"");
        signs.needless |= cell.quoted && cell.text.size > 0 && !has_any(cell.text, ",;#\r");
    }
    if (signs.has_quoted && !has_whole_lines(row, column_count))
        signs.proof = PM_QUOTES_CSV;
    else if (has_stray || has_doubled)
        signs.proof = has_stray ? PM_QUOTES_NONE : PM_QUOTES_CSV;
    return signs;
}

// What the rows of `text` show together. Only if every one has a quoted cell is `has_quoted` set.
static row_signs look_ahead(pm_view text, bool at_end, size_t column_count) {
    row_signs all = {.has_quoted = true};
    size_t rows = 0;
    for (size_t size = 0; text.size > 0 && pm_measure_row(text, '\t', false, at_end, &size);) {
        pm_view row = {text.data, size};
        text = pm_view_from(text, PM_MIN(size + 1, text.size));
        if (pm_is_blank(row)) continue;
        row_signs signs = read_signs(row, column_count);
        if (signs.proof != PM_QUOTES_AUTO) return signs;
        all.has_quoted &= signs.has_quoted;
        all.has_inner |= signs.has_inner;
        all.spans_lines |= signs.spans_lines;
        rows++;
    }
    all.has_quoted &= rows > 1;
    return all;
}

static bool fail_unsure(bool spans_lines, pm_error *err) {
    return pm_fail(err,
                   "a cell begins with a quote, and the file does not show whether that %s or is "
                   "part of the text. Give --quotes csv or --quotes none.",
                   spans_lines ? "joins the following lines into one cell" : "encloses the cell");
}

bool pm_judge_quotes(pm_quote_evidence *evidence, pm_view rest, size_t row_size, bool at_end,
                     size_t column_count, pm_error *err) {
    pm_view row = {rest.data, row_size};
    bool has_quote = has_any(row, "\"");
    row_signs signs = has_quote ? read_signs(row, column_count) : (row_signs){0};
    evidence->verdict = signs.proof;
    evidence->saw_inner |= signs.has_inner;
    evidence->saw_unquoted |= !signs.has_quoted && !pm_is_blank(row);
    if (signs.proof != PM_QUOTES_AUTO || !signs.has_quoted) return true;
    if (evidence->leans_to_csv && !signs.spans_lines && !signs.needless) return true;

    row_signs ahead = look_ahead(rest, at_end, column_count);
    bool quotes_all = ahead.has_quoted && !evidence->saw_unquoted && !ahead.spans_lines;
    if (ahead.proof != PM_QUOTES_AUTO)
        evidence->verdict = ahead.proof;
    else if (evidence->saw_inner || ahead.has_inner || quotes_all)
        evidence->verdict = quotes_all ? PM_QUOTES_CSV : PM_QUOTES_NONE;
    else if (signs.spans_lines || signs.needless)
        return fail_unsure(signs.spans_lines, err);
    evidence->leans_to_csv = true;
    return true;
}
