// --from: a new run that goes on from another's checkpoint, its parent, with that one's weights,
// optimizer state, step and place in the data, and with its recipe where the options do not differ.
//
// The parent's run soon prunes that checkpoint, so a branch keeps what it must know of it.
#pragma once

#include "train/checkpoint/position.h"
#include "train/run/recipe.h"
#include "train/run/settings.h"

// Start from {0}, which also stands for a run that is no branch.
typedef struct {
    json_object *file; // the parent's recipe.json
    pm_settings identity;
    pm_recipe_origin origin;
    pm_order_place place;
    bool parent_is_gone, inherits_weights;
} pm_branch;

// Fills in the `options` that are unset. They point into `branch` afterwards.
bool pm_branch_open(pm_branch *branch, pm_train_options *options, pm_error *err);
void pm_branch_close(pm_branch *branch);

// For the model's shape and tokenizer: the parent, or if that is gone, what the branch has saved.
// With LoRA it is their base.
pm_saved_model *pm_branch_open_model(const pm_branch *branch, const pm_train_options *options,
                                     pm_error *err);

// Completes `origin`.
bool pm_branch_find_place(pm_branch *branch, const pm_mixture *mixture, pm_error *err);

// Adds the parent to `identity`, and keeps its warm-up's length unless another is asked for.
bool pm_branch_settle(const pm_branch *branch, pm_recipe *recipe, pm_settings *identity,
                      pm_error *err);

// For a branch with no checkpoint of its own: checks all of the parent, and gives its position.
bool pm_branch_check_parent(const pm_branch *branch, const pm_train_options *options,
                            pm_position *position, pm_error *err);

// Says where it starts, and in what it differs from the parent.
void pm_branch_note(const pm_branch *branch, const pm_train_options *options,
                    const pm_settings *identity);

// Writes what the branch must know into its folder.
bool pm_branch_keep(const pm_branch *branch, const pm_train_options *options, pm_error *err);
