// From gradients to new weights, with the optimizer's state sharded over the ranks (ZeRO-1).
//
// Buckets are summed from the last to the first, as the backward pass finishes them. Every rank
// issues them in that order and after all its exchanges of states, however its work was cut.
#include "train/engine/engine_private.h"

#define ROUNDING_STREAMS (UINT64_C(1) << 62) // apart from those of the data and the starting values

void pm_gradients_final(pm_engine *engine, int64_t offset) {
    while (engine->links && engine->unsummed_buckets > 0) {
        const pm_bucket bucket = pm_bucket_of(&engine->shards, engine->unsummed_buckets - 1);
        if (bucket.start < offset) return;
        engine->links->start_reduce_scatter(engine->links, engine->buffers.gradients + bucket.start,
                                            bucket.slice_count);
        engine->unsummed_buckets--;
    }
}

void pm_sum_gradients(pm_engine *engine) {
    const pm_buffers *b = &engine->buffers;
    if (!engine->has_gradients)
        engine->kernels->zero(engine->device, b->gradients,
                              (size_t)engine->shards.count * sizeof(float));
    pm_gradients_final(engine, 0);
    if (engine->links) engine->links->join(engine->links);
    for (int64_t index = 0; index < engine->shards.buckets; index++) {
        const pm_bucket bucket = pm_bucket_of(&engine->shards, index);
        engine->kernels->sum(engine->device, b->gradients + bucket.slice_start, bucket.slice_count,
                             true, &b->totals->gradient_squares);
    }
}

// The links move floats, and only copy them here, so two 16-bit values travel as one.
static void share_weights(pm_engine *engine, const pm_bucket *bucket) {
    const pm_halves weights =
        pm_halves_at(engine->device, engine->buffers.weights[PM_TRAINED], bucket->start);
    const int64_t floats = bucket->slice_count / (weights.rest ? 2 : 1);
    engine->links->start_all_gather(engine->links, weights.rounded, floats);
    if (weights.rest) engine->links->start_all_gather(engine->links, (void *)weights.rest, floats);
}

void pm_apply_update(pm_engine *engine, const pm_update *update) {
    const pm_buffers *b = &engine->buffers;
    const int64_t moment_bytes = pm_moment_bytes(&engine->options);
    pm_random random = pm_random_start(update->seed, ROUNDING_STREAMS + (uint64_t)update->step);
    const uint32_t step_key = (uint32_t)pm_random_next(&random);
    for (int64_t index = 0; index < engine->shards.buckets; index++) {
        const pm_bucket bucket = pm_bucket_of(&engine->shards, index);
        const pm_adamw op = {
            .count = bucket.slice_count,
            .weights = pm_halves_at(engine->device, b->weights[PM_TRAINED], bucket.slice_start),
            .momentum = b->momentum + bucket.moment_start * moment_bytes,
            .variance = b->variance + bucket.moment_start * moment_bytes,
            .gradients = b->gradients + bucket.slice_start,
            .decays = b->decays + bucket.slice_start / PM_PARAMETER_BLOCK,
            .gradient_squares = &b->totals->gradient_squares,
            .rate = (float)update->rate,
            .beta1 = (float)update->beta1,
            .beta2 = (float)update->beta2,
            .epsilon = (float)update->epsilon,
            .weight_decay = (float)update->weight_decay,
            .clip_norm = (float)update->clip_norm,
            .step = update->step,
            .bf16_moments = engine->options.bf16_moments,
            .step_key = step_key,
            .first_index = bucket.slice_start};
        engine->kernels->adamw(engine->device, &op);
        if (engine->links) share_weights(engine, &bucket);
    }
    engine->gathered_from = NULL;
    if (engine->copies == PM_COPIES_CURRENT) engine->copies = PM_TRAINED_COPIES_STALE;
    if (engine->links) engine->links->join(engine->links);
}
