// Scores a saved model on one split of a pack store, or on text.
#pragma once

#include "tools/eval/data.h"
#include "tools/eval/ledger.h"

typedef struct {
    const char *model;
    pm_ingest_settings reading; // see pm_eval_data_open
    pm_eval_split split;
    const char *documents; // the file for each document's scores, or NULL
    pm_device_choice device;
    int64_t micro_tokens, memory_limit_bytes; // 0: chosen to fit
} pm_eval_options;

typedef struct {
    bool validation, of_text;
    pm_ledger ledger; // has at least one target, and a finite loss
    double seconds;
} pm_evaluation;

// Free the ledger after a failure too.
bool pm_evaluate(const pm_eval_options *options, pm_evaluation *result, pm_error *err);
