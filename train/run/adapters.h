// --lora: which adapters a run trains.
#pragma once

#include "train/hub/folder.h"
#include "train/run/options.h"
#include "train/run/settings.h"

// Gives `model`, which is that of `init`, the adapters that the options ask for, if any.
bool pm_choose_adapters(const pm_train_options *options, const pm_saved_model *init,
                        pm_model *model, pm_error *err);

// For a run's identity. Without LoRA it adds nothing.
void pm_describe_adapters(const pm_model *model, pm_settings *identity);

// Says what will be trained, and what PEFT will make of it.
void pm_note_adapters(const pm_model *model, const pm_saved_model *init);

// The model that a LoRA run's checkpoint adapts. Closes `checkpoint`, and takes NULL.
pm_saved_model *pm_open_adapted_model(pm_saved_model *checkpoint, pm_error *err);
