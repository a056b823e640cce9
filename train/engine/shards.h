// How the flat buffers are shared among ranks. They are cut into buckets, the unit of one
// collective, and each rank owns one slice of every bucket: it sums that slice's gradients, keeps
// its optimizer state and updates its weights.
#pragma once

#include <stdint.h>

#include "train/model/tensors.h"
#include "train/ranks/ranks.h"

typedef struct {
    int ranks, rank;
    int64_t count; // the trained count, rounded up so that slices are whole parameter blocks
    int64_t bucket_count, buckets;
} pm_shards;

typedef struct {
    int64_t start, count; // in the flat buffers
    int64_t slice_start, slice_count;
    int64_t moment_start; // of the slice in this rank's optimizer state
} pm_bucket;

pm_shards pm_shards_of(const pm_model *model, const pm_ranks *ranks);
pm_bucket pm_bucket_of(const pm_shards *shards, int64_t index);
