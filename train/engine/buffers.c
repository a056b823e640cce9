#include "train/engine/buffers.h"

#include "common/carver.h"
#include "common/memory.h"
#include "train/engine/shards.h"
#include "train/model/state.h"

enum { FLOAT_BYTES = sizeof(float), MOST_HEAD_TOKENS = 16384, MIB = 1 << 20 };

// The weights of one kind of block that run in FP8.
typedef struct {
    struct fp8_weight {
        int slot;
        int64_t outputs, inputs;
        pm_projection_kind projection;
    } each[PM_BLOCK_TENSORS];
    int count;
} fp8_weights;

static fp8_weights fp8_weights_of(const pm_engine_options *options, int kind) {
    fp8_weights weights = {0};
    if (!options->fp8 || !options->training) return weights;
    pm_tensor_spec specs[PM_BLOCK_TENSORS];
    const int count = options->model.kinds[kind]->tensors(&options->model, specs);
    for (int slot = 0; slot < count; slot++)
        if (specs[slot].projection != PM_NOT_LARGE)
            weights.each[weights.count++] = (struct fp8_weight){
                slot, specs[slot].shape[0], specs[slot].shape[1], specs[slot].projection};
    return weights;
}

pm_limits pm_limits_of(const pm_model *model, int64_t micro_tokens) {
    pm_limits limits = {.tokens = micro_tokens, .width = model->width};
    for (int kind = 0; kind < model->kind_count; kind++)
        if (model->kinds[kind]->raise_limits) model->kinds[kind]->raise_limits(model, &limits);
    return limits;
}

int64_t pm_logits_pitch(const pm_model *model) {
    return pm_round_up(model->vocabulary, 64);
}

int64_t pm_moment_bytes(const pm_engine_options *options) {
    return options->bf16_moments ? 2 : FLOAT_BYTES;
}

size_t pm_flow_bytes(const pm_model *model) {
    return (size_t)pm_model_state(model).floats * sizeof(float);
}

typedef struct {
    const pm_device *device;
    const pm_model *model;
    bool training;
    int64_t tokens, head_tokens, moment_bytes;
    pm_recompute recompute;
    pm_shards shards;
    pm_array_specs arrays[PM_MOST_KINDS];
    fp8_weights fp8[PM_MOST_KINDS];
    pm_carver carver;
    pm_stage *stages; // NULL while only counting
    pm_stage counted; // then stands for them all
} table;

static void *take(table *t, int64_t bytes) {
    return pm_carve(&t->carver, bytes);
}

static pm_stage *stage_at(table *t, int64_t index) {
    return t->stages ? &t->stages[index] : &t->counted;
}

// ---- FP8 operands

// Rows start on whole cache lines.
static pm_rows take_fp8(table *t, int64_t rows, int64_t columns) {
    const int64_t pitch = pm_round_up(columns, 128);
    return (pm_rows){take(t, rows * pitch), pitch};
}

static float *take_scales(table *t) {
    return take(t, t->tokens * FLOAT_BYTES);
}

static void take_fp8_weights(table *t) {
    for (int64_t index = 0; index < pm_model_blocks(t->model); index++) {
        const fp8_weights *weights = &t->fp8[pm_model_kind_at(t->model, index)];
        for (const struct fp8_weight *w = weights->each; w < weights->each + weights->count; w++) {
            pm_fp8_operands *fp8 = &stage_at(t, index)->fp8[w->slot];
            fp8->projection = w->projection;
            fp8->weight = take_fp8(t, w->outputs, w->inputs);
            fp8->transposed_weight = take_fp8(t, w->inputs, w->outputs);
            fp8->weight_scale = take(t, FLOAT_BYTES);
        }
    }
}

// The operands outside the blocks, and the scales that backward needs. Gradients take turns as the
// streams do.
static void take_fp8_outside(table *t) {
    const pm_rows normed = take_fp8(t, t->tokens, t->model->width);
    pm_fp8_rows gradients[2] = {0};
    for (size_t i = 0; i < PM_COUNT(gradients); i++) {
        gradients[i].values = take_fp8(t, t->tokens, t->model->width);
        gradients[i].scales = take_scales(t);
        gradients[i].alone = t->model->lora.rank == 0;
    }
    for (int64_t index = 0; index < pm_model_blocks(t->model); index++) {
        const fp8_weights *weights = &t->fp8[pm_model_kind_at(t->model, index)];
        pm_stage *stage = stage_at(t, index);
        stage->fp8_normed = (pm_fp8_rows){.values = normed, .scales = take_scales(t)};
        stage->fp8_gradient = gradients[index % 2];
        for (const struct fp8_weight *w = weights->each; w < weights->each + weights->count; w++) {
            pm_fp8_operands *fp8 = &stage->fp8[w->slot];
            if (w->projection == PM_FROM_NORM) {
                fp8->x = stage->fp8_normed;
            } else {
                fp8->x.scales = take_scales(t);
                fp8->dy = stage->fp8_gradient;
            }
        }
    }
}

// These live inside one of a block's passes.
static void take_fp8_inside(table *t, int64_t index) {
    const int kind = pm_model_kind_at(t->model, index);
    const int64_t tokens = t->arrays[kind].mini_tokens ? t->arrays[kind].mini_tokens : t->tokens;
    const fp8_weights *weights = &t->fp8[kind];
    for (const struct fp8_weight *w = weights->each; w < weights->each + weights->count; w++) {
        pm_fp8_operands *fp8 = &stage_at(t, index)->fp8[w->slot];
        if (w->projection == PM_FROM_NORM) {
            fp8->dy.values = take_fp8(t, tokens, w->outputs);
            fp8->dy.scales = take_scales(t);
        } else {
            fp8->x.values = take_fp8(t, tokens, w->inputs);
        }
        if (t->model->lora.rank) continue;
        fp8->transposed_x = take_fp8(t, w->inputs, tokens);
        fp8->transposed_x_scale = take(t, FLOAT_BYTES);
    }
}

// ---- All buffers

static void take_parameters(table *t, pm_buffers *b) {
    const pm_model_totals totals = pm_model_totals_of(t->model);
    const int64_t operand_bytes = (int64_t)t->device->activation_bytes;
    for (pm_zone zone = 0; zone < PM_ZONES; zone++) {
        const int64_t count = zone == PM_TRAINED ? t->shards.count : totals.zone_counts[zone];
        b->weights[zone].rounded = take(t, count * operand_bytes);
        if (operand_bytes < FLOAT_BYTES && zone != PM_FROZEN_MATRIX)
            b->weights[zone].rest = take(t, count * (FLOAT_BYTES - operand_bytes));
    }
    b->fp32_copies = take(t, totals.small_count * FLOAT_BYTES);
    if (!t->training) return;
    take_fp8_weights(t);
    b->gradients = take(t, t->shards.count * FLOAT_BYTES);
    if (t->model->lora.rank) b->unwanted_gradients = take(t, totals.small_count * FLOAT_BYTES);
}

static void take_optimizer(table *t, pm_buffers *b) {
    if (!t->training) return;
    b->momentum = take(t, t->shards.count / t->shards.ranks * t->moment_bytes);
    b->variance = take(t, t->shards.count / t->shards.ranks * t->moment_bytes);
    b->decays = take(t, t->shards.count / PM_PARAMETER_BLOCK);
    if (t->shards.ranks > 1) b->gathered = take(t, t->shards.bucket_count * t->moment_bytes);
}

// Only training keeps each norm's output.
static void take_norms(table *t, pm_buffers *b) {
    const int64_t width = t->model->width, blocks = pm_model_blocks(t->model);
    const int64_t bytes = t->tokens * width * (int64_t)t->device->activation_bytes;
    b->residual = take(t, t->tokens * width * FLOAT_BYTES);
    for (size_t i = 0; t->training && i < PM_COUNT(b->streams); i++) b->streams[i] = take(t, bytes);
    void *normed = NULL;
    float *inverse_rms = NULL;
    for (int64_t index = 0; index <= blocks; index++) {
        if (t->training || index == 0) {
            normed = take(t, bytes);
            inverse_rms = take(t, t->tokens * FLOAT_BYTES);
        }
        pm_stage *stage = stage_at(t, index);
        stage->block.normed = (pm_rows){normed, width};
        stage->inverse_rms = inverse_rms;
        if (index == blocks) return;
        stage->kind = t->model->kinds[pm_model_kind_at(t->model, index)];
        stage->block.mini_tokens = t->arrays[pm_model_kind_at(t->model, index)].mini_tokens;
        stage->block.is_last = index == blocks - 1;
        // The last block's values are still in place when backward starts.
        stage->block.redo = stage->block.is_last ? PM_RECOMPUTE_NONE : t->recompute;
    }
}

// An adapter's own activations are thin, so each block keeps them at every level of recomputation.
static void take_adapters(table *t) {
    const int64_t pitch = pm_round_up(t->model->lora.rank, 8);
    const int64_t bytes = t->tokens * pitch * (int64_t)t->device->activation_bytes;
    pm_rows d_low[PM_BLOCK_TENSORS] = {0};
    for (int slot = 0; slot < PM_BLOCK_TENSORS; slot++)
        for (int64_t index = 0; index < pm_model_blocks(t->model); index++) {
            if (!(t->model->lora.targets[pm_model_kind_at(t->model, index)] >> slot & 1)) continue;
            if (!d_low[slot].pitch) d_low[slot] = (pm_rows){take(t, bytes), pitch};
            const pm_adapter adapter = {.low = {take(t, bytes), pitch}, .d_low = d_low[slot]};
            stage_at(t, index)->adapters[slot] = adapter;
        }
}

typedef enum { UNUSED, KEPT, SHARED, OVER_LOGITS } home;

static home home_of(const table *t, const pm_array_spec *array) {
    if (array->bytes == 0 || (array->use != PM_ACTIVATION && !t->training)) return UNUSED;
    if (array->use == PM_TEMPORARY) return OVER_LOGITS;
    return t->training && t->recompute < array->shared_from ? KEPT : SHARED;
}

// Kept arrays follow each other. In the other homes every block starts at the same place.
static void take_arrays(table *t, home where) {
    const int64_t start = t->carver.used_bytes;
    int64_t end = start;
    for (int64_t index = 0; index < pm_model_blocks(t->model); index++) {
        const pm_array_spec *arrays = t->arrays[pm_model_kind_at(t->model, index)].each;
        if (where != KEPT) t->carver.used_bytes = start;
        for (int i = 0; i < PM_BLOCK_ARRAYS; i++)
            if (home_of(t, &arrays[i]) == where)
                stage_at(t, index)->block.arrays[i] = take(t, arrays[i].bytes);
        if (where == OVER_LOGITS) take_fp8_inside(t, index);
        end = PM_MAX(end, t->carver.used_bytes);
    }
    t->carver.used_bytes = end;
}

// Depends only on what a plan records, since the head's chunks set the order of its sums.
// Recomputation is a sign that memory is short.
static int64_t logits_budget_bytes(const table *t) {
    if (!t->device->is_gpu) return 128L * MIB;
    if (t->recompute == PM_RECOMPUTE_NONE) return 1600L * MIB;
    return t->recompute == PM_RECOMPUTE_INNER ? 800L * MIB : 400L * MIB;
}

static void take_temporaries(table *t, pm_buffers *b) {
    const int64_t start = t->carver.used_bytes;
    take_arrays(t, OVER_LOGITS);
    const int64_t end = t->carver.used_bytes;

    const int64_t row_bytes = pm_logits_pitch(t->model) * (int64_t)t->device->activation_bytes;
    const int64_t rows = PM_MAX(logits_budget_bytes(t), end - start) / row_bytes;
    const int64_t chosen = PM_MIN(PM_MAX(rows / 128 * 128, 16), MOST_HEAD_TOKENS);
    b->head_tokens = PM_MIN(t->head_tokens > 0 ? t->head_tokens : chosen, t->tokens);
    t->carver.used_bytes = start;
    b->logits = take(t, PM_MAX(b->head_tokens, 2) * row_bytes); // two rows hold one in fp32
    t->carver.used_bytes = PM_MAX(t->carver.used_bytes, end);
    b->logits_floats = (t->carver.used_bytes - start) / FLOAT_BYTES;

    b->losses = take(t, t->tokens * FLOAT_BYTES);
    b->hits = take(t, t->tokens * FLOAT_BYTES);
}

static pm_flow take_flow(table *t) {
    pm_flow flow;
    flow.entering = take(t, (int64_t)pm_flow_bytes(t->model));
    flow.leaving = take(t, (int64_t)pm_flow_bytes(t->model));
    return flow;
}

static void take_states(table *t, pm_buffers *b) {
    const bool spreads = t->shards.ranks > 1;
    b->states = take_flow(t);
    b->fed_states = take_flow(t);
    if (t->training) b->state_gradients = take_flow(t);
    for (int64_t index = 0, offset = 0; index < pm_model_blocks(t->model); index++) {
        const pm_state_spec state = pm_block_state(t->model, pm_model_kind_at(t->model, index));
        pm_block *block = &stage_at(t, index)->block;
        block->state_offset = offset;
        if (spreads && state.keeps_decay)
            block->decays = take(t, state.recurrence_floats * FLOAT_BYTES);
        offset += state.floats;
    }
    if (!spreads) return;
    const int64_t bytes = pm_model_state(t->model).recurrence_floats * FLOAT_BYTES;
    b->summaries[0] = take(t, 2 * bytes);
    b->summaries[1] = take(t, 2 * bytes);
    b->zeros = take(t, bytes);
}

static pm_array_specs arrays_of(const table *t, int kind) {
    const pm_block_kind *block = t->model->kinds[kind];
    pm_array_specs arrays = block->arrays(t->model, t->device, t->tokens);
    if (t->recompute != PM_RECOMPUTE_LAYER || arrays.mini_tokens >= t->tokens)
        arrays.mini_tokens = 0;
    return arrays.mini_tokens ? block->arrays(t->model, t->device, arrays.mini_tokens) : arrays;
}

static pm_buffers lay_out(const pm_device *device, const pm_engine_options *options,
                          pm_memory_plan *plan, void *memory, pm_stage *stages) {
    const pm_model *model = &options->model;
    table t = {.device = device,
               .model = model,
               .training = options->training,
               .tokens = plan->micro_tokens,
               .head_tokens = options->head_tokens,
               .moment_bytes = pm_moment_bytes(options),
               .recompute = plan->recompute,
               .shards = pm_shards_of(model, options->ranks),
               .carver.memory = memory,
               .stages = stages};
    for (int kind = 0; kind < model->kind_count; kind++) {
        t.arrays[kind] = arrays_of(&t, kind);
        t.fp8[kind] = fp8_weights_of(options, kind);
    }
    const pm_limits limits = pm_limits_of(model, t.tokens);
    pm_buffers b = {0};

    take_parameters(&t, &b);
    plan->parameter_bytes = t.carver.used_bytes;

    take_optimizer(&t, &b);
    plan->optimizer_bytes = t.carver.used_bytes - plan->parameter_bytes;

    const int64_t activations_start = t.carver.used_bytes;
    take_norms(&t, &b);
    take_adapters(&t);
    if (options->fp8 && t.training) take_fp8_outside(&t);
    take_arrays(&t, KEPT);
    take_arrays(&t, SHARED);
    take_temporaries(&t, &b);
    take_states(&t, &b);
    plan->activation_bytes = t.carver.used_bytes - activations_start;

    b.totals = take(&t, sizeof *b.totals);
    b.scratch = take(&t, (int64_t)device->kernels->scratch_bytes(device, &limits));
    plan->scratch_bytes = t.carver.used_bytes - activations_start - plan->activation_bytes;
    plan->device_bytes = t.carver.used_bytes + plan->context_bytes;
    return b;
}

void pm_count_buffers(const pm_device *device, const pm_engine_options *options,
                      pm_memory_plan *plan) {
    lay_out(device, options, plan, NULL, NULL);
}

pm_buffers pm_place_buffers(const pm_device *device, const pm_engine_options *options,
                            const pm_memory_plan *plan, void *memory, pm_stage *stages) {
    pm_memory_plan counted = *plan;
    return lay_out(device, options, &counted, memory, stages);
}
