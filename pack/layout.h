// Says which pack each segment of each document goes to. No tokens, no I/O.
//
// A long document is cut into `heads`, which fill a pack each, and a `tail` of 1 to length tokens.
// A document that fits is all tail. The planner sees the tails, one split at a time.
#pragma once

#include "pack/pack.h"
#include "schema/packs.h"

enum { PM_TRAIT_MASKED = 1, PM_TRAIT_VAL = 2 };

typedef struct {
    uint32_t *lengths;
    uint8_t *traits;
    size_t count;
} pm_catalog;

bool pm_catalog_allocate(pm_catalog *catalog, size_t count, pm_error *err);
void pm_catalog_free(pm_catalog *catalog);

typedef struct {
    int64_t packs, tokens;
    pm_plan plan;
    uint32_t *head_packs; // of the split documents, in order
} pm_split_layout;

// Packs are numbered from 0, training's first. A chain's packs are consecutive, and the chains of
// a split are in a seeded random order, unless the strategy is sequential.
typedef struct {
    const pm_catalog *catalog;
    uint32_t capacity;
    pm_long_policy policy;
    uint32_t *tail_packs; // by document
    pm_split_layout splits[PM_SPLIT_COUNT];
    int64_t packs, tokens;
} pm_layout;

// `catalog` must outlive `layout`. Free `layout` even if it fails.
bool pm_layout_make(const pm_catalog *catalog, const pm_plan_options *options,
                    pm_long_policy policy, pm_layout *layout, pm_error *err);
void pm_layout_free(pm_layout *layout);

typedef enum {
    PM_FATE_FITS,
    PM_FATE_SPLIT,
    PM_FATE_CARRIED,
    PM_FATE_TRUNCATED,
    PM_FATE_DROPPED,
} pm_fate;

pm_fate pm_layout_fate(const pm_layout *layout, size_t document);

typedef struct {
    uint32_t pack, document_start, length;
} pm_segment_place;

// Start from {.layout = ...}.
typedef struct {
    const pm_layout *layout;
    uint32_t offset;
    size_t heads[PM_SPLIT_COUNT], portions[PM_SPLIT_COUNT];
} pm_layout_walk;

// Gives the document's next segment, or false after its last. Every document must be walked to its
// end, in order.
bool pm_layout_next(pm_layout_walk *walk, size_t document, pm_segment_place *placement);
