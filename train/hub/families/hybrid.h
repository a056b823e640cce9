// What the families share that mix Mamba-2 with attention and MLPs. Other programs read many keys
// of their configurations that we do not, so a saved model keeps the file that it came from.
#pragma once

#include "train/hub/families/family.h"

// Starts `model` from the keys that they spell alike, with no layers yet.
bool pm_read_hybrid(const pm_config_file *file, const char *type, pm_model *model, pm_error *err);
// Those that training may change.
void pm_write_hybrid(pm_json_writer *json, const pm_model *model);

// Adds a layer's block by its name in a list of layer types, old or new. Refuses any other.
bool pm_add_named_block(const pm_config_file *file, const char *key, const char *name,
                        pm_model *model, pm_error *err);
bool pm_refuse_experts(const pm_config_file *file, const char *key, pm_error *err);
