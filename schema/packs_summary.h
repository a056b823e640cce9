// How a pack store was made and what that did to its documents: the part of `meta` meant for
// people.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "schema/histogram.h"

typedef enum {
    PM_SPLIT_DOCUMENTS,
    PM_SPLIT_TOKENS,
    PM_SPLIT_CUTS,
    PM_SPLIT_MASKED_DOCUMENTS,
    PM_CARRIED_DOCUMENTS,
    PM_CARRIED_TOKENS,
    PM_TRUNCATED_DOCUMENTS,
    PM_TRUNCATED_TOKENS, // taken off
    PM_DROPPED_DOCUMENTS,
    PM_DROPPED_TOKENS,
    PM_LOST_TARGETS,              // to splitting, truncating and dropping
    PM_DOCUMENTS_WITHOUT_TARGETS, // of those in packs
    PM_EFFECT_COUNT,
} pm_effect;

extern const char *const pm_effect_names[PM_EFFECT_COUNT]; // the keys in `meta` and in --json

typedef struct {
    char recipe[33]; // a digest of the corpus stores' fingerprints and the options
    char strategy[16], long_documents[16];
    int64_t window, seed;
    double val;
    int64_t missing_shards; // that pm-pack was not given; 0 in a store that does not say
    int64_t effects[PM_EFFECT_COUNT];
    pm_histogram lengths, padding;
} pm_packs_summary;

typedef struct {
    int64_t id;
    const char *path;
    int64_t documents, tokens;
} pm_source_totals;
