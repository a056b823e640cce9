// Takes finished batches in the input's order: drops repeats, keeps the tallies, writes the store,
// commits it now and then, and shows progress.
#pragma once

#include "common/progress.h"
#include "ingest/batch.h"
#include "ingest/hash_set.h"
#include "schema/corpus_writer.h"

// Fill the first three members and zero the rest.
typedef struct {
    const pm_ingest_settings *settings;
    pm_corpus_writer *writer; // NULL to learn the fingerprint without writing
    pm_corpus_state state;

    pm_hash_set *seen;
    bool torn;      // a batch was stored in part, so nothing more may be committed
    bool committed; // by this run
    pm_buffer first_reject, first_passed_over, first_text_source; // for messages; may be empty

    pm_progress progress;
    int64_t text_bytes_before;
    double commit_interval, next_commit;
} pm_collector;

// The sizes are those of the input on disk; a total of 0 is unknown. Free it after a failure too.
bool pm_collector_start(pm_collector *collector, int64_t bytes_done, int64_t bytes_total,
                        pm_error *err);
void pm_collector_free(pm_collector *collector); // leaves the writer open

// Without --on-error skip, a batch with a reject fails, and none of it is stored.
bool pm_collect(pm_collector *collector, const pm_record_batch *batch, pm_error *err);
