// The loop that all cutters share, and those for plain text.
#include "ingest/records/cutters.h"

#include "ingest/sources/charset.h"

int64_t pm_count_newlines(const char *text, size_t size) {
    int64_t count = 0;
    const char *end = text + size;
    for (; (text = memchr(text, '\n', (size_t)(end - text))); text++) count++;
    return count;
}

bool pm_is_blank(pm_view text) {
    size_t i = 0;
    while (i < text.size && (text.data[i] == ' ' || text.data[i] == '\t')) i++;
    return i == text.size;
}

static bool skip_rest_of_line(pm_stream *stream, pm_error *err) {
    for (;;) {
        pm_view view;
        if (!pm_stream_peek(stream, 1, &view, err)) return false;
        const char *newline = memchr(view.data, '\n', view.size);
        pm_stream_skip(stream, newline ? (size_t)(newline - view.data) + 1 : view.size);
        if (newline || view.size == 0) return true;
    }
}

// Only where a line is a record is it known where the next one begins.
static bool refuse_long_record(pm_cutter *cutter, pm_feed *feed, pm_stream *stream, pm_error *err) {
    pm_error reason;
    pm_fail(&reason, "the record is longer than the limit of %d MiB. %s", PM_RECORD_LIMIT_MIB,
            cutter->too_long_hint);
    if (!feed->settings->skip_errors || cutter->cut != pm_cut_lines) {
        feed->fault_line = cutter->line;
        *err = reason;
        return false;
    }
    cutter->used = feed->batch->text.size;
    return pm_batch_add_reject(feed->batch, cutter->line++, reason.message, err) &&
           skip_rest_of_line(stream, err);
}

// Doubling the text while it holds no whole record keeps the time linear.
static bool fill_batch(pm_cutter *cutter, pm_feed *feed, pm_stream *stream, bool *at_end,
                       pm_error *err) {
    pm_record_batch *batch = feed->batch;
    cutter->used = 0;
    for (size_t wanted = PM_BATCH_BYTES;; wanted = PM_MIN(2 * wanted, PM_RECORD_LIMIT_BYTES + 1U)) {
        if (!pm_stream_fill(stream, &batch->text, wanted, err)) return false;
        *at_end = batch->text.size < wanted;
        if (!cutter->cut(cutter, batch, *at_end, err)) {
            feed->fault_line = cutter->line;
            return false;
        }
        if (cutter->used > 0 || *at_end) return true;
        if (wanted > PM_RECORD_LIMIT_BYTES) return refuse_long_record(cutter, feed, stream, err);
    }
}

bool pm_run_cutter(pm_cutter *cutter, pm_feed *feed, pm_stream *stream, pm_error *err) {
    for (bool done = false; !done;) {
        pm_record_batch *batch = pm_feed_batch(feed, err);
        bool at_end = false;
        if (!batch || !fill_batch(cutter, feed, stream, &at_end, err)) return false;
        size_t rest = batch->text.size - cutter->used;
        done = at_end && rest == 0;
        batch->format = cutter->format;
        batch->text.size = cutter->used;
        if (!pm_stream_unread(stream, batch->text.data + cutter->used, rest, err) ||
            !pm_feed_send(feed, err))
            return false;
    }
    return true;
}

// The line at `*position`, without byte-order marks and newline. False if it is not all there.
static bool next_line(const pm_record_batch *batch, bool at_end, size_t *position, pm_view *line) {
    pm_view rest = {batch->text.data + *position, batch->text.size - *position};
    const char *newline = memchr(rest.data, '\n', rest.size);
    if (!newline && (!at_end || rest.size == 0)) return false;
    *line = (pm_view){rest.data, newline ? (size_t)(newline - rest.data) : rest.size};
    *position += line->size + (newline != NULL);
    *line = pm_view_from(*line, pm_mark_bytes(*line));
    return true;
}

bool pm_cut_lines(pm_cutter *cutter, pm_record_batch *batch, bool at_end, pm_error *err) {
    pm_view line;
    while (next_line(batch, at_end, &cutter->used, &line)) {
        size_t start = (size_t)(line.data - batch->text.data);
        if (!pm_batch_add_record(batch, start, pm_is_blank(line) ? 0 : line.size, cutter->line,
                                 err))
            return false;
        cutter->line++;
    }
    return true;
}

static bool cut_paragraphs(pm_cutter *cutter, pm_record_batch *batch, bool at_end, pm_error *err) {
    size_t position = 0, start = 0, end = 0;
    int64_t lines = 0;
    for (bool more = true; more;) {
        pm_view line;
        more = next_line(batch, at_end, &position, &line);
        if (!more && !at_end) break;
        if (more && !pm_is_blank(line)) {
            if (lines++ == 0) start = (size_t)(line.data - batch->text.data);
            end = (size_t)(line.data - batch->text.data) + line.size;
            continue;
        }
        if (lines > 0 && !pm_batch_add_record(batch, start, end - start, cutter->line, err))
            return false;
        cutter->used = position;
        cutter->line += lines + 1;
        lines = 0;
    }
    return true;
}

static bool cut_whole(pm_cutter *cutter, pm_record_batch *batch, bool at_end, pm_error *err) {
    if (!at_end) return true;
    cutter->used = batch->text.size;
    return pm_batch_add_record(batch, 0, batch->text.size, 1, err);
}

bool pm_cut_text(pm_feed *feed, pm_stream *stream, pm_record_format format, pm_error *err) {
    if (format == PM_FORMAT_FASTA) return pm_cut_fasta(feed, stream, err);
    static const pm_cutter cutters[] = {
        {cut_whole, PM_FORMAT_TEXT, "Try --format paragraphs or --format lines.", .line = 1},
        {pm_cut_lines, PM_FORMAT_LINES, "Split it.", .line = 1},
        {cut_paragraphs, PM_FORMAT_PARAGRAPHS, "Try --format lines.", .line = 1},
    };
    pm_cutter cutter = cutters[format - PM_FORMAT_TEXT];
    return pm_run_cutter(&cutter, feed, stream, err);
}
