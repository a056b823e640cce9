// From gradients to new weights, with the optimizer's state sharded over the ranks (ZeRO-1).
//
// Buckets are summed from the last to the first, as the backward pass finishes them. Every rank
// issues them in that order and after all its exchanges of states, however its work was cut.
#include "train/engine/engine_private.h"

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
    const pm_halves weights = pm_halves_at(engine->device, engine->buffers.weights, bucket->start);
    const int64_t floats = bucket->slice_count / (weights.rest ? 2 : 1);
    engine->links->start_all_gather(engine->links, weights.rounded, floats);
    if (weights.rest) engine->links->start_all_gather(engine->links, (void *)weights.rest, floats);
}

void pm_apply_update(pm_engine *engine, const pm_update *update) {
    const pm_buffers *b = &engine->buffers;
    for (int64_t index = 0; index < engine->shards.buckets; index++) {
        const pm_bucket bucket = pm_bucket_of(&engine->shards, index);
        const pm_adamw op = {.count = bucket.slice_count,
                             .weights =
                                 pm_halves_at(engine->device, b->weights, bucket.slice_start),
                             .momentum = b->momentum + bucket.moment_start,
                             .variance = b->variance + bucket.moment_start,
                             .gradients = b->gradients + bucket.slice_start,
                             .decays = b->decays + bucket.slice_start / PM_PARAMETER_BLOCK,
                             .gradient_squares = &b->totals->gradient_squares,
                             .rate = (float)update->rate,
                             .beta1 = (float)update->beta1,
                             .beta2 = (float)update->beta2,
                             .epsilon = (float)update->epsilon,
                             .weight_decay = (float)update->weight_decay,
                             .clip_norm = (float)update->clip_norm,
                             .step = update->step};
        engine->kernels->adamw(engine->device, &op);
        if (engine->links) share_weights(engine, &bucket);
    }
    engine->gathered_from = NULL;
    engine->copies_are_current = false;
    if (engine->links) engine->links->join(engine->links);
}
