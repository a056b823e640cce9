// Corpus stores in, one pack store out: pm-pack as a function.
//
//   inputs  -> every document's length and split      (inputs.h, reads no token)
//   layout  -> the pack of every segment              (layout.h and planner.h, no I/O)
//   scatter -> the tokens, in order, into buckets of neighbouring packs (write.h, spill.h)
//   gather  -> a bucket at a time into the store      (write.h, bucket.h)
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "pack/planner.h"

// What becomes of a document that is longer than a pack.
typedef enum {
    PM_LONG_AUTO, // carry if it has a mask, else split
    PM_LONG_SPLIT,
    PM_LONG_CARRY,
    PM_LONG_TRUNCATE,
    PM_LONG_DROP,
} pm_long_policy;

extern const char *const pm_long_policy_names[]; // ends with NULL

typedef struct {
    char *const *inputs;
    size_t input_count;
    const char *output;
    pm_plan_options plan;
    pm_long_policy long_documents;
    double val;
    bool force;
    size_t bucket_bytes; // 0 to have it chosen; the store does not depend on it
} pm_pack_options;

// Writes nothing if the output is up to date. On failure the output is as it was.
bool pm_pack_corpora(const pm_pack_options *given, bool *up_to_date, pm_error *err);

// Prints what each strategy would make of the inputs at each of `lengths`.
bool pm_pack_compare(const pm_pack_options *options, const uint32_t *lengths, size_t length_count,
                     bool json, pm_error *err);
