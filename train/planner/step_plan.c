#include "train/planner/step_plan.h"

#include <stdlib.h>

#include "common/memory.h"
#include "train/planner/dealing.h"
#include "train/planner/pieces.h"
#include "train/planner/placement.h"

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int longest_first(const void *left, const void *right) {
    const pm_placement *a = left, *b = right;
    return a->length != b->length ? COMPARE(b->length, a->length)
                                  : COMPARE(a->document, b->document);
}

static int by_rank(const void *left, const void *right) {
    const pm_placement *a = left, *b = right;
    return a->group.first != b->group.first ? COMPARE(a->group.first, b->group.first)
                                            : longest_first(a, b);
}

static int by_micro_batch(const void *left, const void *right) {
    const pm_placement *a = left, *b = right;
    return a->micro_batch != b->micro_batch ? COMPARE(a->micro_batch, b->micro_batch)
                                            : longest_first(a, b);
}

// The last bin gets `held_back` tokens fewer than the others.
static bool deal_into(pm_placement *share, size_t count, pm_bin *bins, size_t bin_count,
                      int64_t micro_tokens, int64_t held_back) {
    for (size_t i = 0; i < bin_count; i++) bins[i] = (pm_bin){0, i};
    bins[bin_count - 1].load = (double)held_back;
    for (size_t i = 0; i < count; i++) {
        const pm_bin bin = pm_deal(bins, bin_count, (double)share[i].length);
        if (bin.load > (double)micro_tokens) return false;
        share[i].micro_batch = bin.index;
    }
    return true;
}

// The second stage: groups one rank's whole documents, given longest first, into few
// micro-batches. They are even, or all but the last are as full as leaves that one half full.
static void cut_share(const pm_plan_request *request, pm_placement *share, size_t count,
                      pm_bin *bins) {
    const int64_t micro_tokens = request->micro_tokens;
    int64_t tokens = 0;
    for (size_t i = 0; i < count; i++) tokens += share[i].length;
    // Dealing fails only when every micro-batch is over half full, so twice the least is enough.
    size_t least = (size_t)pm_ceil_div(tokens, micro_tokens), enough = PM_MIN(2 * least, count);
    while (least < enough) {
        const size_t middle = (least + enough) / 2;
        if (deal_into(share, count, bins, middle, micro_tokens, 0))
            enough = middle;
        else
            least = middle + 1;
    }
    // Holding back all the spare room would fill the others exactly, which whole documents seldom
    // allow. So each failure gives some back: 8 tokens a micro-batch, and a quarter more each time.
    const int64_t room = (int64_t)enough * micro_tokens - tokens;
    int64_t held_back = request->fills && enough > 1 ? PM_MIN(room, micro_tokens / 2) : 0;
    for (int64_t less = 8 * (int64_t)enough;
         !deal_into(share, count, bins, enough, micro_tokens, held_back) && held_back > 0;
         less += less / 4)
        held_back = PM_MAX(held_back - less, 0);
    qsort(share, count, sizeof *share, by_micro_batch);
}

static bool is_sweep(const pm_placement *placement, int64_t micro_tokens) {
    return placement->group.count > 1 || placement->length > micro_tokens;
}

// Puts the placements in the order of running: sweeps, then each rank's micro-batches.
static void order(const pm_plan_request *request, pm_placement *placements, pm_bin *bins) {
    size_t first = 0;
    while (first < request->count && is_sweep(&placements[first], request->micro_tokens)) first++;
    qsort(placements + first, request->count - first, sizeof *placements, by_rank);
    for (size_t end = first; first < request->count; first = end) {
        while (end < request->count && placements[end].group.first == placements[first].group.first)
            end++;
        cut_share(request, placements + first, end - first, bins);
    }
}

static void list_tasks(const pm_plan_request *request, const pm_placement *placements,
                       int64_t *rank_tokens, pm_step_plan *plan) {
    pm_task *task = NULL;
    for (size_t i = 0; i < request->count; i++) {
        const pm_placement *placement = &placements[i];
        const pm_group group = placement->group;
        if (!task || task->sweep || task->group.first != group.first ||
            placements[task->first].micro_batch != placement->micro_batch) {
            task = &plan->tasks[plan->task_count++];
            *task = (pm_task){group, is_sweep(placement, request->micro_tokens), i, 0};
            plan->micro_batches +=
                group.count *
                pm_cutting_of(placement->length, group.count, request->micro_tokens).rounds;
            plan->spread_documents += group.count > 1;
        }
        task->count++;
        plan->documents[i] = placement->document;
        for (int rank = group.first; rank < group.first + group.count; rank++) {
            rank_tokens[rank] += pm_ceil_div(placement->length, group.count);
            plan->busiest_rank_tokens = PM_MAX(plan->busiest_rank_tokens, rank_tokens[rank]);
        }
    }
}

bool pm_plan_step(const pm_plan_request *request, pm_step_plan *plan, pm_error *err) {
    const size_t count = request->count;
    *plan = (pm_step_plan){0};
    bool ok = false;
    pm_bin *bins = NULL;
    int64_t *rank_tokens = NULL;
    pm_placement *placements = pm_allocate(count, sizeof *placements, err);
    if (!placements) goto done;
    if (!(bins = pm_allocate(count, sizeof *bins, err))) goto done;
    if (!(rank_tokens = pm_allocate((size_t)request->ranks, sizeof *rank_tokens, err))) goto done;
    if (!(plan->tasks = pm_allocate(count, sizeof *plan->tasks, err))) goto done;
    if (!(plan->documents = pm_allocate(count, sizeof *plan->documents, err))) goto done;

    for (size_t i = 0; i < count; i++)
        placements[i] = (pm_placement){.document = i, .length = request->lengths[i]};
    qsort(placements, count, sizeof *placements, longest_first);
    if (!pm_lay_out_step(request, placements, err)) goto done;
    order(request, placements, bins);
    list_tasks(request, placements, rank_tokens, plan);
    ok = true;
done:
    if (!ok) pm_step_plan_free(plan);
    free(placements);
    free(bins);
    free(rank_tokens);
    return ok;
}

void pm_step_plan_free(pm_step_plan *plan) {
    free(plan->tasks);
    free(plan->documents);
    *plan = (pm_step_plan){0};
}

static double task_seconds(const pm_plan_request *request, const pm_step_plan *plan,
                           const pm_task *task) {
    const size_t *documents = plan->documents + task->first;
    if (task->sweep)
        return pm_sweep_seconds(request->costs, request->lengths[documents[0]], task->group.count,
                                request->micro_tokens);
    int64_t tokens = 0;
    for (size_t i = 0; i < task->count; i++) tokens += request->lengths[documents[i]];
    double seconds = request->costs->micro_batch;
    for (size_t i = 0; i < task->count; i++)
        seconds += pm_segment_seconds(request->costs, request->lengths[documents[i]], tokens);
    return seconds;
}

bool pm_time_plan(const pm_plan_request *request, const pm_step_plan *plan, pm_step_time *time,
                  pm_error *err) {
    double *clocks = pm_allocate((size_t)request->ranks, sizeof *clocks, err);
    const bool ok = clocks != NULL;
    *time = (pm_step_time){.spread_documents = plan->spread_documents};
    for (size_t i = 0; ok && i < plan->task_count; i++) {
        const pm_group group = plan->tasks[i].group;
        const double seconds = task_seconds(request, plan, &plan->tasks[i]);
        pm_advance_group(clocks, group, seconds);
        time->slowest_seconds = PM_MAX(time->slowest_seconds, clocks[group.first]);
        time->mean_seconds += seconds * group.count / request->ranks;
    }
    free(clocks);
    return ok;
}

bool pm_time_step(const pm_plan_request *request, pm_step_time *time, pm_error *err) {
    pm_step_plan plan;
    const bool ok = pm_plan_step(request, &plan, err) && pm_time_plan(request, &plan, time, err);
    pm_step_plan_free(&plan);
    return ok;
}
