// Adds the scores of single tokens up: in all, by position, by source and by document.
#pragma once

#include "ingest/tokenizer/tokenizer.h"
#include "schema/packs_origins.h"
#include "train/engine/engine.h"

typedef struct {
    double loss_sum;
    int64_t targets, hits;
    int64_t bytes;     // of the targets' text; 0 if the store has no tokenizer
    int64_t documents; // each part of a split document counts
} pm_sums;

typedef struct {
    char *path;
    pm_sums sums;
} pm_source_sums;

typedef struct {
    int64_t id, line;
    const char *source;
    pm_sums sums;
} pm_document_sums;

// Range r holds the targets that are predicted from 2^r to 2^(r+1) - 1 tokens of their document.
enum { PM_POSITION_RANGES = 62 };

// Start from {0}, and free it after a failure too.
typedef struct {
    pm_sums total;
    pm_sums positions[PM_POSITION_RANGES]; // only the losses and the targets
    pm_source_sums *sources;
    pm_document_sums *documents;
    size_t source_count, document_count, document_capacity;

    bool keeps_documents;
    pm_tokenizer *tokenizer;
    int32_t start_token;
    int32_t *text_sizes; // for each id; -1 until it is met
} pm_ledger;

bool pm_ledger_start(pm_ledger *ledger, const pm_tokenizer_record *record, int64_t sources,
                     bool keeps_documents, pm_error *err);
bool pm_ledger_add(pm_ledger *ledger, const pm_document *document, const pm_origin *origin,
                   pm_token_scores scores, pm_error *err);
// Sorts the sources by path, and leaves all of one path's sums in its first entry. Sorts the
// documents by id, and joins the parts of a split one.
void pm_ledger_finish(pm_ledger *ledger);
void pm_ledger_free(pm_ledger *ledger);
