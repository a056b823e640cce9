// What pm-eval scores: one split of a pack store, or text that is ingested and packed on the spot.
#pragma once

#include "ingest/settings.h"
#include "schema/packs_origins.h"
#include "train/data/dataset.h"
#include "train/hub/folder.h"

typedef enum { PM_EVAL_AUTO, PM_EVAL_TRAIN, PM_EVAL_VAL } pm_eval_split;

// Start from {0}, and close it after a failure too.
typedef struct {
    const char *name; // for messages
    bool validation, is_text;
    pm_dataset *dataset; // has at least one target
    pm_origins origins;  // of its documents
    pm_packs *packs;
} pm_eval_data;

// `reading` has the inputs, and how to read them if they are text. PM_EVAL_AUTO is the validation
// split, if there is one. No temporary file is left on return.
bool pm_eval_data_open(const pm_ingest_settings *reading, pm_eval_split split,
                       const pm_saved_model *saved, pm_eval_data *data, pm_error *err);
void pm_eval_data_close(pm_eval_data *data);
