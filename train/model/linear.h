// y = x W^T and its gradients. Every product with a weight goes through here, so only this file
// knows of frozen weights, adapters and FP8.
#pragma once

#include "train/model/block.h"

// With no gradient or adapter yet.
pm_weight pm_weight_of(const pm_tensor_spec *spec, void *values);

// One use of a weight [outputs, inputs], on all the pass's tokens unless it says otherwise.
typedef struct {
    const pm_pass *pass;
    const pm_weight *weight;
    pm_rows x;
    int64_t first, tokens;
    bool accumulate;   // add to the weight's gradient
    float scale;       // as in pm_matmul; only for a weight without an adapter
    bool is_quantized; // see pm_linear_fp8_operand
} pm_linear;

pm_linear pm_linear_of(const pm_pass *pass, const pm_weight *weight, pm_rows x);
// On some of them, whose rows `x` and all other operands start with. Parts run in rising order.
pm_linear pm_linear_of_part(const pm_pass *pass, const pm_weight *weight, pm_rows x, int64_t first,
                            int64_t tokens);

void pm_linear_forward(const pm_linear *linear, pm_rows y);
void pm_linear_forward_fp32(const pm_linear *linear, pm_rows y);
// A block's last product. It is left out where nothing would read the residual again.
void pm_linear_into_residual(const pm_linear *linear, const pm_block *block);

// An input's gradient also gives that of an adapter's B, so each use of a weight takes it once.
void pm_linear_input_gradient(const pm_linear *linear, pm_rows dy, pm_rows dx);
void pm_linear_add_input_gradient(const pm_linear *linear, pm_rows dy, pm_rows dx);
// Follows the input's gradient. Until the deferred products have run, `x` and `dy` must stay as
// they are.
void pm_linear_weight_gradient(const pm_linear *linear, pm_rows dy, pm_deferred *deferred);
void pm_run_deferred(pm_device *device, pm_deferred *deferred);

// For the operator that writes a large weight's operand inside the block: `x` of the block's last
// product, or `dy` of its first. That operator must then fill what this returns, which saves a
// pass.
typedef enum { PM_NOT_READ, PM_ALSO_READ } pm_other_readers; // of the operand, besides `linear`
pm_fp8_rows pm_linear_fp8_operand(pm_linear *linear, pm_other_readers readers);

// For an operator that runs a thin product itself, since it may fuse the two. Each fills `product`
// and returns it, or returns NULL if nothing is left for the operator to run. The operator reads
// `y`.
const pm_matmul *pm_linear_before_operator(const pm_linear *linear, pm_rows y, pm_matmul *product);
// The operator writes `x`, and pm_linear_complete must follow it.
const pm_matmul *pm_linear_after_operator(const pm_linear *linear, pm_rows y, pm_matmul *product);
void pm_linear_complete(const pm_linear *linear, pm_rows y);
// The operator reads `dx`, to which the input's gradient is added.
const pm_matmul *pm_linear_gradient_before_operator(const pm_linear *linear, pm_rows dy, pm_rows dx,
                                                    pm_matmul *product);
