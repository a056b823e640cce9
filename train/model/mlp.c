// A two-layer perceptron.
//
//   gate, up = up_proj(normed)          or, ungated:  up = up_proj(normed)
//   hidden   = silu(gate) * up                        hidden = relu(up)^2
//   residual += down_proj(hidden)
#include <math.h>
#include <string.h>

#include "common/memory.h"
#include "train/model/linear.h"

enum { UP_PROJ, DOWN_PROJ };
enum { UP, HIDDEN };

static bool check(const pm_model *model, pm_error *err) {
    return pm_check_size("MLP width", model->mlp.channels, PM_WIDTH_UNIT, PM_MOST_CHANNELS, err);
}

static void describe(const pm_model *model, pm_shape_text *shape) {
    pm_add_to_shape(shape, "%s MLP of width %d", model->mlp.gated ? "SwiGLU" : "squared ReLU",
                    (int)model->mlp.channels);
}

static int64_t up_columns(const pm_model *model) {
    return (model->mlp.gated ? 2 : 1) * model->mlp.channels;
}

static int tensors(const pm_model *model, pm_tensor_spec *specs) {
    const int64_t width = model->width, channels = model->mlp.channels;
    const pm_tensor_spec all[] = {
        [UP_PROJ] = PM_PROJECTION("up_proj", up_columns(model), width, 1 / sqrt((double)width)),
        [DOWN_PROJ] = PM_PROJECTION("down_proj", width, channels,
                                    1 / sqrt((double)(channels * pm_model_blocks(model)))),
    };
    memcpy(specs, all, sizeof all);
    return PM_COUNT(all);
}

// No block keeps `hidden`: the activation's backward pass writes it again.
static pm_array_specs arrays(const pm_model *model, const pm_device *device, int64_t tokens) {
    const int64_t column = tokens * (int64_t)device->activation_bytes;
    const int64_t up = column * up_columns(model), hidden = column * model->mlp.channels;
    return (pm_array_specs){{
        [UP] = {up, PM_ACTIVATION, PM_RECOMPUTE_LAYER},
        [HIDDEN] = {hidden, PM_ACTIVATION, PM_RECOMPUTE_NONE},
    }};
}

// The activation is bound by memory: both ways, it moves `up` and `hidden` three times each.
static pm_block_costs costs(const pm_model *model, bool is_gpu) {
    const double values = 3 * (double)(up_columns(model) + model->mlp.channels);
    return (pm_block_costs){.token = values * (is_gpu ? 2 / 2.7e12 : 4 / 10e9)};
}

static pm_activation activation_of(const pm_model *model, const pm_block *block) {
    return (pm_activation){.kind = model->mlp.gated ? PM_SWIGLU : PM_RELU_SQUARED,
                           .channels = model->mlp.channels,
                           .in = {block->arrays[UP], up_columns(model)},
                           .out = {block->arrays[HIDDEN], model->mlp.channels}};
}

static void forward(const pm_pass *pass, const pm_block *block) {
    const pm_activation activation = activation_of(pass->model, block);
    const pm_linear up = pm_linear_of(pass, &block->weights[UP_PROJ], block->normed);
    const pm_linear down = pm_linear_of(pass, &block->weights[DOWN_PROJ], activation.out);
    pm_linear_forward(&up, activation.in);
    pass->device->kernels->activation_forward(pass->device, &activation);
    pm_linear_into_residual(&down, block);
}

static void backward(const pm_pass *pass, const pm_block *block, pm_rows d_out, pm_rows d_normed,
                     pm_deferred *deferred) {
    const pm_activation activation = activation_of(pass->model, block);
    const pm_activation_gradients d = {.out = activation.out, .in = activation.in}; // in place
    const pm_linear up = pm_linear_of(pass, &block->weights[UP_PROJ], block->normed);
    const pm_linear down = pm_linear_of(pass, &block->weights[DOWN_PROJ], activation.out);
    if (block->redo == PM_RECOMPUTE_LAYER) pm_linear_forward(&up, activation.in);
    pm_linear_input_gradient(&down, d_out, d.out);
    pass->device->kernels->activation_backward(pass->device, &activation, &d);
    pm_linear_input_gradient(&up, d.in, d_normed);
    pm_linear_weight_gradient(&up, d.in, deferred);
    pm_linear_weight_gradient(&down, d_out, deferred);
}

const pm_block_kind pm_mlp_block = {.check = check,
                                    .describe = describe,
                                    .tensors = tensors,
                                    .arrays = arrays,
                                    .costs = costs,
                                    .forward = forward,
                                    .backward = backward};
