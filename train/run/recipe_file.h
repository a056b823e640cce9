// A checkpoint's recipe.json: its run's settings and its place in the data, which is all that
// --from needs to know of that run. The run itself resumes without it.
#pragma once

#include "train/checkpoint/position.h"
#include "train/run/recipe.h"
#include "train/run/settings.h"

// Start from the first four members, which must outlive it. For one thread at a time.
typedef struct {
    const pm_train_options *options;
    const pm_mixture *mixture;
    const pm_recipe *recipe;
    const pm_settings *identity;

    pm_order *order; // follows the saves, since the loader's is always some steps ahead
    int64_t steps_passed;
} pm_recipe_writer;

// The text for a checkpoint at `position`, which is no earlier than the last; release with free().
char *pm_recipe_file_text(pm_recipe_writer *self, const pm_position *position, pm_error *err);
void pm_recipe_writer_free(pm_recipe_writer *self);

// The parsed file of the checkpoint in `folder`. One of release 0.1.0 has none: it is then put
// together from the run that the checkpoint lies in, and lacks "data".
json_object *pm_recipe_file_read(const char *folder, pm_error *err);
