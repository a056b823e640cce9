// Training steps, evaluation and generation: checks the documents, plans, and queues the work.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "train/engine/engine_private.h"

static bool check_tokens(const pm_engine *engine, const int32_t *tokens, int64_t count,
                         int32_t least, pm_error *err) {
    int32_t lowest = 0, highest = 0;
#pragma omp simd reduction(min : lowest) reduction(max : highest)
    for (int64_t i = 0; i < count; i++) {
        lowest = PM_MIN(lowest, tokens[i]);
        highest = PM_MAX(highest, tokens[i]);
    }
    if (lowest >= least && highest < engine->model.vocabulary) return true;
    return pm_fail(err,
                   "token id %d is outside the model's vocabulary of %" PRId64
                   ". Use the tokenizer that the model was made with.",
                   lowest < least ? lowest : highest, engine->model.vocabulary);
}

static int64_t count_targets(const pm_document *document) {
    int64_t targets = 0;
#pragma omp simd reduction(+ : targets)
    for (int64_t i = 0; i < document->length; i++) targets += document->targets[i] != PM_NO_TARGET;
    return targets;
}

static bool check_document(const pm_engine *engine, const pm_document *document, bool gradients,
                           pm_error *err) {
    const int64_t longest = PM_MAX(engine->options.longest_document, engine->plan.micro_tokens);
    if (document->length < 1) return pm_fail(err, "a document has no tokens");
    if ((gradients || engine->costs.whole_documents) && document->length > longest)
        return pm_fail(err,
                       "a document has %" PRId64 " tokens, and memory was planned for %" PRId64,
                       document->length, longest);
    return check_tokens(engine, document->ids, document->length, 0, err) &&
           check_tokens(engine, document->targets, document->length, PM_NO_TARGET, err);
}

// Fills the work's plan, and counts the tokens and targets.
static bool plan_work(const pm_engine *engine, pm_work *work, size_t count, pm_score *counts,
                      pm_error *err) {
    for (size_t i = 0; i < count; i++) {
        if (!check_document(engine, &work->documents[i], work->gradients, err)) return false;
        counts->tokens += work->documents[i].length;
        counts->targets += count_targets(&work->documents[i]);
    }
    int64_t *lengths = pm_allocate(count, sizeof *lengths, err);
    if (!lengths) return false;
    for (size_t i = 0; i < count; i++) lengths[i] = work->documents[i].length;
    const pm_plan_request request = {.lengths = lengths,
                                     .count = count,
                                     .ranks = engine->shards.ranks,
                                     .micro_tokens = engine->plan.micro_tokens,
                                     .costs = &engine->costs,
                                     .fills =
                                         engine->plan.micro_tokens == engine->device->wave_tokens};
    const bool ok = pm_plan_step(&request, &work->plan, err);
    free(lengths);
    return ok;
}

static void report_totals(pm_engine *engine, pm_totals *result) {
    pm_totals *totals = engine->buffers.totals;
    if (engine->links)
        engine->links->sum(engine->links, (double *)totals, sizeof *totals / sizeof(double));
    engine->kernels->copy(engine->device, result, totals, sizeof *totals);
}

bool pm_engine_submit(pm_engine *engine, const pm_document *documents, size_t count,
                      const pm_update *update, pm_error *err) {
    if (!engine->options.training) return pm_fail(err, "this engine was not opened for training");
    if (engine->submitted - engine->collected == PM_QUEUED_STEPS)
        return pm_fail(err, "%d steps are waiting to be collected", PM_QUEUED_STEPS);
    pm_work work = {.documents = documents, .gradients = true};
    pm_score counts = {0};
    if (!plan_work(engine, &work, count, &counts, err)) return false;

    const int64_t slot = engine->submitted % PM_QUEUED_STEPS;
    engine->queue[slot].result =
        (pm_step_result){.score = counts,
                         .micro_batches = work.plan.micro_batches,
                         .busiest_rank_tokens = work.plan.busiest_rank_tokens,
                         .spread_documents = work.plan.spread_documents};
    engine->has_gradients = false;
    engine->gradient_scale = 1 / (float)PM_MAX(counts.targets, 1);
    engine->unsummed_buckets = engine->shards.buckets;
    engine->kernels->zero(engine->device, engine->buffers.totals, sizeof(pm_totals));
    const bool ok = pm_run_tasks(engine, &work, err);
    pm_step_plan_free(&work.plan);
    if (!ok) return false;

    engine->kernels->phase(engine->device, "optimizer");
    pm_sum_gradients(engine);
    report_totals(engine, &engine->results[slot]);
    if (update) pm_apply_update(engine, update);
    engine->kernels->phase(engine->device, NULL);
    engine->queue[slot].done = engine->kernels->mark(engine->device);
    engine->submitted++;
    return pm_links_check(engine->links, err);
}

bool pm_engine_collect(pm_engine *engine, pm_step_result *result, pm_error *err) {
    if (engine->collected == engine->submitted) return pm_fail(err, "no step was submitted");
    const int64_t slot = engine->collected++ % PM_QUEUED_STEPS;
    if (!pm_engine_wait(engine, engine->queue[slot].done, err)) return false;
    const pm_totals *totals = &engine->results[slot];
    *result = engine->queue[slot].result;
    result->score.loss_sum = totals->loss;
    result->score.hits = llround(totals->hits);
    result->gradient_norm = sqrt(totals->gradient_squares);
    return true;
}

bool pm_engine_evaluate(pm_engine *engine, const pm_document *documents, size_t count,
                        pm_score *score, const pm_token_scores *each, pm_error *err) {
    const pm_token_scores scores = each ? *each : (pm_token_scores){0};
    float *const wanted[] = {scores.losses, scores.hits};
    bool ok = false;
    int64_t *starts = pm_allocate(count + 1, sizeof *starts, err);
    pm_work work = {.documents = documents, .scores = scores, .starts = starts};
    pm_score counts = {0};
    if (!starts || !plan_work(engine, &work, count, &counts, err)) goto done;
    for (size_t i = 0; i < count; i++) starts[i + 1] = starts[i] + documents[i].length;
    for (size_t i = 0; i < PM_COUNT(wanted); i++)
        if (wanted[i]) memset(wanted[i], 0, (size_t)counts.tokens * sizeof(float));

    pm_totals *totals = &engine->results[PM_QUEUED_STEPS];
    engine->kernels->zero(engine->device, engine->buffers.totals, sizeof(pm_totals));
    if (!pm_run_tasks(engine, &work, err)) goto done;
    report_totals(engine, totals);
    if (!pm_engine_finish(engine, err)) goto done;
    for (size_t i = 0; i < PM_COUNT(wanted); i++)
        if (wanted[i] &&
            !pm_ranks_sum(engine->options.ranks, wanted[i], (size_t)counts.tokens, err))
            goto done;
    score->loss_sum += totals->loss;
    score->hits += llround(totals->hits);
    score->tokens += counts.tokens;
    score->targets += counts.targets;
    ok = true;
done:
    pm_step_plan_free(&work.plan);
    free(starts);
    return ok;
}

bool pm_engine_feed(pm_engine *engine, const int32_t *ids, int64_t count, bool restart,
                    float *logits, pm_error *err) {
    if (count < 1) return pm_fail(err, "the model needs at least one token to go on from");
    if (!check_tokens(engine, ids, count, 0, err)) return false;
    pm_flow *states = &engine->buffers.fed_states;
    if (restart) {
        engine->kernels->zero(engine->device, states->entering, pm_flow_bytes(&engine->model));
        engine->cache.tokens = 0;
    }
    if (!pm_reserve_cache(engine, count, err)) return false;

    pm_pass pass = pm_pass_of(engine, (pm_batch){0});
    pass.states = states;
    pass.uses_cache = true;
    for (int64_t done = 0; done < count; done += pass.batch.tokens) {
        const int64_t tokens = PM_MIN(count - done, engine->plan.micro_tokens);
        engine->segment_offsets[1] = (int32_t)tokens;
        pass.batch = (pm_batch){tokens, 1, engine->segment_offsets, ids + done, engine->targets};
        pass.purpose = done + tokens < count ? PM_FOR_STATES : PM_FOR_OUTPUT;
        pass.cached_tokens = engine->cache.tokens;
        pm_forward(engine, &pass);
        pm_turn_flow(states);
        engine->cache.tokens += tokens;
    }
    const size_t bytes = (size_t)engine->model.vocabulary * sizeof(float);
    pm_last_logits(engine, &pass);
    engine->kernels->copy(engine->device, engine->readback, engine->buffers.logits, bytes);
    if (!pm_engine_finish(engine, err)) return false;
    memcpy(logits, engine->readback, bytes);
    return true;
}
