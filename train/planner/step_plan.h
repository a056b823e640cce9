// Plans one step from its documents' lengths: which ranks take which documents (placement.h), and
// in which micro-batches. A pure function, so all ranks compute the same plan without talking.
//
// Ranks are balanced by time, and a rank's micro-batches by tokens. Ranks wait for each other only
// in a spread document, which shares no micro-batch, and at the step's end, when the gradients are
// summed. So a rank's time is the sum over its micro-batches, to which attention adds the same
// however the documents are grouped. What grouping does decide is how many micro-batches there
// are, and that depends on memory, which is linear in tokens.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "train/planner/costs.h"

typedef struct {
    int first, count; // neighbouring ranks
} pm_group;

// Which documents are spread, and how widely.
typedef struct {
    int64_t longer_than;  // tokens
    int64_t piece_tokens; // a document takes as many ranks as give each at most this; or, if 0,
    int ranks;            // every one takes this many
} pm_spread_rule;

typedef struct {
    const int64_t *lengths; // each from 1; with `whole_documents`, up to `micro_tokens`
    size_t count;
    int ranks;
    int64_t micro_tokens;
    const pm_costs *costs;
    const pm_spread_rule *rule; // NULL: the one that ends this step soonest
    bool fills;                 // micro-batches are fastest when full, rather than when even
} pm_plan_request;

// Either one micro-batch of whole documents on one rank, or a sweep over one document's pieces.
typedef struct {
    pm_group group;
    bool sweep;
    size_t first, count; // in the plan's `documents`
} pm_task;

// Each rank runs its own tasks in this order, so no two groups can wait for each other.
typedef struct {
    pm_task *tasks;
    size_t task_count;
    size_t *documents; // every index into `lengths`, once
    int64_t micro_batches, busiest_rank_tokens, spread_documents;
} pm_step_plan;

bool pm_plan_step(const pm_plan_request *request, pm_step_plan *plan, pm_error *err);
void pm_step_plan_free(pm_step_plan *plan);

typedef struct {
    double slowest_seconds; // until the last rank ends its tasks
    double mean_seconds;    // that a rank is at work, waits left out
    int64_t spread_documents;
} pm_step_time;

// Plans the step, and times that plan by the request's costs. The optimizer is left out.
bool pm_time_step(const pm_plan_request *request, pm_step_time *time, pm_error *err);
// The same for a plan that was made by other costs.
bool pm_time_plan(const pm_plan_request *request, const pm_step_plan *plan, pm_step_time *time,
                  pm_error *err);

static inline bool pm_in_group(pm_group group, int rank) {
    return rank >= group.first && rank < group.first + group.count;
}
