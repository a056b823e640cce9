// The head of a safetensors file: a 64-bit length, then JSON that places each tensor after it.
#pragma once

#include "common/memory.h"
#include "train/hub/formats/tensor_index.h"

bool pm_index_safetensors(pm_tensor_index *index, const char *path, pm_error *err);

// Appends the head of a file that holds these tensors in order, with no gaps.
bool pm_safetensors_head(const pm_stored_tensor *tensors, size_t count, pm_number_type type,
                         pm_buffer *head, pm_error *err);
