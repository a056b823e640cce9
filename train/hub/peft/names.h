// What PEFT calls an adapter's files, tensors and targets.
#pragma once

#include "train/hub/formats/tensor_index.h"
#include "train/model/tensors.h"

#define PM_ADAPTER_CONFIG_FILE "adapter_config.json"
#define PM_ADAPTER_WEIGHTS_FILE "adapter_model.safetensors"

// Of one `part` of the adapter on `tensor`, whichever part that is itself.
pm_tensor_name pm_peft_name(const pm_model *model, const pm_tensor *tensor, pm_tensor_part part);

// The last word of its module's path, such as in_proj.
pm_tensor_name pm_target_name(const pm_model *model, const pm_tensor *tensor);

enum { PM_MOST_TARGETS = PM_MOST_KINDS * 8 };

// Each name once, in the model's order.
typedef struct {
    pm_tensor_name each[PM_MOST_TARGETS];
    int count;
    char joined[512]; // with commas
} pm_target_names;

pm_target_names pm_lora_target_names(const pm_model *model);

// Sets the model's targets to those of a list such as "in_proj,out_proj", or "all". A name that
// the model lacks is wrong usage.
bool pm_choose_lora_targets(pm_model *model, const char *list, pm_error *err);

// Says so if PEFT will refuse an adapter with the model's targets, or leave some of them out.
void pm_note_peft_limits(const pm_model *model);
