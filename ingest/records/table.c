// Cells and rows.
#include "ingest/records/table.h"

// The closing quote of the cell that `text` begins with; NULL if the text ends first.
static const char *find_closing_quote(pm_view text) {
    const char *end = text.data + text.size;
    for (const char *at = text.data + 1; (at = memchr(at, '"', (size_t)(end - at))); at += 2) {
        if (at + 1 == end || at[1] != '"') return at;
    }
    return NULL;
}

// Returns the cell's size in the text. `*ran_out` says that more text could change the answer.
static size_t read_cell(pm_view text, char delimiter, bool literal, pm_cell *cell, bool *ran_out) {
    const char *end = text.data + text.size, *at = text.data;
    *cell = (pm_cell){.stray_quote = !literal && PM_STARTS(text, "\"")};
    if (cell->stray_quote) {
        const char *quote = find_closing_quote(text);
        *ran_out |= !quote || quote + 1 == end;
        if (quote && (quote + 1 == end || quote[1] == delimiter || quote[1] == '\n')) {
            *cell = (pm_cell){{text.data + 1, (size_t)(quote - text.data) - 1}, .quoted = true};
            return cell->text.size + 2;
        }
    }
    while (at < end && *at != delimiter && *at != '\n') at++;
    *ran_out |= at == end;
    cell->text = (pm_view){text.data, (size_t)(at - text.data)};
    return cell->text.size;
}

bool pm_measure_row(pm_view text, char delimiter, bool literal, bool at_end, size_t *size) {
    const char *newline = memchr(text.data, '\n', text.size);
    *size = newline ? (size_t)(newline - text.data) : text.size;
    if (literal || !memchr(text.data, '"', *size)) return newline || at_end;
    bool ran_out = false;
    for (*size = 0;; ++*size) {
        pm_cell cell;
        *size += read_cell(pm_view_from(text, *size), delimiter, false, &cell, &ran_out);
        if (*size == text.size || text.data[*size] == '\n') return !ran_out || at_end;
    }
}

bool pm_next_cell(pm_cell_walk *walk, pm_cell *cell) {
    if (walk->ended) return false;
    bool ran_out = false;
    size_t size = read_cell(walk->rest, walk->delimiter, walk->literal, cell, &ran_out);
    walk->ended = size == walk->rest.size;
    walk->rest = pm_view_from(walk->rest, size + !walk->ended);
    return true;
}

static pm_view undo_quotes(char *row, const pm_cell *cell) {
    if (!cell->quoted) return cell->text;
    char *text = row + (cell->text.data - row), *out = text;
    for (size_t i = 0; i < cell->text.size; i++) {
        *out++ = text[i];
        i += out[-1] == '"';
    }
    return (pm_view){text, (size_t)(out - text)};
}

bool pm_read_row(char *row, size_t size, const pm_table_layout *layout, size_t wanted_count,
                 pm_view *cells, bool *blank, pm_error *err) {
    pm_cell_walk walk = {{row, size}, layout->delimiter, layout->quotes == PM_QUOTES_NONE, false};
    bool refuses_strays = layout->delimiter != '\t' || layout->quotes == PM_QUOTES_CSV;
    size_t count = 0, filled_end = 0;
    for (pm_cell cell; pm_next_cell(&walk, &cell); count++) {
        if (cell.stray_quote && refuses_strays)
            return pm_fail_record(err,
                                  "cell %zu begins with a quote that does not close at its end. "
                                  "Double the quotes inside a quoted cell, or give --quotes none.",
                                  count + 1);
        if (cell.text.size > 0) filled_end = count + 1;
        pm_view text = undo_quotes(row, &cell);
        for (size_t i = 0; i < wanted_count; i++) {
            if (layout->columns[i] == count) cells[i] = text;
        }
    }
    *blank = filled_end == 0;
    if (*blank || (count >= layout->column_count && filled_end <= layout->column_count))
        return true;
    const char *advice = count > layout->column_count
                             ? "Put a cell that holds the delimiter in quotes."
                             : "It is cut short, or a line break in a cell lacks its quotes.";
    if (walk.literal && memchr(row, '"', size))
        advice = "Its quotes were taken as text; if they enclose cells, give --quotes csv.";
    return pm_fail_record(err, "the row has %zu cell%s, but the header has %zu. %s", count,
                          count == 1 ? "" : "s", layout->column_count, advice);
}
