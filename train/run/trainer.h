// A run under way. Private to train/run/: start.c finds what there is to do, train.c sets it up
// and ends it, describe.c says what it is, and loop.c takes its steps.
#pragma once

#include "train/checkpoint/saver.h"
#include "train/run/branch.h"
#include "train/run/folder.h"
#include "train/run/journal.h"
#include "train/run/profiler.h"
#include "train/run/recipe_file.h"

// Pinning memory for checkpoints takes seconds. Unless one is due sooner, it waits until the run
// has lasted this long, so that short runs start at once.
enum { PM_LONG_RUN_SECONDS = 60 };

typedef struct {
    const pm_train_options *options; // as given, or `inherited`
    pm_train_options inherited;
    pm_branch branch;
    pm_ranks *ranks;
    pm_mixture *mixture;
    pm_saved_model *init; // NULL without --init
    pm_device *device;
    pm_recipe recipe;
    pm_settings identity, settings;
    pm_run_folder folder; // rank 0 only
    pm_journal *journal;  // rank 0 only
    pm_engine *engine;
    pm_saver *saver;
    pm_recipe_writer recipe_writer; // the saver's
    pm_profiler profiler;

    pm_position position;     // after the last step that was collected
    int64_t checkpoint_step;  // of the newest checkpoint, or 0
    pm_train_summary summary; // filled in as the run goes
    bool all_ranks_failed;
} pm_trainer;

// Collective. Opens the inputs and the device, settles the recipe, and decides on the folder.
// Unless the run is up to date, the trainer is then at the position that it starts from.
bool pm_trainer_start(pm_trainer *trainer, pm_start *start, pm_error *err);

static inline bool pm_trainer_leads(const pm_trainer *trainer) {
    return pm_ranks_index(trainer->ranks) == 0;
}

// Fills `settings` with all that run.db records about the run.
bool pm_trainer_describe(pm_trainer *trainer, pm_error *err);

// Takes the remaining steps, with their validations and saves, those at the end included.
bool pm_trainer_run(pm_trainer *trainer, pm_error *err);

// Evaluates, logs the result and says whether it is the best so far. A stop signal on any rank ends
// it early, with nothing logged.
bool pm_trainer_validate(pm_trainer *trainer, bool *is_best, pm_error *err);

// NaN if it is not finite or there is no target.
double pm_mean_loss(const pm_score *score);

// Whether the weights give a finite loss on a few tokens. Weights that do not are never saved.
bool pm_trainer_check_weights(pm_trainer *trainer, bool *sound, pm_error *err);
