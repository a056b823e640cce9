// Finds a folder's weights: one file, or the shards that an index names.
#pragma once

#include "train/hub/formats/tensor_index.h"

#define PM_WEIGHTS_FILE "model.safetensors"

// As in transformers, safetensors files win over pytorch_model.bin.
bool pm_index_folder(pm_tensor_index *index, const char *folder, pm_error *err);
