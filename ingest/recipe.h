// What a store is made from, in a form that a later run can compare with its own.
#pragma once

#include "ingest/documents/rules.h"
#include "ingest/sources/inputs.h"

// Returns the options that shape the result, as JSON for the store's `meta`; free() it.
// --on-error is not among them: it changes nothing until a record is rejected.
char *pm_make_recipe(const pm_document_rules *rules, const pm_input_files *inputs,
                     pm_corpus_recipe *recipe, pm_error *err);

typedef enum {
    PM_RECIPE_SAME,
    PM_RECIPE_UNSURE, // files of the same sizes were touched, moved or copied; a pipe; older rules
    PM_RECIPE_OTHER_INPUT,
    PM_RECIPE_OTHER_OPTIONS,
} pm_recipe_match;

pm_recipe_match pm_match_recipe(const pm_corpus_recipe *recipe, const pm_input_files *inputs,
                                bool skip_errors, const pm_corpus_state *stored);
