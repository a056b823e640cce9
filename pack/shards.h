// Checks that the corpus stores made with `pm-ingest --shard` fit together. A store does not say of
// which data set it is a shard, and several may be packed at once. So gaps are counted among the
// shards that were made with the same options, and an overlap is found by the records themselves.
#pragma once

#include "schema/corpus.h"

typedef struct {
    int64_t index, count; // 0 of 1 for a whole store
    uint64_t set;         // equal for stores whose options differ in nothing but the index
    const char *path;
} pm_corpus_shard;

bool pm_read_shard(pm_corpus *corpus, const char *path, pm_corpus_shard *shard, pm_error *err);

// Warns of each set that lacks shards, and counts those.
bool pm_find_shard_gaps(const pm_corpus_shard *shards, size_t count, int64_t *missing,
                        pm_error *err);

// Fails if a shard holds a record of the same file as another store does.
bool pm_check_shard_overlaps(const pm_corpus_shard *shards, size_t count, pm_error *err);
