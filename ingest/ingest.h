// pm-ingest: text in, corpus store out.
//
// The store is built beside the output and takes its name only when whole. Running again is safe:
// a finished store is left alone, an unfinished one is taken up at its last commit, and one that
// was made from something else is replaced only with `force`.
#pragma once

#include "ingest/pipeline.h"

typedef struct {
    bool up_to_date;
    char advice[400]; // if other programs would not see where an answer ends
    pm_buffer sample; // the first masked document, for people; the caller frees it
    int64_t resumed_documents, resumed_text_bytes; // stored by an earlier run
    double seconds;
    pm_stage_seconds busy;
} pm_ingest_outcome;

bool pm_ingest(const pm_ingest_settings *settings, pm_ingest_outcome *outcome, pm_error *err);
