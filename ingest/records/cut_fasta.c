// Finds the sequences of FASTA, and closes up the line breaks in each.
#include "ingest/records/cutters.h"
#include "ingest/sources/charset.h"

static const char *end_of_line(const char *at, const char *end) {
    const char *newline = memchr(at, '\n', (size_t)(end - at));
    return newline ? newline : end;
}

// The next > that is in no comment, or `end`. It follows a letter where files were joined.
static const char *find_record(const char *at, const char *end) {
    while (at < end && *at != '>') at = *at == ';' ? end_of_line(at, end) : at + 1;
    return at;
}

// Moves the letters to the front, and returns their number.
static size_t close_up(char *text, const char *end) {
    size_t size = 0;
    for (const char *at = text; at < end; at++) {
        if (*at == ';')
            at = end_of_line(at, end) - 1;
        else if (PM_STARTS(((pm_view){at, (size_t)(end - at)}), PM_BYTE_ORDER_MARK))
            at += strlen(PM_BYTE_ORDER_MARK) - 1;
        else if (*at != '\n' && *at != ' ' && *at != '\t')
            text[size++] = *at;
    }
    return size;
}

static bool cut_sequences(pm_cutter *cutter, pm_record_batch *batch, bool at_end, pm_error *err) {
    char *text = batch->text.data;
    const char *end = text + batch->text.size;
    while (cutter->used < batch->text.size) {
        const char *record = text + cutter->used;
        bool has_header = *record == '>';
        size_t start = (size_t)((has_header ? end_of_line(record, end) : record) - text);
        const char *next = find_record(text + start, end);
        if (next == end && !at_end && has_header) return true;
        int64_t lines = pm_count_newlines(record, (size_t)(next - record));
        size_t size = close_up(text + start, next);
        if (!has_header && size > 0)
            return pm_fail(err, "FASTA begins with a line such as >name, and this does not. For "
                                "one sequence a line, give --format lines.");
        if (has_header && !pm_batch_add_record(batch, start, size, cutter->line, err)) return false;
        cutter->line += lines;
        cutter->used = (size_t)(next - text);
    }
    return true;
}

bool pm_cut_fasta(pm_feed *feed, pm_stream *stream, pm_error *err) {
    pm_cutter cutter = {cut_sequences, PM_FORMAT_FASTA, "Split the sequence.", .line = 1};
    return pm_run_cutter(&cutter, feed, stream, err);
}
