// The tensors that one weights file must hold, under the names that it gives them.
#pragma once

#include "train/hub/formats/tensor_index.h"
#include "train/model/tensors.h"

typedef struct {
    const pm_model *model;
    pm_tensor *in_model;
    pm_stored_tensor *tensors; // the same in the file: names, shapes and counts
    size_t count;
} pm_manifest;

// Without LoRA the two are the same. With it, the trained ones have PEFT's names.
typedef enum { PM_BASE_TENSORS, PM_TRAINED_TENSORS } pm_tensor_choice;

// Whether or not it succeeds, pm_manifest_free must follow.
bool pm_manifest_of(const pm_model *model, pm_tensor_choice choice, pm_manifest *manifest,
                    pm_error *err);
void pm_manifest_free(pm_manifest *manifest);

// Whether the stored tensors are exactly those, by name and shape. `place` is for the message.
bool pm_manifest_matches(const pm_manifest *manifest, const pm_tensor_index *stored,
                         const char *place, pm_error *err);
