// A workload as the engine takes it: steps of documents with made-up tokens, batched in one mode.
#pragma once

#include "tools/bench/workload.h"
#include "train/engine/engine.h"

typedef enum {
    PM_MODE_PACKED,
    PM_MODE_PADDED, // each run of PM_PADDED_BATCH documents is padded to its longest
    PM_MODE_SINGLE, // the first PM_SINGLE_STEPS documents, each with an optimizer step of its own
} pm_mode;
extern const char *const pm_mode_names[]; // ends with NULL

enum { PM_PADDED_BATCH = 16, PM_SINGLE_STEPS = 16 };

typedef struct {
    const pm_document *documents;
    size_t count;
    int64_t real_tokens; // without padding
} pm_script_step;

typedef struct {
    pm_script_step *steps;
    size_t step_count;
    int64_t largest_step_tokens, longest_document; // with padding

    pm_document *documents;
    int32_t *ids; // one text, of which every document is a part
} pm_script;

// Free it after a failure too.
bool pm_script_of(const pm_workload *workload, pm_mode mode, int64_t vocabulary, pm_script *script,
                  pm_error *err);
void pm_script_free(pm_script *script);
