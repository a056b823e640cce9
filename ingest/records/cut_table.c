// Finds the rows of CSV and TSV.
#include <ctype.h>

#include "ingest/records/cutters.h"
#include "ingest/records/formats.h"
#include "ingest/records/table.h"
#include "ingest/sources/charset.h"

typedef struct {
    pm_cutter cutter;
    pm_wanted_fields wanted;
    pm_table_layout layout;
    pm_quotes quotes; // as the user gave it
    bool judges_quotes;
    pm_quote_evidence evidence;
    size_t title_lines, header_size;
    uint64_t header_letters;
} table_cutter;

// Equal for two headers with the same names, in any order and case.
static uint64_t sum_letters(pm_view row) {
    uint64_t sum = 0;
    for (size_t i = 0; i < row.size; i++) {
        uint64_t letter = (uint64_t)tolower((unsigned char)row.data[i]);
        sum += letter * letter * letter;
    }
    return sum;
}

// Files joined with `cat` repeat the header, and not always with the columns in the same order.
static bool is_header_again(const table_cutter *self, pm_view row, pm_header_match *match) {
    return row.size == self->header_size && sum_letters(row) == self->header_letters &&
           pm_match_header(row, self->layout.delimiter, self->wanted, match);
}

static void list_unused_columns(const table_cutter *self, pm_view header, pm_key_list *unused) {
    pm_cell_walk walk = pm_walk_cells(header, self->layout.delimiter);
    size_t column = 0;
    for (pm_cell cell; pm_next_cell(&walk, &cell); column++) {
        size_t field = 0;
        while (field < self->wanted.count && self->layout.columns[field] != column) field++;
        if (field == self->wanted.count && !pm_is_blank(cell.text))
            pm_key_list_add(unused, cell.text);
    }
}

// A verdict for CSV leaves a stray quote as text, which is how a spreadsheet reads it.
static bool judge_quotes(table_cutter *self, pm_view rest, size_t row_size, bool at_end,
                         pm_error *err) {
    if (!pm_judge_quotes(&self->evidence, rest, row_size, at_end, self->layout.column_count, err))
        return false;
    self->judges_quotes = self->evidence.verdict == PM_QUOTES_AUTO;
    if (self->evidence.verdict == PM_QUOTES_NONE) self->layout.quotes = PM_QUOTES_NONE;
    return true;
}

static bool cut_rows(pm_cutter *cutter, pm_record_batch *batch, bool at_end, pm_error *err) {
    table_cutter *self = (table_cutter *)cutter;
    batch->table = self->layout;
    batch->tallies[PM_TALLY_TITLE_LINES] += (int64_t)self->title_lines;
    self->title_lines = 0;
    while (cutter->used < batch->text.size) {
        pm_view rest = {batch->text.data + cutter->used, batch->text.size - cutter->used};
        size_t mark = pm_mark_bytes(rest), start = cutter->used + mark;
        pm_view row = pm_view_from(rest, mark);
        bool literal = self->layout.quotes == PM_QUOTES_NONE;
        if (!pm_measure_row(row, self->layout.delimiter, literal, at_end, &row.size)) return true;
        pm_header_match match;
        bool is_header = is_header_again(self, row, &match);
        if (self->judges_quotes && !is_header &&
            !judge_quotes(self, pm_view_from(rest, mark), row.size, at_end, err))
            return cutter->used > 0 && !at_end; // at the front of a batch, it sees further ahead
        if (is_header || self->layout.quotes != batch->table.quotes) {
            if (batch->record_count > 0) return true; // a batch has one layout
            batch->table = self->layout;
            if (!is_header) continue;
            match.layout.quotes = self->layout.quotes;
            batch->table = self->layout = match.layout;
            list_unused_columns(self, row, &batch->unused_keys);
        } else if (!pm_is_blank(row) &&
                   !pm_batch_add_record(batch, start, row.size, cutter->line, err)) {
            return false;
        }
        cutter->line += 1 + pm_count_newlines(row.data, row.size);
        cutter->used = PM_MIN(start + row.size + 1, batch->text.size);
    }
    return true;
}

static size_t count_filled_lines(pm_view text) {
    size_t count = 0;
    for (size_t i = 1; i < text.size; i++)
        count += text.data[i] == '\n' && text.data[i - 1] != '\n';
    return count;
}

static bool skip_to_header(table_cutter *self, pm_stream *stream, pm_error *err) {
    pm_view head;
    pm_header header;
    if (!pm_stream_peek(stream, PM_HEAD_BYTES, &head, err)) return false;
    head.size = PM_MIN(head.size, (size_t)PM_HEAD_BYTES);
    if (head.size == 0) return true;
    char delimiter = self->cutter.format == PM_FORMAT_TSV ? '\t' : ',';
    if (!pm_find_header(head, delimiter, self->wanted, &header, err)) return false;
    size_t title_size = (size_t)(header.row.data - head.data);
    self->layout = header.match.layout;
    self->layout.quotes = self->quotes;
    self->judges_quotes = self->quotes == PM_QUOTES_AUTO && self->layout.delimiter == '\t' &&
                          !memchr(header.row.data, '"', header.row.size);
    self->title_lines = count_filled_lines((pm_view){head.data, title_size});
    self->header_size = header.row.size;
    self->header_letters = sum_letters(header.row);
    self->cutter.line += pm_count_newlines(head.data, title_size);
    if (title_size + header.row.size == PM_HEAD_BYTES)
        return pm_fail(err, "the header is longer than the limit of %d KiB", PM_HEAD_BYTES >> 10);
    pm_stream_skip(stream, title_size);
    return true;
}

bool pm_cut_table(pm_feed *feed, pm_stream *stream, pm_record_format format, pm_error *err) {
    const pm_ingest_settings *settings = feed->settings;
    if ((settings->chat_choice && settings->prompt_fields.count == 0) || settings->vocab_size > 0)
        return pm_fail(err, "%s needs JSON, Parquet or Arrow, whose fields can hold lists%s",
                       settings->chat_choice ? "--chat" : "--vocab-size",
                       settings->chat_choice ? "; or --prompt-field and --completion-field" : "");
    table_cutter self = {{cut_rows, format,
                          "A quote may be left open; --quotes none takes quotes as text.",
                          .line = 1},
                         .wanted = pm_fields_wanted(settings),
                         .quotes = settings->quotes};
    return skip_to_header(&self, stream, err) && pm_run_cutter(&self.cutter, feed, stream, err);
}
