// A PEFT adapter on disk, which is applied to its base's weights as they are read.
#pragma once

#include "train/hub/peft/config.h"
#include "train/hub/peft/names.h"

typedef struct {
    char *folder;
    json_object *json;
    pm_adapter_config config;
    pm_tensor_index tensors;
} pm_saved_adapter;

// Whether or not that succeeds, pm_saved_adapter_close must follow.
bool pm_saved_adapter_open(const char *folder, pm_saved_adapter *adapter, pm_error *err);
void pm_saved_adapter_close(pm_saved_adapter *adapter);

// The folder or name of its base, which the caller frees.
char *pm_saved_adapter_base(const pm_saved_adapter *adapter, pm_error *err);

// Refuses an adapter that has any tensor which does not fit one of the model's. Rows for tokens
// beyond the model's vocabulary make that grow, if they leave no gap.
bool pm_saved_adapter_fit(const pm_saved_adapter *adapter, pm_model *model, pm_error *err);

// Adapts `rows` rows of a base tensor, from `first_row` on.
bool pm_saved_adapter_apply(const pm_saved_adapter *adapter, const pm_model *model,
                            const pm_tensor *tensor, int64_t first_row, int64_t rows, float *values,
                            pm_error *err);
