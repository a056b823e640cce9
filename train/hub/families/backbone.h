// What the pure Mamba families share: the keys of all that lies round their mixers, and tensor
// names such as backbone.layers.3.mixer.A_log.
#pragma once

#include "train/hub/families/family.h"

// Changes `model`, which holds what Hugging Face's class takes for a key that is absent.
bool pm_read_backbone(const pm_config_file *file, pm_model *model, pm_error *err);
void pm_write_backbone(pm_json_writer *json, const pm_model *model);
json_object *pm_mixer_keys(const pm_config_file *file); // the part that holds them, or NULL

pm_tensor_name pm_backbone_name(const pm_model *model, const pm_tensor *tensor);
pm_tensor_name pm_backbone_respell(const char *stored);
