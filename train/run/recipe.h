// Turns options into a recipe: every default is settled here, from the stores and the model.
#pragma once

#include "train/data/mixture.h"
#include "train/hub/folder.h"
#include "train/run/options.h"
#include "train/run/schedule.h"

// Where a branch starts; zeros for any other run. Steps, tokens and epochs count on from there.
typedef struct {
    int64_t step, tokens;
    const pm_order_place *place;
} pm_recipe_origin;

typedef struct {
    pm_model model;
    pm_recipe_origin origin;
    pm_order_options order; // its first step is the one after the origin
    pm_schedule schedule;
    pm_update update;              // but for its rate and step
    int64_t epoch_steps;           // of the first epoch
    int64_t eval_every, log_every; // 0: only at the end
} pm_recipe;

// `init` is NULL for a new model. Nothing but the schedule and the intervals depends on the number
// of steps, so a run keeps its recipe when it is extended.
bool pm_choose_recipe(const pm_train_options *options, const pm_mixture *mixture,
                      const pm_saved_model *init, pm_recipe_origin origin, bool on_gpu,
                      pm_recipe *recipe, pm_error *err);
