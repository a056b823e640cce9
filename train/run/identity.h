// The settings that make a run what it is. One that differs in any of them is another run.
#pragma once

#include "train/run/recipe.h"
#include "train/run/settings.h"

bool pm_describe_identity(const pm_train_options *options, const pm_mixture *mixture,
                          const pm_saved_model *init, const pm_recipe *recipe,
                          pm_settings *identity, pm_error *err);

// The member "identity" of an object.
void pm_identity_put(pm_json_writer *writer, const pm_settings *identity);
bool pm_identity_get(json_object *file, pm_settings *identity, pm_error *err);

// The first key in which two differ, or NULL. A key that one lacks is "none" there, so a new
// setting that is left out or "none" by default leaves earlier runs their identity.
const char *pm_identity_difference(const pm_settings *saved, const pm_settings *wanted);
