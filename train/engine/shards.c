#include "train/engine/shards.h"

#include "common/memory.h"
#include "kernels/kernels.h"

enum { MOST_BUCKET_COUNT = 1 << 26 }; // keeps every count far below MPI's limit of 2^31

pm_shards pm_shards_of(const pm_model *model, const pm_ranks *ranks) {
    pm_shards shards = {.ranks = pm_ranks_count(ranks), .rank = pm_ranks_index(ranks)};
    const int64_t unit = (int64_t)shards.ranks * PM_PARAMETER_BLOCK;
    const int64_t layer = PM_MIN(pm_model_totals_of(model).layer_count, MOST_BUCKET_COUNT);
    shards.count = pm_round_up(pm_model_trained_count(model), unit);
    shards.bucket_count = pm_ranks_launched(ranks) ? pm_round_up(layer, unit) : shards.count;
    shards.buckets = pm_ceil_div(shards.count, shards.bucket_count);
    return shards;
}

pm_bucket pm_bucket_of(const pm_shards *shards, int64_t index) {
    const int64_t start = index * shards->bucket_count;
    const int64_t count = PM_MIN(shards->bucket_count, shards->count - start);
    const int64_t slice = count / shards->ranks;
    return (pm_bucket){start, count, start + shards->rank * slice, slice, start / shards->ranks};
}
