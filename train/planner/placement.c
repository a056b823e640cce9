#include "train/planner/placement.h"

#include <math.h>
#include <stdlib.h>

#include "common/memory.h"
#include "train/planner/dealing.h"
#include "train/planner/pieces.h"

enum { FEW_RANKS = 32 };

typedef struct {
    const pm_plan_request *request;
    pm_placement *placements;
    double *clocks;       // [ranks]
    pm_bin *bins;         // [ranks]
    double alone_seconds; // of all documents, if none is spread
    pm_spread_rule best_rule;
    double best_seconds;
} search;

void pm_advance_group(double *clocks, pm_group group, double seconds) {
    double start = 0;
    for (int i = 0; i < group.count; i++) start = PM_MAX(start, clocks[group.first + i]);
    for (int i = 0; i < group.count; i++) clocks[group.first + i] = start + seconds;
}

static int ranks_for(const pm_plan_request *request, const pm_spread_rule *rule, int64_t length) {
    if (request->costs->whole_documents || length <= rule->longer_than ||
        request->micro_tokens < PM_LEAST_SPREAD_MICRO_TOKENS)
        return 1;
    const int64_t wanted =
        rule->piece_tokens ? pm_ceil_div(length, rule->piece_tokens) : rule->ranks;
    const int64_t most = PM_MIN(request->ranks, length / PM_LEAST_SPREAD_TOKENS_PER_RANK);
    return (int)PM_MAX(PM_MIN(wanted, most), 1);
}

// The `count` neighbouring ranks that are all free soonest.
static pm_group soonest_group(const double *clocks, int ranks, int count) {
    pm_group best = {0, count};
    double best_start = INFINITY;
    for (int first = 0; first + count <= ranks;) {
        int latest = first;
        for (int i = first; i < first + count && clocks[latest] < best_start; i++)
            if (clocks[i] >= clocks[latest]) latest = i;
        if (clocks[latest] < best_start) {
            best.first = first;
            best_start = clocks[latest];
        }
        first = latest + 1; // no group with that rank in it can do better
    }
    return best;
}

// Places the documents that the rule spreads, which are the longest, and returns their number.
static size_t place_spread(search *state, const pm_spread_rule *rule) {
    const pm_plan_request *request = state->request;
    int untouched = 0;
    size_t done = 0;
    for (; done < request->count; done++) {
        pm_placement *placement = &state->placements[done];
        const int count = ranks_for(request, rule, placement->length);
        if (count == 1) break;
        const pm_group group = untouched + count <= request->ranks
                                   ? (pm_group){untouched, count}
                                   : soonest_group(state->clocks, request->ranks, count);
        untouched = PM_MAX(untouched, group.first + count);
        placement->group = group;
        pm_advance_group(
            state->clocks, group,
            pm_sweep_seconds(request->costs, placement->length, count, request->micro_tokens));
    }
    return done;
}

static double seconds_alone(const pm_plan_request *request, int64_t length) {
    const pm_costs *costs = request->costs;
    if (length > request->micro_tokens)
        return pm_sweep_seconds(costs, length, 1, request->micro_tokens);
    return pm_segment_seconds(costs, length, request->micro_tokens) +
           costs->micro_batch * (double)length / (double)request->micro_tokens;
}

// Lays the step out by one rule and returns when it ends, giving up once that passes `deadline`.
static double apply(search *state, const pm_spread_rule *rule, double deadline) {
    const pm_plan_request *request = state->request;
    const size_t ranks = (size_t)request->ranks;
    for (size_t rank = 0; rank < ranks; rank++) state->clocks[rank] = 0;
    const size_t spread = place_spread(state, rule);

    double end = 0, work = state->alone_seconds;
    for (size_t i = 0; i < spread; i++) work -= seconds_alone(request, state->placements[i].length);
    for (size_t rank = 0; rank < ranks; rank++) {
        state->bins[rank] = (pm_bin){state->clocks[rank], rank};
        end = PM_MAX(end, state->clocks[rank]);
        work += state->clocks[rank];
    }
    if (work / (double)ranks > deadline) return INFINITY;
    pm_order_bins(state->bins, ranks);
    for (size_t i = spread; i < request->count && end <= deadline; i++) {
        pm_placement *placement = &state->placements[i];
        const pm_bin bin = pm_deal(state->bins, ranks, seconds_alone(request, placement->length));
        placement->group = (pm_group){(int)bin.index, 1};
        end = PM_MAX(end, bin.load);
    }
    return end;
}

static void consider(search *state, pm_spread_rule rule) {
    if (state->placements[0].length <= rule.longer_than) return;
    const double seconds = apply(state, &rule, state->best_seconds);
    if (seconds >= state->best_seconds) return;
    state->best_rule = rule;
    state->best_seconds = seconds;
}

static void consider_piece(search *state, int64_t piece_tokens, int64_t share) {
    if (piece_tokens < 1) return;
    consider(state, (pm_spread_rule){piece_tokens, piece_tokens, 0});
    for (int64_t longer_than = share; longer_than > piece_tokens; longer_than = longer_than * 2 / 3)
        consider(state, (pm_spread_rule){longer_than, piece_tokens, 0});
}

// Spreading costs summaries and messages. It pays where a document would hold up its rank, which
// pieces near a rank's share of the step cure, and where the document would otherwise go forward
// twice, which pieces of one micro-batch cure. Among few ranks, groups of one size waste least.
static pm_spread_rule best_rule(search *state) {
    const pm_plan_request *request = state->request;
    const pm_spread_rule none = {INT64_MAX, 0, 1};
    if (request->ranks == 1 || request->count == 0 || request->costs->whole_documents) return none;
    int64_t tokens = 0;
    for (size_t i = 0; i < request->count; i++) {
        tokens += request->lengths[i];
        state->alone_seconds += seconds_alone(request, request->lengths[i]);
    }
    const int64_t share = pm_ceil_div(tokens, request->ranks);
    if (state->placements[0].length <= PM_MIN(share / 2, request->micro_tokens)) return none;
    state->best_rule = none;
    state->best_seconds = apply(state, &none, INFINITY);

    static const int percents[] = {100, 92, 84, 75, 50};
    for (size_t i = 0; i < PM_COUNT(percents); i++)
        consider_piece(state, share * percents[i] / 100, share);
    if (request->micro_tokens < share) consider_piece(state, request->micro_tokens, share);
    for (int ranks = request->ranks; ranks >= 2 && request->ranks <= FEW_RANKS; ranks /= 2)
        for (int64_t part = 1; part <= 4; part *= 2)
            consider(state, (pm_spread_rule){share / part, 0, ranks});
    return state->best_rule;
}

bool pm_lay_out_step(const pm_plan_request *request, pm_placement *placements, pm_error *err) {
    search state = {.request = request, .placements = placements};
    state.clocks = pm_allocate((size_t)request->ranks, sizeof *state.clocks, err);
    state.bins = state.clocks ? pm_allocate((size_t)request->ranks, sizeof *state.bins, err) : NULL;
    const bool ok = state.bins != NULL;
    if (ok) {
        const pm_spread_rule rule = request->rule ? *request->rule : best_rule(&state);
        apply(&state, &rule, INFINITY);
    }
    free(state.clocks);
    free(state.bins);
    return ok;
}
