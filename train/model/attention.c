// Causal attention with grouped keys and no position embedding.
//
//   q, k, v   = q_proj(normed), k_proj(normed), v_proj(normed)
//   out       = softmax(scale q k') v, within each document
//   residual += o_proj(out)
#include <inttypes.h>
#include <string.h>

#include "common/memory.h"
#include "train/model/linear.h"

enum { Q_PROJ, K_PROJ, V_PROJ, O_PROJ };
enum { QKV, OUT, LOG_SUMS, D_OUT, D_QKV };

// ---- Declarations

static int64_t query_columns(const pm_model *model) {
    return model->attention.heads * model->attention.head_size;
}

static int64_t key_columns(const pm_model *model) {
    return model->attention.key_heads * model->attention.head_size;
}

static int64_t cached_columns(const pm_model *model) {
    return 2 * key_columns(model);
}

static bool check(const pm_model *model, pm_error *err) {
    const pm_attention_sizes *sizes = &model->attention;
    if (sizes->head_size != PM_SMALL_HEAD && sizes->head_size != PM_LARGE_HEAD)
        return pm_fail(err, "the model's attention head size is %" PRId64 ", and must be %d or %d",
                       sizes->head_size, PM_SMALL_HEAD, PM_LARGE_HEAD);
    if (!pm_check_size("number of attention heads", sizes->heads, 1,
                       PM_MOST_CHANNELS / sizes->head_size, err))
        return false;
    return (sizes->key_heads > 0 && sizes->heads % sizes->key_heads == 0) ||
           pm_fail(err,
                   "the model's number of key and value heads is %" PRId64
                   ", and must divide its %" PRId64 " attention heads",
                   sizes->key_heads, sizes->heads);
}

static void describe(const pm_model *model, pm_shape_text *shape) {
    const pm_attention_sizes *sizes = &model->attention;
    pm_add_to_shape(shape, "attention of %d/%d x %d heads, scale %g", (int)sizes->heads,
                    (int)sizes->key_heads, (int)sizes->head_size, (double)sizes->scale);
}

static int tensors(const pm_model *model, pm_tensor_spec *specs) {
    const int64_t queries = query_columns(model), keys = key_columns(model);
    const pm_tensor_spec all[] = {
        [Q_PROJ] = PM_INPUT_PROJECTION("q_proj", queries, model),
        [K_PROJ] = PM_INPUT_PROJECTION("k_proj", keys, model),
        [V_PROJ] = PM_INPUT_PROJECTION("v_proj", keys, model),
        [O_PROJ] = PM_OUTPUT_PROJECTION("o_proj", queries, model),
    };
    memcpy(specs, all, sizeof all);
    return PM_COUNT(all);
}

// Attention's time grows with the square of the length and its output's size does not, so no level
// of recomputation runs it twice.
static pm_array_specs arrays(const pm_model *model, const pm_device *device, int64_t tokens) {
    const int64_t column = tokens * (int64_t)device->activation_bytes;
    const int64_t out = column * query_columns(model), qkv = out + column * cached_columns(model);
    const int64_t log_sums = tokens * model->attention.heads * (int64_t)sizeof(float);
    return (pm_array_specs){.each = {
                                [QKV] = {qkv, PM_ACTIVATION, PM_RECOMPUTE_LAYER},
                                [OUT] = {out, PM_ACTIVATION, PM_ALWAYS_KEPT},
                                [LOG_SUMS] = {log_sums, PM_SAVED, PM_ALWAYS_KEPT},
                                [D_OUT] = {out, .use = PM_TEMPORARY},
                                [D_QKV] = {qkv, .use = PM_TEMPORARY},
                            }};
}

// The two passes take nine products, and a GPU's tiles on the diagonal work on about 48 pairs a
// token in vain. Its rate is an H100's, with heads of 128 on one document of 32K tokens.
static pm_block_costs costs(const pm_model *model, bool is_gpu) {
    const double pair = 9 * 2 * (double)query_columns(model) / (is_gpu ? 380e12 : 50e9);
    return (pm_block_costs){.token = 48 * pair, .pair = pair};
}

static void raise_limits(const pm_model *model, pm_limits *limits) {
    limits->attention_heads = model->attention.heads;
}

// ---- The passes

// The outputs of the three projections, or their gradients, indexed as their weights are.
typedef struct {
    pm_rows each[O_PROJ];
} projections;

static projections projections_in(const pm_pass *pass, void *qkv) {
    const int64_t queries = query_columns(pass->model), keys = key_columns(pass->model);
    const pm_rows all = {qkv, queries + 2 * keys};
    return (projections){{all, pm_rows_at(pass->device, all, 0, queries),
                          pm_rows_at(pass->device, all, 0, queries + keys)}};
}

static pm_attention attention_of(const pm_pass *pass, const pm_block *block) {
    const pm_attention_sizes *sizes = &pass->model->attention;
    const projections parts = projections_in(pass, block->arrays[QKV]);
    pm_attention op = {.shape = {sizes->heads, sizes->key_heads, sizes->head_size},
                       .scale = sizes->scale,
                       .q = parts.each[Q_PROJ],
                       .k = parts.each[K_PROJ],
                       .v = parts.each[V_PROJ],
                       .out = {block->arrays[OUT], query_columns(pass->model)},
                       .log_sums =
                           pass->purpose == PM_FOR_GRADIENTS ? block->arrays[LOG_SUMS] : NULL};
    if (!pass->uses_cache) return op;
    op.k = block->cache;
    op.v = pm_rows_at(pass->device, block->cache, 0, key_columns(pass->model));
    op.past = pass->cached_tokens;
    return op;
}

static void project(const pm_pass *pass, const pm_block *block, const pm_attention *op) {
    const projections to = {{op->q, pm_rows_at(pass->device, op->k, op->past, 0),
                             pm_rows_at(pass->device, op->v, op->past, 0)}};
    for (int slot = Q_PROJ; slot <= V_PROJ; slot++) {
        const pm_linear linear = pm_linear_of(pass, &block->weights[slot], block->normed);
        pm_linear_forward(&linear, to.each[slot]);
    }
}

static void forward(const pm_pass *pass, const pm_block *block) {
    const pm_attention op = attention_of(pass, block);
    const pm_linear o_proj = pm_linear_of(pass, &block->weights[O_PROJ], op.out);
    project(pass, block, &op);
    pass->device->kernels->attention_forward(pass->device, &op);
    pm_linear_into_residual(&o_proj, block);
}

static void backward(const pm_pass *pass, const pm_block *block, pm_rows d_out, pm_rows d_normed,
                     pm_deferred *deferred) {
    const pm_attention op = attention_of(pass, block);
    const pm_linear o_proj = pm_linear_of(pass, &block->weights[O_PROJ], op.out);
    const projections d = projections_in(pass, block->arrays[D_QKV]);
    const pm_attention_gradients gradients = {
        {block->arrays[D_OUT], op.out.pitch}, d.each[Q_PROJ], d.each[K_PROJ], d.each[V_PROJ]};
    if (block->redo == PM_RECOMPUTE_LAYER) project(pass, block, &op);
    pm_linear_input_gradient(&o_proj, d_out, gradients.out);
    pass->device->kernels->attention_backward(pass->device, &op, &gradients);
    for (int slot = Q_PROJ; slot <= V_PROJ; slot++) {
        const pm_linear linear = pm_linear_of(pass, &block->weights[slot], block->normed);
        (slot == Q_PROJ ? pm_linear_input_gradient
                        : pm_linear_add_input_gradient)(&linear, d.each[slot], d_normed);
        pm_linear_weight_gradient(&linear, d.each[slot], deferred);
    }
    pm_linear_weight_gradient(&o_proj, d_out, deferred);
}

const pm_block_kind pm_attention_block = {.check = check,
                                          .describe = describe,
                                          .tensors = tensors,
                                          .arrays = arrays,
                                          .costs = costs,
                                          .raise_limits = raise_limits,
                                          .forward = forward,
                                          .backward = backward,
                                          .cached_columns = cached_columns};
