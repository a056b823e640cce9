// Times whole training steps, optimizer included, for one choice of model, workload and settings.
#pragma once

#include "tools/bench/machine.h"
#include "tools/bench/script.h"
#include "train/engine/precision.h"

typedef struct {
    const char *model_name;
    pm_model model;
    const pm_workload *workload;
    pm_mode mode;
    int64_t micro_tokens, head_tokens; // 0: chosen to fit
    pm_recompute recompute;
    int64_t memory_limit_bytes;
    bool bf16_moments;
    pm_precision precision;
    bool breakdown; // take the first step again, and time its operators
} pm_trial;

typedef struct {
    pm_memory_plan plan;
    int64_t steps, micro_batches, longest_document;
    int64_t tokens, padded_tokens; // of all timed steps: real ones, and all that were computed
    double seconds, last_loss;
    double model_flops;      // of the real tokens' products, forward and backward, each once
    int64_t peak_bytes;      // measured; on a GPU all that is in use there, the context too
    int64_t host_peak_bytes; // measured
    pm_profile profile;
} pm_trial_result;

bool pm_run_trial(const pm_machine *machine, const pm_trial *trial, pm_trial_result *result,
                  pm_error *err);
