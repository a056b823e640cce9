#include "ingest/collector.h"

#include <string.h>

enum { HASHES_AHEAD = 8 };

// Commits come ever more rarely: a short run can be taken up again, and a long one seldom syncs.
static const double FIRST_COMMIT_SECONDS = 0.25, LONGEST_COMMIT_SECONDS = 16;

static bool remember_hash(void *context, const pm_corpus_document *document, pm_error *err) {
    bool is_new = false;
    return pm_hash_set_add(context, document->hash, &is_new, err);
}

bool pm_collector_start(pm_collector *collector, int64_t bytes_done, int64_t bytes_total,
                        pm_error *err) {
    collector->progress = pm_progress_start((double)bytes_done, (double)bytes_total);
    collector->text_bytes_before = collector->state.tallies[PM_TALLY_TEXT_BYTES];
    collector->commit_interval = FIRST_COMMIT_SECONDS;
    collector->next_commit = pm_seconds() + FIRST_COMMIT_SECONDS;
    if (!collector->settings->dedup) return true;
    collector->seen = pm_hash_set_new(err);
    return collector->seen &&
           (!collector->writer ||
            pm_corpus_writer_scan_hashes(collector->writer, remember_hash, collector->seen, err));
}

void pm_collector_free(pm_collector *collector) {
    pm_progress_end(&collector->progress);
    pm_hash_set_free(collector->seen);
    pm_buffer_free(&collector->first_reject);
    pm_buffer_free(&collector->first_passed_over);
    pm_buffer_free(&collector->first_text_source);
}

static bool collect_source(pm_collector *collector, const pm_record_batch *batch, pm_error *err) {
    int64_t *tallies = collector->state.tallies;
    pm_corpus_writer *writer = collector->writer;
    if (batch->passed_over) {
        if (tallies[PM_TALLY_PASSED_OVER]++ == 0 &&
            !pm_buffer_printf(&collector->first_passed_over, err, "%s: %s", batch->path.data,
                              batch->passed_over))
            return false;
        return !writer ||
               pm_corpus_add_passed_over(writer, batch->path.data, batch->passed_over, err);
    }
    if (!batch->opens_source) return true;
    tallies[PM_TALLY_SOURCES]++;
    if (pm_is_plain_text(batch->format) && batch->format != PM_FORMAT_FASTA &&
        tallies[PM_TALLY_TEXT_SOURCES]++ == 0 &&
        !pm_buffer_printf(&collector->first_text_source, err, "%s", batch->path.data))
        return false;
    return !writer || (pm_corpus_add_source(writer, batch->path.data, err) &&
                       (!batch->validation ||
                        pm_corpus_hold_out_source(writer, tallies[PM_TALLY_SOURCES], err)));
}

static bool collect_documents(pm_collector *collector, const pm_record_batch *batch,
                              pm_error *err) {
    pm_corpus_state *state = &collector->state;
    for (size_t i = 0; i < batch->document_count; i++) {
        const pm_batch_document *made = &batch->documents[i];
        bool is_new = true;
        if (collector->seen && i + HASHES_AHEAD < batch->document_count)
            pm_hash_set_expect(collector->seen, made[HASHES_AHEAD].hash);
        if (collector->seen && !pm_hash_set_add(collector->seen, made->hash, &is_new, err))
            return false;
        state->tallies[PM_TALLY_DUPLICATES] += !is_new;
        if (!is_new) continue;
        pm_corpus_document document = {
            .source_id = state->tallies[PM_TALLY_SOURCES],
            .line = made->line,
            .length = (int64_t)made->length,
            .masked = made->masked,
            .validation = batch->validation,
            .hash = made->hash,
            .mask = made->masked ? (const uint8_t *)batch->masks.data + made->mask_start : NULL};
        pm_corpus_state_add(state, &document);
        if (collector->writer && !pm_corpus_add_document(collector->writer, &document,
                                                         batch->blobs.data + made->blob_start, err))
            return false;
    }
    return true;
}

static bool collect_rejects(pm_collector *collector, const pm_record_batch *batch, pm_error *err) {
    int64_t *tallies = collector->state.tallies;
    for (size_t i = 0; i < batch->reject_count; i++) {
        const char *reason = batch->reasons.data + batch->rejects[i].reason_start;
        int64_t line = batch->rejects[i].line;
        if (tallies[PM_TALLY_REJECTS]++ == 0 &&
            !pm_buffer_printf(&collector->first_reject, err, "%s:%lld: %s", batch->path.data,
                              (long long)line, reason))
            return false;
        if (collector->writer &&
            !pm_corpus_add_reject(collector->writer, tallies[PM_TALLY_SOURCES], line, reason, err))
            return false;
    }
    return true;
}

static bool commit_if_due(pm_collector *collector, pm_error *err) {
    if (!collector->writer || pm_seconds() < collector->next_commit) return true;
    if (!pm_corpus_commit(collector->writer, &collector->state, err)) return false;
    collector->committed = true;
    collector->commit_interval = PM_MIN(2 * collector->commit_interval, LONGEST_COMMIT_SECONDS);
    collector->next_commit = pm_seconds() + collector->commit_interval;
    return true;
}

static void show_progress(pm_collector *collector, int64_t input_bytes_read) {
    if (!pm_progress_due(&collector->progress)) return;
    const int64_t *tallies = collector->state.tallies;
    double text_bytes = (double)(tallies[PM_TALLY_TEXT_BYTES] - collector->text_bytes_before);
    if (text_bytes == 0) text_bytes = (double)input_bytes_read - collector->progress.first_done;
    pm_progress_show(&collector->progress, (double)input_bytes_read,
                     "%s documents, %s tokens, %.1f MB/s",
                     pm_show_count(tallies[PM_TALLY_DOCUMENTS]).text,
                     pm_show_count(tallies[PM_TALLY_TOKENS]).text,
                     text_bytes / 1e6 / (pm_seconds() - collector->progress.started));
}

static bool fail_at_reject(const pm_collector *collector, const pm_record_batch *batch,
                           pm_error *err) {
    const char *reason = batch->reasons.data;
    // If the very first record is at fault, the options more likely are.
    bool others_were_good =
        collector->state.tallies[PM_TALLY_DOCUMENTS] > 0 || batch->document_count;
    return pm_fail(err, "%s:%lld: %s%s%s", batch->path.data, (long long)batch->rejects[0].line,
                   reason, reason[strlen(reason) - 1] == '.' ? "" : ".",
                   others_were_good || !strstr(reason, "--")
                       ? " To leave such records out, add --on-error skip."
                       : "");
}

bool pm_collect(pm_collector *collector, const pm_record_batch *batch, pm_error *err) {
    if (batch->reject_count > 0 && !collector->settings->skip_errors)
        return fail_at_reject(collector, batch, err);
    collector->torn = true;
    if (!collect_source(collector, batch, err) || !collect_documents(collector, batch, err) ||
        !collect_rejects(collector, batch, err))
        return false;
    for (pm_tally tally = 0; tally < PM_TALLY_KINDS; tally++)
        collector->state.tallies[tally] += batch->tallies[tally];
    pm_key_list_add_lines(&collector->state.unused_keys, batch->unused_keys.text);
    collector->state.fields_found |= batch->fields_found;
    collector->state.next = (pm_input_place){batch->place.input, batch->place.batch + 1};
    if (!commit_if_due(collector, err)) return false;
    collector->torn = false;
    show_progress(collector, batch->input_bytes_read);
    return true;
}
