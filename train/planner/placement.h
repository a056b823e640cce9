// The planner's first stage: which documents are spread over which ranks, and which rank takes
// each of the others, so that all ranks finish together.
#pragma once

#include "train/planner/step_plan.h"

typedef struct {
    size_t document;
    int64_t length;
    pm_group group;
    size_t micro_batch; // for the second stage
} pm_placement;

// `placements` come longest first, and each gets its group. Ranks are to run the spread documents
// before any other, in this order.
bool pm_lay_out_step(const pm_plan_request *request, pm_placement *placements, pm_error *err);

// A group starts a task when its last rank is free. Moves its clocks to the task's end.
void pm_advance_group(double *clocks, pm_group group, double seconds);
