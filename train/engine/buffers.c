#include "train/engine/buffers.h"

#include "common/memory.h"
#include "train/engine/shards.h"
#include "train/model/state.h"

enum { ALIGNMENT = 256, FLOAT_BYTES = sizeof(float), MOST_HEAD_TOKENS = 16384, MIB = 1 << 20 };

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
    char *memory;     // NULL while only counting
    pm_stage *stages; // likewise
    int64_t used_bytes;
} table;

static void *take(table *t, int64_t bytes) {
    char *start = t->memory ? t->memory + t->used_bytes : NULL;
    t->used_bytes += pm_round_up(bytes, ALIGNMENT);
    return start;
}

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
    pm_stage stage = {0};
    for (int64_t index = 0; index <= blocks; index++) {
        if (t->training || index == 0) {
            stage.block.normed = (pm_rows){take(t, bytes), width};
            stage.inverse_rms = take(t, t->tokens * FLOAT_BYTES);
        }
        stage.kind = index < blocks ? t->model->kinds[pm_model_kind_at(t->model, index)] : NULL;
        stage.block.mini_tokens =
            stage.kind ? t->arrays[pm_model_kind_at(t->model, index)].mini_tokens : 0;
        stage.block.is_last = index == blocks - 1;
        // The last block's values are still in place when backward starts.
        stage.block.redo = stage.block.is_last ? PM_RECOMPUTE_NONE : t->recompute;
        if (t->stages) t->stages[index] = stage;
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
            if (t->stages) t->stages[index].adapters[slot] = adapter;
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
    const int64_t start = t->used_bytes;
    int64_t end = start;
    for (int64_t index = 0; index < pm_model_blocks(t->model); index++) {
        const pm_array_spec *arrays = t->arrays[pm_model_kind_at(t->model, index)].each;
        if (where != KEPT) t->used_bytes = start;
        for (int i = 0; i < PM_BLOCK_ARRAYS; i++) {
            if (home_of(t, &arrays[i]) != where) continue;
            void *array = take(t, arrays[i].bytes);
            if (t->stages) t->stages[index].block.arrays[i] = array;
        }
        end = PM_MAX(end, t->used_bytes);
    }
    t->used_bytes = end;
}

// Depends only on what a plan records, since the head's chunks set the order of its sums.
// Recomputation is a sign that memory is short.
static int64_t logits_budget_bytes(const table *t) {
    if (!t->device->is_gpu) return 128L * MIB;
    if (t->recompute == PM_RECOMPUTE_NONE) return 1600L * MIB;
    return t->recompute == PM_RECOMPUTE_INNER ? 800L * MIB : 400L * MIB;
}

static void take_temporaries(table *t, pm_buffers *b) {
    const int64_t start = t->used_bytes;
    take_arrays(t, OVER_LOGITS);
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
        float *decays =
            spreads && state.keeps_decay ? take(t, state.recurrence_floats * FLOAT_BYTES) : NULL;
        if (t->stages) {
            t->stages[index].block.state_offset = offset;
            t->stages[index].block.decays = decays;
        }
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
               .memory = memory,
               .stages = stages};
    for (int kind = 0; kind < model->kind_count; kind++) t.arrays[kind] = arrays_of(&t, kind);
    const pm_limits limits = pm_limits_of(model, t.tokens);
    pm_buffers b = {0};

    take_parameters(&t, &b);
    plan->parameter_bytes = t.used_bytes;

    take_optimizer(&t, &b);
    plan->optimizer_bytes = t.used_bytes - plan->parameter_bytes;

    const int64_t activations_start = t.used_bytes;
    take_norms(&t, &b);
    take_adapters(&t);
    take_arrays(&t, KEPT);
    take_arrays(&t, SHARED);
    take_temporaries(&t, &b);
    take_states(&t, &b);
    plan->activation_bytes = t.used_bytes - activations_start;

    b.totals = take(&t, sizeof *b.totals);
    b.scratch = take(&t, (int64_t)device->kernels->scratch_bytes(device, &limits));
    plan->scratch_bytes = t.used_bytes - activations_start - plan->activation_bytes;
    plan->device_bytes = t.used_bytes + plan->context_bytes;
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
