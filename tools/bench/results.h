// pm-bench's output: text as each result comes, or one JSON object at the end.
#pragma once

#include "common/json.h"
#include "tools/bench/trial.h"

typedef struct {
    const pm_machine *machine;
    bool json;
    pm_json_writer writer;
} pm_results;

pm_results pm_results_begin(const pm_machine *machine, bool json);
bool pm_results_end(pm_results *results, pm_error *err);

void pm_results_add_trial(pm_results *results, const pm_trial *trial,
                          const pm_trial_result *result);
void pm_results_add_failure(pm_results *results, const pm_trial *trial, const pm_error *failure);

// `profile` holds one call of each operator. `repeats_its_bits` is NULL if that was not tried.
void pm_results_add_operators(pm_results *results, const char *shape, const pm_limits *limits,
                              const pm_profile *profile, const bool *repeats_its_bits);
