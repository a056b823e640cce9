// A two-layer perceptron.
//
//   gate, up = up_proj(normed)          or, ungated:  up = up_proj(normed)
//   hidden   = silu(gate) * up                        hidden = relu(up)^2
//   residual += down_proj(hidden)
//
// Tokens do not meet here, so when memory is short they pass in mini-sequences.
#include <string.h>

#include "common/memory.h"
#include "train/model/linear.h"

enum { UP_PROJ, DOWN_PROJ };
enum { UP, HIDDEN };
enum { CPU_MINI_TOKENS = 1024 };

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
    const pm_tensor_spec all[] = {
        [UP_PROJ] = PM_INPUT_PROJECTION("up_proj", up_columns(model), model),
        [DOWN_PROJ] = PM_OUTPUT_PROJECTION("down_proj", model->mlp.channels, model),
    };
    memcpy(specs, all, sizeof all);
    return PM_COUNT(all);
}

// No block keeps `hidden`: the activation's backward pass writes it again.
static pm_array_specs arrays(const pm_model *model, const pm_device *device, int64_t tokens) {
    const int64_t column = tokens * (int64_t)device->activation_bytes;
    const int64_t up = column * up_columns(model), hidden = column * model->mlp.channels;
    return (pm_array_specs){.mini_tokens =
                                device->wave_tokens ? device->wave_tokens : CPU_MINI_TOKENS,
                            .each = {
                                [UP] = {up, PM_ACTIVATION, PM_RECOMPUTE_LAYER},
                                [HIDDEN] = {hidden, PM_ACTIVATION, PM_RECOMPUTE_NONE},
                            }};
}

// The activation is bound by memory: both ways, it moves `up` and `hidden` three times each. A GPU
// also runs the products below the planner's usual rate; that term is fitted to Granite 1B.
static pm_block_costs costs(const pm_model *model, bool is_gpu) {
    const double columns = (double)(up_columns(model) + model->mlp.channels);
    const double shortfall = is_gpu ? columns * (double)model->width * 1.3e-15 : 0;
    return (pm_block_costs){.token = 3 * columns * (is_gpu ? 2 / 2.7e12 : 4 / 10e9) + shortfall};
}

// The block on one mini-sequence, which may be the whole micro-batch.
typedef struct {
    pm_linear up, down;
    pm_activation activation;
} part;

static part part_from(const pm_pass *pass, const pm_block *block, int64_t first) {
    const pm_model *model = pass->model;
    const int64_t left = pass->batch.tokens - first;
    const int64_t tokens = block->mini_tokens ? PM_MIN(block->mini_tokens, left) : left;
    const pm_rows normed = pm_rows_at(pass->device, block->normed, first, 0);
    const pm_rows hidden = {block->arrays[HIDDEN], model->mlp.channels};
    return (part){pm_linear_of_part(pass, &block->weights[UP_PROJ], normed, first, tokens),
                  pm_linear_of_part(pass, &block->weights[DOWN_PROJ], hidden, first, tokens),
                  {.kind = model->mlp.gated ? PM_SWIGLU : PM_RELU_SQUARED,
                   .channels = model->mlp.channels,
                   .in = {block->arrays[UP], up_columns(model)},
                   .out = hidden,
                   .tokens = tokens}};
}

static void forward(const pm_pass *pass, const pm_block *block) {
    for (int64_t first = 0; first < pass->batch.tokens;) {
        part p = part_from(pass, block, first);
        p.activation.fp8 = pm_linear_fp8_operand(&p.down, PM_NOT_READ);
        pm_linear_forward(&p.up, p.activation.in);
        pass->device->kernels->activation_forward(pass->device, &p.activation);
        pm_linear_into_residual(&p.down, block);
        first += p.up.tokens;
    }
}

static void backward(const pm_pass *pass, const pm_block *block, pm_rows d_out, pm_rows d_normed,
                     pm_deferred *deferred) {
    pm_device *device = pass->device;
    for (int64_t first = 0; first < pass->batch.tokens;) {
        part p = part_from(pass, block, first);
        const pm_rows d_part = pm_rows_at(device, d_out, first, 0);
        const pm_activation_gradients d = {p.activation.out, p.activation.in, // in place
                                           pm_linear_fp8_operand(&p.up, PM_NOT_READ)};
        pm_run_deferred(device, deferred); // those of the part before read the same arrays
        if (block->redo == PM_RECOMPUTE_LAYER || p.up.tokens < pass->batch.tokens)
            pm_linear_forward(&p.up, p.activation.in);
        pm_linear_input_gradient(&p.down, d_part, d.out);
        device->kernels->activation_backward(device, &p.activation, &d);
        pm_linear_input_gradient(&p.up, d.in, pm_rows_at(device, d_normed, first, 0));
        pm_linear_weight_gradient(&p.up, d.in, deferred);
        pm_linear_weight_gradient(&p.down, d_part, deferred);
        first += p.up.tokens;
    }
}

const pm_block_kind pm_mlp_block = {.check = check,
                                    .describe = describe,
                                    .tensors = tensors,
                                    .arrays = arrays,
                                    .costs = costs,
                                    .forward = forward,
                                    .backward = backward};
