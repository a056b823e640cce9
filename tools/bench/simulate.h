// pm-bench's subcommands for many GPUs. Each is a `main`; argv[0] is its own name.
#pragma once

#include <limits.h>

#include "common/json.h"
#include "tools/bench/workload.h"
#include "train/hub/choice.h"
#include "train/planner/step_plan.h"

int pm_bench_costs(int argc, char **argv);
int pm_bench_simulate(int argc, char **argv);

// What `pm-bench costs` measures and `pm-bench simulate` reads.
typedef struct {
    pm_model_choice choice;
    pm_model model;
    char config[PATH_MAX]; // what `choice` points to, once read from a file
    int64_t micro_tokens;
    pm_costs costs;
} pm_calibration;

void pm_put_calibration(pm_json_writer *writer, const pm_calibration *calibration);
bool pm_read_calibration(const char *path, pm_calibration *calibration, pm_error *err);

// Means over a workload's steps. Step times include the collectives and the optimizer.
typedef struct {
    int gpus;
    double tokens, spread_documents;
    double seconds;           // with the real planner
    double slowest_over_mean; // of its ranks' work
    double planning_seconds;  // of this processor
    double static_seconds;    // documents packed as they come, and the packs round-robin
    double whole_seconds;     // whole documents, longest first to the least loaded
    double fixed_seconds;     // long documents spread over groups of `fixed_ranks`, the best size
    int fixed_ranks;
    double by_tokens_seconds; // with the real planner, blind to attention's quadratic cost
} pm_simulation;

bool pm_simulate(const pm_calibration *calibration, const pm_cluster *cluster,
                 const pm_workload *workload, int gpus, pm_simulation *result, pm_error *err);
