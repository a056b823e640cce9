#include "train/model/linear.h"

#include "common/memory.h"

pm_weight pm_weight_of(const pm_tensor_spec *spec, void *values) {
    const int64_t inputs = PM_MAX(spec->shape[1], 1) * PM_MAX(spec->shape[2], 1);
    return (pm_weight){.operand = {values, inputs},
                       .outputs = spec->shape[0],
                       .inputs = inputs,
                       .names = spec->products};
}

pm_linear pm_linear_of(const pm_pass *pass, const pm_weight *weight, pm_rows x) {
    return pm_linear_of_part(pass, weight, x, 0, pass->batch.tokens);
}

pm_linear pm_linear_of_part(const pm_pass *pass, const pm_weight *weight, pm_rows x, int64_t first,
                            int64_t tokens) {
    return (pm_linear){pass, weight, x, first, tokens, pass->accumulate || first > 0, .scale = 1};
}

static void run(const pm_linear *linear, pm_matmul op) {
    linear->pass->device->kernels->matmul(linear->pass->device, &op);
}

static void run_pair(const pm_linear *linear, pm_matmul first, pm_matmul second) {
    linear->pass->device->kernels->matmul_pair(linear->pass->device, &first, &second);
}

// An adapter is two linear layers in a row: `down` to its rank, and `up` from there.
static pm_linear down_of(const pm_linear *linear) {
    pm_linear down = *linear;
    down.weight = &linear->weight->adapter->a;
    return down;
}

static pm_linear up_of(const pm_linear *linear) {
    pm_linear up = *linear;
    up.weight = &linear->weight->adapter->b;
    up.x = pm_rows_at(linear->pass->device, linear->weight->adapter->low, linear->first, 0);
    return up;
}

// ---- FP8

static const pm_fp8_operands *fp8_of(const pm_linear *linear) {
    return linear->pass->fp8 ? linear->weight->fp8 : NULL;
}

typedef enum { X, DY } operand;

static operand inner_operand(const pm_fp8_operands *fp8) {
    return fp8->projection == PM_FROM_NORM ? DY : X;
}

// The inner operand has room for one part only, as the block's own arrays have.
static pm_fp8_rows fp8_rows_of(const pm_linear *linear, operand which) {
    const pm_fp8_operands *fp8 = fp8_of(linear);
    pm_fp8_rows rows = which == X ? fp8->x : fp8->dy;
    rows.scales += linear->first;
    if (which != inner_operand(fp8))
        rows.values.data = (char *)rows.values.data + linear->first * rows.values.pitch;
    return rows;
}

pm_fp8_rows pm_linear_fp8_operand(pm_linear *linear, pm_other_readers readers) {
    if (!fp8_of(linear)) return (pm_fp8_rows){0};
    pm_fp8_rows rows = fp8_rows_of(linear, inner_operand(fp8_of(linear)));
    rows.alone = readers == PM_NOT_READ && !linear->weight->adapter;
    linear->is_quantized = true;
    return rows;
}

// Takes a product of x or dy with the weight.
static pm_matmul in_precision(const pm_linear *linear, operand which, pm_matmul product) {
    const pm_fp8_operands *fp8 = fp8_of(linear);
    if (!fp8) return product;
    pm_device *device = linear->pass->device;
    const pm_fp8_rows a = fp8_rows_of(linear, which);
    if (which == inner_operand(fp8) && !linear->is_quantized)
        device->kernels->quantize(device, &(pm_quantize){product.m, product.k, product.a, a});
    product.a = a.values;
    product.a_scales = a.scales;
    product.b = which == X ? fp8->weight : fp8->transposed_weight;
    product.b_scale = fp8->weight_scale;
    product.transpose_b = true;
    return product;
}

// Takes the product of dy with x. The input's gradient has left dy in FP8.
static pm_matmul gradient_in_precision(const pm_linear *linear, pm_matmul product) {
    const pm_fp8_operands *fp8 = fp8_of(linear);
    if (!fp8) return product;
    const pm_fp8_rows dy = fp8_rows_of(linear, DY);
    const pm_quantize_transposed x = {.tokens = product.k,
                                      .columns = product.n,
                                      .x = product.b,
                                      .x_scales = fp8_rows_of(linear, X).scales,
                                      .dy_scales = dy.scales,
                                      .transposed = fp8->transposed_x,
                                      .scale = fp8->transposed_x_scale};
    linear->pass->device->kernels->quantize_transposed(linear->pass->device, &x);
    product.a = dy.values;
    product.b = x.transposed;
    product.b_scale = x.scale;
    product.transpose_b = true;
    return product;
}

// ---- Forward

// Where a product's result goes.
typedef struct {
    pm_rows rows;
    bool fp32, accumulate;
} destination;

static pm_matmul forward_product(const pm_linear *linear, destination y) {
    const pm_weight *w = linear->weight;
    return (pm_matmul){.name = w->names.forward,
                       .m = linear->tokens,
                       .n = w->outputs,
                       .k = w->inputs,
                       .a = linear->x,
                       .b = w->operand,
                       .out = y.rows,
                       .transpose_b = true,
                       .fp32_out = y.fp32,
                       .accumulate = y.accumulate,
                       .scale = linear->scale};
}

// Runs the adapter's first product, and returns its second.
static pm_matmul start_adapter(const pm_linear *linear, destination y) {
    const pm_linear down = down_of(linear), up = up_of(linear);
    pm_matmul to_rank = forward_product(&down, (destination){.rows = up.x});
    to_rank.scale = linear->weight->adapter->scale;
    run(linear, to_rank);
    return forward_product(&up, y);
}

// The adapter goes first, here and in backward. If the device does not fuse the two, the large
// product adds to its result for almost nothing, and the sum is rounded once at its own size.
static void run_with_adapter(const pm_linear *linear, pm_matmul adapters, pm_matmul own) {
    own.accumulate = true;
    run_pair(linear, adapters, own);
}

static void forward(const pm_linear *linear, destination y) {
    const pm_matmul own = in_precision(linear, X, forward_product(linear, y));
    if (linear->weight->adapter)
        run_with_adapter(linear, start_adapter(linear, y), own);
    else
        run(linear, own);
}

void pm_linear_forward(const pm_linear *linear, pm_rows y) {
    forward(linear, (destination){.rows = y});
}

void pm_linear_forward_fp32(const pm_linear *linear, pm_rows y) {
    forward(linear, (destination){y, .fp32 = true});
}

void pm_linear_into_residual(const pm_linear *linear, const pm_block *block) {
    const pm_pass *pass = linear->pass;
    if (pass->purpose == PM_FOR_STATES && block->is_last) return;
    const int64_t width = pass->model->width;
    if (block->output.data)
        pm_linear_forward(linear, pm_rows_at(pass->device, block->output, linear->first, 0));
    else
        forward(linear, (destination){{pass->residual + linear->first * width, width}, true, true});
}

const pm_matmul *pm_linear_after_operator(const pm_linear *linear, pm_rows y, pm_matmul *product) {
    *product = forward_product(linear, (destination){.rows = y});
    return product;
}

void pm_linear_complete(const pm_linear *linear, pm_rows y) {
    if (linear->weight->adapter)
        run(linear, start_adapter(linear, (destination){y, .accumulate = true}));
}

const pm_matmul *pm_linear_before_operator(const pm_linear *linear, pm_rows y, pm_matmul *product) {
    if (!linear->weight->adapter) return pm_linear_after_operator(linear, y, product);
    pm_linear_forward(linear, y);
    return NULL;
}

// ---- Backward

static pm_matmul input_product(const pm_linear *linear, pm_rows dy, pm_rows dx, bool accumulate) {
    const pm_weight *w = linear->weight;
    return (pm_matmul){.name = w->names.input_gradient,
                       .m = linear->tokens,
                       .n = w->inputs,
                       .k = w->outputs,
                       .a = dy,
                       .b = w->operand,
                       .out = dx,
                       .accumulate = accumulate,
                       .scale = linear->scale};
}

static pm_matmul weight_product(const pm_linear *linear, pm_rows dy) {
    const pm_weight *w = linear->weight;
    return (pm_matmul){.name = w->names.weight_gradient,
                       .m = w->outputs - w->frozen_rows,
                       .n = w->inputs,
                       .k = linear->tokens,
                       .a = pm_rows_at(linear->pass->device, dy, 0, w->frozen_rows),
                       .b = linear->x,
                       .out = {w->gradient, w->inputs},
                       .transpose_a = true,
                       .fp32_out = true,
                       .accumulate = linear->accumulate,
                       .scale = linear->scale};
}

// Runs both gradients of the adapter's second layer, which read dy together, and returns the
// adapter's share of dx.
static pm_matmul start_adapter_gradients(const pm_linear *linear, pm_rows dy, pm_rows dx,
                                         bool accumulate) {
    const pm_adapter *adapter = linear->weight->adapter;
    const pm_linear down = down_of(linear), up = up_of(linear);
    pm_matmul to_rank = input_product(&up, dy, adapter->d_low, false);
    pm_matmul to_weight = weight_product(&up, dy);
    to_rank.scale = adapter->scale;
    to_weight.name = "lora_B.dx+dw";
    run_pair(linear, to_rank, to_weight);
    return input_product(&down, adapter->d_low, dx, accumulate);
}

static void input_gradient(const pm_linear *linear, pm_rows dy, pm_rows dx, bool accumulate) {
    const pm_matmul own = in_precision(linear, DY, input_product(linear, dy, dx, accumulate));
    if (linear->weight->adapter)
        run_with_adapter(linear, start_adapter_gradients(linear, dy, dx, accumulate), own);
    else
        run(linear, own);
}

void pm_linear_input_gradient(const pm_linear *linear, pm_rows dy, pm_rows dx) {
    input_gradient(linear, dy, dx, false);
}

void pm_linear_add_input_gradient(const pm_linear *linear, pm_rows dy, pm_rows dx) {
    input_gradient(linear, dy, dx, true);
}

const pm_matmul *pm_linear_gradient_before_operator(const pm_linear *linear, pm_rows dy, pm_rows dx,
                                                    pm_matmul *product) {
    if (linear->weight->adapter) run(linear, start_adapter_gradients(linear, dy, dx, true));
    *product = input_product(linear, dy, dx, true);
    return product;
}

void pm_run_deferred(pm_device *device, pm_deferred *deferred) {
    for (int i = 0; i < deferred->count; i++) device->kernels->matmul(device, &deferred->each[i]);
    deferred->count = 0;
}

// An adapter's gradient is bound by memory, as the norm is, so it gains nothing by waiting.
void pm_linear_weight_gradient(const pm_linear *linear, pm_rows dy, pm_deferred *deferred) {
    if (linear->weight->adapter) {
        const pm_linear down = down_of(linear);
        run(linear, weight_product(&down, linear->weight->adapter->d_low));
    }
    if (!linear->weight->gradient) return;
    if (deferred->count == PM_MOST_PRODUCTS) pm_run_deferred(linear->pass->device, deferred);
    deferred->each[deferred->count++] = gradient_in_precision(linear, weight_product(linear, dy));
}
