#include "train/model/linear.h"

pm_linear pm_linear_of(const pm_pass *pass, const pm_weight *weight, pm_rows x) {
    return (pm_linear){pass, weight, x, pass->batch.tokens, pass->accumulate};
}

static void run(const pm_linear *linear, const pm_matmul *op) {
    linear->pass->device->kernels->matmul(linear->pass->device, op);
}

pm_matmul pm_linear_forward_product(const pm_linear *linear, pm_rows y) {
    const pm_weight *w = linear->weight;
    return (pm_matmul){.name = w->names.forward,
                       .m = linear->tokens,
                       .n = w->outputs,
                       .k = w->inputs,
                       .a = linear->x,
                       .b = w->operand,
                       .out = y,
                       .transpose_b = true};
}

void pm_linear_forward(const pm_linear *linear, pm_rows y) {
    const pm_matmul op = pm_linear_forward_product(linear, y);
    run(linear, &op);
}

void pm_linear_forward_fp32(const pm_linear *linear, pm_rows y) {
    pm_matmul op = pm_linear_forward_product(linear, y);
    op.fp32_out = true;
    run(linear, &op);
}

void pm_linear_into_residual(const pm_linear *linear, const pm_block *block) {
    const pm_pass *pass = linear->pass;
    if (pass->purpose == PM_FOR_STATES && block->is_last) return;
    pm_matmul op = pm_linear_forward_product(linear, (pm_rows){pass->residual, pass->model->width});
    op.fp32_out = op.accumulate = true;
    run(linear, &op);
}

static pm_matmul input_gradient_product(const pm_linear *linear, pm_rows dy, pm_rows dx) {
    const pm_weight *w = linear->weight;
    return (pm_matmul){.name = w->names.input_gradient,
                       .m = linear->tokens,
                       .n = w->inputs,
                       .k = w->outputs,
                       .a = dy,
                       .b = w->operand,
                       .out = dx};
}

void pm_linear_input_gradient(const pm_linear *linear, pm_rows dy, pm_rows dx) {
    const pm_matmul op = input_gradient_product(linear, dy, dx);
    run(linear, &op);
}

pm_matmul pm_linear_added_gradient_product(const pm_linear *linear, pm_rows dy, pm_rows dx) {
    pm_matmul op = input_gradient_product(linear, dy, dx);
    op.accumulate = true;
    return op;
}

void pm_run_deferred(pm_device *device, pm_deferred *deferred) {
    for (int i = 0; i < deferred->count; i++) device->kernels->matmul(device, &deferred->each[i]);
    deferred->count = 0;
}

void pm_linear_weight_gradient(const pm_linear *linear, pm_rows dy, pm_deferred *deferred) {
    const pm_weight *w = linear->weight;
    if (deferred->count == PM_MOST_PRODUCTS) pm_run_deferred(linear->pass->device, deferred);
    deferred->each[deferred->count++] = (pm_matmul){.name = w->names.weight_gradient,
                                                    .m = w->outputs,
                                                    .n = w->inputs,
                                                    .k = linear->tokens,
                                                    .a = dy,
                                                    .b = linear->x,
                                                    .out = {w->gradient, w->inputs},
                                                    .transpose_a = true,
                                                    .fp32_out = true,
                                                    .accumulate = linear->accumulate};
}
