// What torch.save writes: a zip file with a pickled dictionary of tensors and their raw storages.
#pragma once

#include "train/hub/formats/tensor_index.h"

// Nothing in the file is executed. An entry that is not a plain tensor is refused by name.
bool pm_index_torch_file(pm_tensor_index *index, const char *path, pm_error *err);
