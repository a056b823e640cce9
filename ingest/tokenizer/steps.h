// What a tokenizer.json does to text before BPE, as one flat list: added tokens are taken out, the
// rest is normalized, normalized added tokens are taken out, and the rest is split into words.
#pragma once

#include "ingest/tokenizer/added_tokens.h"
#include "ingest/tokenizer/bpe.h"
#include "ingest/tokenizer/pattern.h"
#include "ingest/tokenizer/rewrite.h"
#include "ingest/tokenizer/splitter.h"

enum { PM_MOST_STEPS = 32 };

typedef enum {
    PM_SPLIT_ISOLATED,
    PM_SPLIT_REMOVED,
    PM_SPLIT_MERGED_WITH_PREVIOUS,
    PM_SPLIT_MERGED_WITH_NEXT,
    PM_SPLIT_CONTIGUOUS,
} pm_split_behavior;

typedef struct {
    pm_pattern *pattern;
    pm_split_behavior behavior;
    bool inverted;
    pm_splitter splitter; // the same split by hand, if there is one
} pm_split_step;

typedef enum { PM_STEP_ADDED_TOKENS, PM_STEP_REWRITE, PM_STEP_SPLIT } pm_step_kind;

typedef struct {
    pm_step_kind kind;
    pm_added_tokens added;
    pm_rewrite rewrite;
    pm_split_step split;
} pm_step;

// Start from {0}.
typedef struct {
    pm_step items[PM_MOST_STEPS];
    size_t count;
} pm_steps;

// `root` is the whole tokenizer.json.
bool pm_steps_load(pm_steps *steps, json_object *root, const pm_vocabulary *vocabulary,
                   pm_error *err);
void pm_steps_free(pm_steps *steps);

// Whether the last step spells bytes. If so, a model that reads bytes itself may drop that step.
bool pm_steps_end_in_bytes(const pm_steps *steps);

// Calls `visit` on a part of a tokenizer.json or, for a Sequence, on each of the parts under `key`.
typedef bool pm_part_visitor(void *context, const char *type, json_object *part, pm_error *err);
bool pm_visit_parts(json_object *part, const char *key, pm_part_visitor *visit, void *context,
                    pm_error *err);

// Appends the string member `key` of `part`, which must be valid UTF-8, and not empty if
// `required`.
bool pm_read_part_text(json_object *part, const char *key, bool required, pm_buffer *text,
                       pm_error *err);
// Fills `rewrite` from a part of type Replace.
bool pm_read_replace(json_object *part, pm_rewrite *rewrite, pm_error *err);
// A Metaspace's "always", "first" or "never".
const char *pm_prepend_scheme(json_object *part);
