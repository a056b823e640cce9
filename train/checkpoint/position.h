// How far a run has come: all that it needs beside weights and optimizer to go on to the same bits.
// The data needs no entry, since its order follows from the step.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/json.h"
#include "train/engine/engine.h"
#include "train/engine/precision.h"

typedef struct {
    uint64_t mark; // says which run this is of; 0 in the checkpoints of release 0.1.0
    int64_t step, tokens, skipped_steps;
    double first_loss, loss; // of the first and the latest step that had one; else NaN
    int64_t warmup_steps;    // stays as it is when the run is extended

    pm_precision precision;
    int64_t precision_step; // the first that was taken in it; 0 if every step was in bf16

    int64_t micro_tokens; // the memory plan, and what it was made for
    pm_recompute recompute;
    int64_t ranks;
    bool on_gpu;
} pm_position;

// A mark as JSON: 16 hex digits. What is not that reads as 0.
void pm_run_mark_put(pm_json_writer *writer, const char *key, uint64_t mark);
uint64_t pm_run_mark_of(json_object *value);

bool pm_position_write(const char *path, const pm_position *position, pm_error *err);
bool pm_position_read(const char *path, pm_position *position, pm_error *err);
