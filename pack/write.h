// Moves the tokens from the corpus stores into the packs of a layout, in two passes. Each reads its
// files in order, so a corpus may be far larger than memory, and writes on a second thread.
#pragma once

#include "pack/inputs.h"
#include "pack/spill.h"
#include "schema/packs_writer.h"

// Counts the effects into `summary`, and stores it.
bool pm_write_packs(const pm_pack_options *options, const pm_pack_inputs *inputs,
                    const pm_layout *layout, pm_packs_summary *summary, pm_error *err);

// What the two passes share.
typedef struct {
    const pm_layout *layout;
    int token_bytes;
    uint32_t bucket_packs;
    size_t bucket_count;
    int64_t *bucket_sizes;
    pm_spill *spill;
    pm_packs_writer *store;
} pm_packer;

// The first pass: every segment into its bucket, and the rows of the sources and documents.
bool pm_scatter(const pm_packer *packer, const pm_pack_inputs *inputs,
                int64_t effects[PM_EFFECT_COUNT], pm_error *err);
