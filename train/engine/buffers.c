#include "train/engine/buffers.h"

#include "common/memory.h"
#include "train/engine/shards.h"

enum { ALIGNMENT = 256, FLOAT_BYTES = sizeof(float), MOST_HEAD_TOKENS = 16384, MIB = 1 << 20 };

pm_limits pm_limits_of(const pm_model *model, int64_t micro_tokens) {
    return (pm_limits){micro_tokens, model->width, model->channels};
}

int64_t pm_whole_count(const pm_model *model, pm_layer_tensor tensor) {
    const int64_t counts[PM_LAYER_TENSORS] = {[PM_NORM] = model->width,
                                              [PM_CONV_WEIGHT] = model->channels * PM_CONV_TAPS,
                                              [PM_CONV_BIAS] = model->channels,
                                              [PM_DT_BIAS] = model->channels,
                                              [PM_A_LOG] = model->channels * PM_STATES,
                                              [PM_SKIP] = model->channels};
    return counts[tensor];
}

int64_t pm_projected_pitch(const pm_model *model) {
    return pm_round_up(model->dt_rank, 8) + 2L * PM_STATES;
}

int64_t pm_logits_pitch(const pm_model *model) {
    return pm_round_up(model->vocabulary, 64);
}

static int64_t layer_state_count(const pm_model *model) {
    return model->channels * (PM_CONV_HISTORY + PM_STATES);
}

size_t pm_flow_bytes(const pm_model *model) {
    return (size_t)(model->layers * layer_state_count(model)) * sizeof(float);
}

static pm_carry carry_at(const pm_flow *flow, int64_t offset) {
    return flow ? (pm_carry){flow->entering + offset, flow->leaving + offset} : (pm_carry){0};
}

pm_carry pm_conv_carry(const pm_model *model, const pm_flow *flow, int64_t layer) {
    return carry_at(flow, layer * layer_state_count(model));
}

pm_carry pm_scan_carry(const pm_model *model, const pm_flow *flow, int64_t layer) {
    return carry_at(flow, layer * layer_state_count(model) + model->channels * PM_CONV_HISTORY);
}

typedef struct {
    const pm_device *device;
    const pm_model *model;
    bool training;
    int64_t tokens, head_tokens;
    pm_recompute recompute;
    pm_shards shards;
    char *memory; // NULL while only counting
    int64_t used_bytes;
} table;

static void *take(table *t, int64_t bytes) {
    char *start = t->memory ? t->memory + t->used_bytes : NULL;
    t->used_bytes += pm_round_up(bytes, ALIGNMENT);
    return start;
}

static pm_slots take_slots(table *t, int64_t count, int64_t bytes) {
    const int64_t stride = pm_round_up(bytes, ALIGNMENT);
    return (pm_slots){take(t, count * stride), count > 1 ? (size_t)stride : 0};
}

static pm_flow take_flow(table *t) {
    pm_flow flow;
    flow.entering = take(t, (int64_t)pm_flow_bytes(t->model));
    flow.leaving = take(t, (int64_t)pm_flow_bytes(t->model));
    return flow;
}

static int64_t column_bytes(const table *t) {
    return t->tokens * (int64_t)t->device->activation_bytes;
}

static void take_parameters(table *t, pm_buffers *b) {
    const int64_t count = t->shards.count, operand_bytes = (int64_t)t->device->activation_bytes;
    b->weights.rounded = take(t, count * operand_bytes);
    if (operand_bytes < FLOAT_BYTES)
        b->weights.rest = take(t, count * (FLOAT_BYTES - operand_bytes));
    for (pm_layer_tensor tensor = 0; tensor < PM_LAYER_TENSORS; tensor++) {
        const int64_t copies = t->model->layers + (tensor == PM_NORM);
        b->whole[tensor] = take(t, copies * pm_whole_count(t->model, tensor) * FLOAT_BYTES);
    }
    if (t->training) b->gradients = take(t, count * FLOAT_BYTES);
}

static void take_optimizer(table *t, pm_buffers *b) {
    if (!t->training) return;
    b->momentum = take(t, t->shards.count / t->shards.ranks * FLOAT_BYTES);
    b->variance = take(t, t->shards.count / t->shards.ranks * FLOAT_BYTES);
    b->decays = take(t, t->shards.count / PM_PARAMETER_BLOCK);
    if (t->shards.ranks > 1) b->gathered = take(t, t->shards.bucket_count * FLOAT_BYTES);
}

static void take_layers(table *t, pm_buffers *b) {
    const int64_t width = t->model->width, channels = t->model->channels, column = column_bytes(t);
    const int64_t norms = t->training ? t->model->layers + 1 : 1;
    const int64_t costly = t->training && t->recompute != PM_RECOMPUTE_LAYER ? t->model->layers : 1;
    const int64_t cheap = t->recompute == PM_RECOMPUTE_NONE ? costly : 1;
    const size_t saved_bytes = t->device->kernels->scan_saved_bytes(t->device, t->tokens, channels);

    b->residual = take(t, t->tokens * width * FLOAT_BYTES);
    for (size_t i = 0; t->training && i < PM_COUNT(b->streams); i++)
        b->streams[i] = take(t, column * width);
    b->normed = take_slots(t, norms, column * width);
    b->inverse_rms = take_slots(t, norms, t->tokens * FLOAT_BYTES);
    b->xz = take_slots(t, costly, column * 2 * channels);
    b->u = take_slots(t, cheap, column * channels);
    b->projected = take_slots(t, costly, column * pm_projected_pitch(t->model));
    b->dt = take_slots(t, cheap, column * channels);
    b->saved = take_slots(t, costly, t->training ? (int64_t)saved_bytes : 0);
    b->out = take_slots(t, 1, column * channels);
}

// Depends only on what a plan records, since the head's chunks set the order of its sums.
// Recomputation is a sign that memory is short.
static int64_t logits_budget_bytes(const table *t) {
    if (!t->device->is_gpu) return 128L * MIB;
    if (t->recompute == PM_RECOMPUTE_NONE) return 1600L * MIB;
    return t->recompute == PM_RECOMPUTE_INNER ? 800L * MIB : 400L * MIB;
}

static void take_temporaries(table *t, pm_buffers *b) {
    const int64_t start = t->used_bytes, channels = t->model->channels, column = column_bytes(t);
    if (t->training) {
        b->d_out = take(t, column * channels);
        b->d_xz = take(t, column * 2 * channels);
        b->d_u = take(t, column * channels);
        b->d_delta = take(t, column * channels);
        b->d_projected = take(t, column * pm_projected_pitch(t->model));
    }
    const int64_t end = t->used_bytes;

    const int64_t row_bytes = pm_logits_pitch(t->model) * (int64_t)t->device->activation_bytes;
    const int64_t rows = PM_MAX(logits_budget_bytes(t), end - start) / row_bytes;
    const int64_t chosen = PM_MIN(PM_MAX(rows / 128 * 128, 16), MOST_HEAD_TOKENS);
    b->head_tokens = PM_MIN(t->head_tokens > 0 ? t->head_tokens : chosen, t->tokens);
    t->used_bytes = start;
    b->logits = take(t, PM_MAX(b->head_tokens, 2) * row_bytes); // two rows hold one in fp32
    t->used_bytes = PM_MAX(t->used_bytes, end);
    b->logits_floats = (t->used_bytes - start) / FLOAT_BYTES;

    b->losses = take(t, t->tokens * FLOAT_BYTES);
    b->hits = take(t, t->tokens * FLOAT_BYTES);
}

static void take_states(table *t, pm_buffers *b) {
    const int64_t state_bytes = t->model->channels * PM_STATES * FLOAT_BYTES;
    b->states = take_flow(t);
    b->fed_states = take_flow(t);
    if (t->training) b->state_gradients = take_flow(t);
    if (t->shards.ranks == 1) return;
    b->state_decays = take(t, t->model->layers * state_bytes);
    b->summaries[0] = take(t, 2 * state_bytes);
    b->summaries[1] = take(t, 2 * state_bytes);
    b->zeros = take(t, state_bytes);
}

pm_buffers pm_lay_out_buffers(const pm_device *device, const pm_engine_options *options,
                              pm_memory_plan *plan, void *memory) {
    table t = {.device = device,
               .model = &options->model,
               .training = options->training,
               .tokens = plan->micro_tokens,
               .head_tokens = options->head_tokens,
               .recompute = plan->recompute,
               .shards = pm_shards_of(&options->model, options->ranks),
               .memory = memory};
    const pm_limits limits = pm_limits_of(t.model, t.tokens);
    pm_buffers b = {0};

    take_parameters(&t, &b);
    plan->parameter_bytes = t.used_bytes;

    take_optimizer(&t, &b);
    plan->optimizer_bytes = t.used_bytes - plan->parameter_bytes;

    const int64_t activations_start = t.used_bytes;
    take_layers(&t, &b);
    take_temporaries(&t, &b);
    take_states(&t, &b);
    plan->activation_bytes = t.used_bytes - activations_start;

    b.totals = take(&t, sizeof *b.totals);
    b.scratch = take(&t, (int64_t)device->kernels->scratch_bytes(device, &limits));
    plan->scratch_bytes = t.used_bytes - activations_start - plan->activation_bytes;
    plan->device_bytes = t.used_bytes + plan->context_bytes;
    return b;
}
