// What the library's files share. A layer is a model of one block, run without the engine.
#pragma once

#include "common/carver.h"
#include "library/packmamba.h"
#include "train/model/block.h"

struct packmamba_layer {
    pm_device *device;
    pm_model model;
    const pm_block_kind *kind;
    pm_tensor_spec tensors[PM_BLOCK_TENSORS];
    int tensor_count;
    int32_t *offsets; // of the last call, without its empty sequences
    size_t offset_room;
};

// Hands the message of a failure to the caller, and returns `ok`.
bool pm_layer_report(bool ok, const pm_error *err, packmamba_error *error);

bool pm_layer_check_tokens(int64_t tokens, pm_error *err);
pm_limits pm_layer_limits(const packmamba_layer *layer, int64_t tokens);

// Gives the block its arrays. The device's own scratch comes first in `scratch`, and only training
// takes from `saved`.
void pm_layer_place(const packmamba_layer *layer, int64_t tokens, bool training, pm_carver *saved,
                    pm_carver *scratch, pm_block *block);
