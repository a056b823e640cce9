// Finds a table's header and its delimiter.
#include <ctype.h>
#include <strings.h>

#include "ingest/records/fields.h"
#include "ingest/records/table.h"

enum { HEADER_SEARCH_ROWS = 32, TITLE_ROWS = 8 };

static const char delimiters[] = ",\t;|";

static pm_view trim(pm_view text) {
    while (text.size > 0 && text.data[0] == ' ') text = pm_view_from(text, 1);
    while (text.size > 0 && text.data[text.size - 1] == ' ') text.size--;
    return text;
}

typedef enum { NAME_DIFFERS, NAME_IS_CLOSE, NAME_IS_EXACT } likeness;

static likeness compare_name(pm_view cell, const char *name) {
    size_t size = strlen(name);
    if (pm_view_is(cell, name)) return NAME_IS_EXACT;
    cell = trim(cell);
    return cell.size == size && strncasecmp(cell.data, name, size) == 0 ? NAME_IS_CLOSE
                                                                        : NAME_DIFFERS;
}

bool pm_match_header(pm_view row, char delimiter, pm_wanted_fields wanted, pm_header_match *match) {
    likeness best[PM_MOST_FIELDS] = {NAME_DIFFERS};
    bool tied[PM_MOST_FIELDS] = {false};
    pm_cell_walk walk = pm_walk_cells(row, delimiter);
    *match = (pm_header_match){.layout.delimiter = delimiter};
    size_t column = 0;
    for (pm_cell cell; pm_next_cell(&walk, &cell); column++) {
        if (trim(cell.text).size == 0) continue;
        match->named_columns++;
        for (size_t i = 0; i < wanted.count; i++) {
            likeness found = compare_name(cell.text, wanted.names[i]);
            if (found == NAME_DIFFERS || found < best[i]) continue;
            tied[i] = found == best[i];
            best[i] = found;
            match->layout.columns[i] = column;
        }
    }
    match->layout.column_count = column;
    for (size_t i = wanted.count; i-- > 0;) {
        if (tied[i]) match->ambiguous = wanted.names[i];
    }
    while (match->found < wanted.count && best[match->found] != NAME_DIFFERS) match->found++;
    return match->found == wanted.count;
}

// Moves `*rest` past its first row. A row that the head cuts short is taken as it is.
static pm_view take_row(pm_view *rest, char delimiter) {
    pm_view row = {rest->data, 0};
    pm_measure_row(*rest, delimiter, false, true, &row.size);
    *rest = pm_view_from(*rest, PM_MIN(row.size + 1, rest->size));
    return row;
}

typedef struct {
    size_t cells, filled_cells; // the latter up to the last that is not empty
    bool is_prose, has_number;
} row_shape;

static row_shape shape_of(pm_view row, char delimiter) {
    row_shape shape = {.is_prose = PM_STARTS(row, "# ")};
    pm_cell_walk walk = pm_walk_cells(row, delimiter);
    for (pm_cell cell; pm_next_cell(&walk, &cell);) {
        size_t digits = 0;
        while (digits < cell.text.size && isdigit((unsigned char)cell.text.data[digits])) digits++;
        shape.cells++;
        if (trim(cell.text).size > 0) shape.filled_cells = shape.cells;
        shape.is_prose |= PM_STARTS(cell.text, " ");
        shape.has_number |= digits > 0 && digits == cell.text.size;
    }
    return shape;
}

// Whether a table has begun above the line, so that it is a record or a part of one. A title
// differs from a table's row: it is narrower or padded, reads as prose, or has a gap below it.
static bool continues_table(pm_view head, const char *line, char delimiter) {
    pm_view rest = pm_view_from(head, (size_t)(line - head.data));
    row_shape shape = shape_of(take_row(&rest, delimiter), delimiter);
    bool found = false;
    while (head.data < line) {
        row_shape above = shape_of(take_row(&head, delimiter), delimiter);
        if (above.filled_cells == 0 && !shape.has_number) found = false;
        found |= shape.cells > 1 && above.cells == shape.cells &&
                 above.filled_cells >= shape.filled_cells && (!above.is_prose || shape.is_prose);
    }
    return found || head.data > line;
}

static bool is_record(pm_view head, const pm_header *candidate) {
    const char *line = candidate->row.data;
    for (const char *delimiter = delimiters; *delimiter; delimiter++) {
        if (continues_table(head, line, *delimiter)) return true;
    }
    if (candidate->match.layout.column_count > 1) return false;
    // In one column, records show only by lying two or more lines below what could be a name.
    size_t rows_above = 0;
    bool begins_with_name = false;
    while (head.data < line) {
        pm_view row = take_row(&head, ',');
        if (rows_above == 0) begins_with_name = !memchr(row.data, ' ', row.size);
        rows_above = shape_of(row, ',').filled_cells > 0 ? rows_above + 1 : 0;
    }
    return begins_with_name && rows_above > 1;
}

// A lone name may be a title, so a row of several names that follows soon is preferred to it.
static bool search_header(pm_view head, char delimiter, pm_wanted_fields wanted,
                          pm_header *header) {
    bool found = false;
    pm_view rest = head;
    for (int rows_left = HEADER_SEARCH_ROWS; rows_left > 0 && rest.size > 0; rows_left--) {
        pm_header candidate = {.row = take_row(&rest, delimiter)};
        if (!pm_match_header(candidate.row, delimiter, wanted, &candidate.match) ||
            is_record(head, &candidate))
            continue;
        bool several = candidate.match.named_columns > 1;
        if (several || !found) *header = candidate;
        if (several) return true;
        if (!found) rows_left = TITLE_ROWS;
        found = true;
    }
    return found;
}

static bool is_better(const pm_header *candidate, const pm_header *best) {
    bool several = candidate->match.named_columns > 1;
    if (several != (best->match.named_columns > 1)) return several;
    return candidate->row.data < best->row.data;
}

static bool search_delimiters(pm_view head, char likely_delimiter, pm_wanted_fields wanted,
                              pm_header *header) {
    bool found = search_header(head, likely_delimiter, wanted, header);
    for (const char *delimiter = delimiters; *delimiter; delimiter++) {
        pm_header candidate;
        if (!search_header(head, *delimiter, wanted, &candidate)) continue;
        if (!found || is_better(&candidate, header)) *header = candidate;
        found = true;
    }
    return found;
}

static size_t count_names(pm_view row, char delimiter) {
    pm_header_match match;
    pm_match_header(row, delimiter, (pm_wanted_fields){.count = 0}, &match);
    return match.named_columns;
}

// Takes for the header the first row that has as many cells as the next; else the very first.
static pm_cell_walk guess_header(pm_view head, char likely_delimiter, pm_view *first_record) {
    pm_view rest = head;
    for (int row = 0; row < TITLE_ROWS && rest.size > 0; row++, take_row(&rest, likely_delimiter)) {
        for (const char *delimiter = delimiters; *delimiter; delimiter++) {
            pm_view ahead = rest, header = take_row(&ahead, *delimiter);
            *first_record = take_row(&ahead, *delimiter);
            size_t names = count_names(header, *delimiter);
            if (names > 1 && names == count_names(*first_record, *delimiter))
                return pm_walk_cells(header, *delimiter);
        }
    }
    pm_view header = take_row(&head, likely_delimiter);
    *first_record = take_row(&head, likely_delimiter);
    return pm_walk_cells(header, likely_delimiter);
}

static bool fail_no_header(pm_view head, char likely_delimiter, pm_wanted_fields wanted,
                           pm_error *err) {
    pm_cell_walk values = {0}, names = guess_header(head, likely_delimiter, &values.rest);
    values.delimiter = names.delimiter;
    pm_header_match match;
    size_t missing = pm_match_header(names.rest, names.delimiter, wanted, &match) ? 0 : match.found;
    pm_field_census census = {.wanted = pm_view_of(wanted.names[missing])};
    for (pm_cell name, value; pm_next_cell(&names, &name);)
        pm_census_add(&census, name.text, pm_next_cell(&values, &value) ? value.text.size : 0);
    pm_fail_missing_field(&census, "table's header", wanted.options[missing], pm_view_of(""), err);
    return pm_fail(err, "%s", err->message);
}

bool pm_find_header(pm_view head, char likely_delimiter, pm_wanted_fields wanted, pm_header *header,
                    pm_error *err) {
    if (!search_delimiters(head, likely_delimiter, wanted, header))
        return fail_no_header(head, likely_delimiter, wanted, err);
    return !header->match.ambiguous ||
           pm_fail(err, "the header has two columns of the wanted name (\"%s\"). Rename one.",
                   header->match.ambiguous);
}

// Prose has the word "text" between commas now and then, but not followed by rows as wide, and not
// without a space beside it.
bool pm_looks_like_table(pm_view head, pm_wanted_fields wanted) {
    pm_header header;
    if (!search_delimiters(head, ',', wanted, &header) || header.match.layout.column_count < 2)
        return false;
    char delimiter = header.match.layout.delimiter;
    if (memmem(header.row.data, header.row.size, (char[]){delimiter, ' '}, 2)) return false;
    pm_view rest = pm_view_from(head, (size_t)(header.row.data - head.data));
    take_row(&rest, delimiter);
    pm_header_match next;
    pm_match_header(take_row(&rest, delimiter), delimiter, wanted, &next);
    return next.layout.column_count == header.match.layout.column_count;
}
