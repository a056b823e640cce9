// Times a workload's steps on many GPUs by the cost model, under the planner and baselines.
#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "common/memory.h"
#include "common/progress.h"
#include "tools/bench/simulate.h"

typedef struct {
    const pm_workload *workload;
    int64_t *lengths; // of all its documents
    double steps;
    pm_plan_request request; // but for the lengths and the rule
} simulator;

// The request for the step that starts at document `*next`, which it advances.
static pm_plan_request next_step(const simulator *s, size_t *next) {
    const pm_planned_document *documents = s->workload->documents;
    const size_t first = *next;
    while (*next < s->workload->count && documents[*next].step == documents[first].step) ++*next;
    pm_plan_request request = s->request;
    request.lengths = s->lengths + first;
    request.count = *next - first;
    return request;
}

typedef struct {
    double slowest, mean, spread_documents;
} means;

static bool time_rule(const simulator *s, const pm_spread_rule *rule, means *found, pm_error *err) {
    *found = (means){0};
    for (size_t next = 0; next < s->workload->count;) {
        pm_plan_request request = next_step(s, &next);
        request.rule = rule;
        pm_step_time time;
        if (!pm_time_step(&request, &time, err)) return false;
        found->slowest += time.slowest_seconds / s->steps;
        found->mean += time.mean_seconds / s->steps;
        found->spread_documents += (double)time.spread_documents / s->steps;
    }
    return true;
}

// Packs hold a micro-batch, or a GPU's `share` of the step if that is less.
static double static_step_seconds(const pm_plan_request *request, double *clocks, double share) {
    const pm_costs *costs = request->costs;
    double slowest = 0;
    int64_t room = 0;
    int rank = -1;
    for (int i = 0; i < request->ranks; i++) clocks[i] = 0;
    for (size_t i = 0; i < request->count; i++) {
        const int64_t length = request->lengths[i];
        const bool is_cut = length > request->micro_tokens;
        if (length > room) {
            rank = (rank + 1) % request->ranks;
            room = PM_MIN(request->micro_tokens, (int64_t)share);
            if (!is_cut) clocks[rank] += costs->micro_batch;
        }
        room -= length;
        clocks[rank] += is_cut ? pm_sweep_seconds(costs, length, 1, request->micro_tokens)
                               : pm_segment_seconds(costs, length, request->micro_tokens);
        slowest = fmax(slowest, clocks[rank]);
    }
    return slowest;
}

static bool time_static(const simulator *s, pm_simulation *result, pm_error *err) {
    double *clocks = pm_allocate((size_t)s->request.ranks, sizeof *clocks, err);
    if (!clocks) return false;
    for (size_t next = 0; next < s->workload->count;) {
        const pm_plan_request request = next_step(s, &next);
        result->static_seconds +=
            static_step_seconds(&request, clocks, result->tokens / result->gpus) / s->steps;
    }
    free(clocks);
    return true;
}

// The static layout gets every advantage: the best group size and the best threshold, in hindsight.
static bool time_fixed(const simulator *s, pm_simulation *result, pm_error *err) {
    const int64_t share = (int64_t)(result->tokens / result->gpus);
    const int64_t thresholds[] = {s->request.micro_tokens, share / 4, share / 2, share * 3 / 4,
                                  share};
    result->fixed_seconds = result->whole_seconds;
    result->fixed_ranks = 1;
    for (int ranks = 2; ranks <= result->gpus; ranks *= 2)
        for (size_t i = 0; i < PM_COUNT(thresholds); i++) {
            means found;
            if (!time_rule(s, &(pm_spread_rule){thresholds[i], 0, ranks}, &found, err))
                return false;
            if (found.slowest >= result->fixed_seconds) continue;
            result->fixed_seconds = found.slowest;
            result->fixed_ranks = ranks;
        }
    return true;
}

static bool time_by_tokens(const simulator *s, pm_simulation *result, pm_error *err) {
    pm_costs linear = *s->request.costs;
    linear.pair = 0;
    bool ok = true;
    for (size_t next = 0; ok && next < s->workload->count;) {
        const pm_plan_request request = next_step(s, &next);
        pm_plan_request blind = request;
        blind.costs = &linear;
        pm_step_plan plan;
        pm_step_time time = {0};
        ok = pm_plan_step(&blind, &plan, err) && pm_time_plan(&request, &plan, &time, err);
        pm_step_plan_free(&plan);
        result->by_tokens_seconds += time.slowest_seconds / s->steps;
    }
    return ok;
}

static bool check_lengths(const pm_workload *workload, int64_t micro_tokens, pm_error *err) {
    int64_t longest = 0;
    for (size_t i = 0; i < workload->count; i++)
        longest = PM_MAX(longest, workload->documents[i].length);
    return longest <= micro_tokens ||
           pm_fail_usage(err,
                         "a model with attention takes each document whole, and one has %s tokens. "
                         "Raise --micro-tokens to that.",
                         pm_show_count(longest).text);
}

static double processor_seconds(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static bool time_planner(const simulator *s, pm_simulation *result, pm_error *err) {
    means planned, whole;
    const double start = processor_seconds();
    if (!time_rule(s, NULL, &planned, err)) return false;
    result->planning_seconds = (processor_seconds() - start) / s->steps;
    if (!time_rule(s, &(pm_spread_rule){INT64_MAX, 0, 1}, &whole, err)) return false;
    result->seconds = planned.slowest;
    result->slowest_over_mean = planned.slowest / planned.mean;
    result->spread_documents = planned.spread_documents;
    result->whole_seconds = whole.slowest;
    return true;
}

bool pm_simulate(const pm_calibration *calibration, const pm_cluster *cluster,
                 const pm_workload *workload, int gpus, pm_simulation *result, pm_error *err) {
    if (workload->count == 0) return pm_fail(err, "there are no documents to plan");
    const pm_model model = calibration->model;
    pm_costs costs = calibration->costs;
    costs.whole_documents = pm_model_needs_whole_documents(&model);
    if (costs.whole_documents && !check_lengths(workload, calibration->micro_tokens, err))
        return false;
    costs.hop = pm_hop_seconds(&model, cluster->latency_seconds,
                               gpus > cluster->gpus_per_node ? cluster->network_bytes_per_second
                                                             : cluster->node_bytes_per_second);
    const simulator s = {
        .workload = workload,
        .lengths = pm_allocate(workload->count, sizeof(int64_t), err),
        .steps = (double)workload->documents[workload->count - 1].step + 1,
        .request = {.ranks = gpus, .micro_tokens = calibration->micro_tokens, .costs = &costs}};
    if (!s.lengths) return false;
    *result = (pm_simulation){.gpus = gpus};
    for (size_t i = 0; i < workload->count; i++) {
        s.lengths[i] = workload->documents[i].length;
        result->tokens += (double)s.lengths[i];
    }
    result->tokens /= s.steps;
    const bool ok = time_planner(&s, result, err) && time_static(&s, result, err) &&
                    time_fixed(&s, result, err) && time_by_tokens(&s, result, err);
    free(s.lengths);

    const double common = pm_collective_seconds(&model, cluster, gpus) + costs.step / gpus;
    result->seconds += common;
    result->static_seconds += common;
    result->whole_seconds += common;
    result->fixed_seconds += common;
    result->by_tokens_seconds += common;
    return ok;
}
