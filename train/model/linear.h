// y = x W^T and its gradients. Every product with a weight goes through here.
#pragma once

#include "train/model/block.h"

// One use of a weight [outputs, inputs], on all the pass's tokens unless it says otherwise.
typedef struct {
    const pm_pass *pass;
    const pm_weight *weight;
    pm_rows x;
    int64_t tokens;
    bool accumulate; // add to the weight's gradient
} pm_linear;

pm_linear pm_linear_of(const pm_pass *pass, const pm_weight *weight, pm_rows x);

void pm_linear_forward(const pm_linear *linear, pm_rows y);
void pm_linear_forward_fp32(const pm_linear *linear, pm_rows y);
// A block's last product. It is left out where nothing would read the residual again.
void pm_linear_into_residual(const pm_linear *linear, const pm_block *block);

void pm_linear_input_gradient(const pm_linear *linear, pm_rows dy, pm_rows dx);
// Until the deferred products have run, `x` and `dy` must stay as they are.
void pm_linear_weight_gradient(const pm_linear *linear, pm_rows dy, pm_deferred *deferred);
void pm_run_deferred(pm_device *device, pm_deferred *deferred);

// The same products for an operator to run, since it may fuse them. The second adds to `dx`.
pm_matmul pm_linear_forward_product(const pm_linear *linear, pm_rows y);
pm_matmul pm_linear_added_gradient_product(const pm_linear *linear, pm_rows dy, pm_rows dx);
