// Gives every stage its weights, and keeps current what is derived from them: the fp32 copies of
// the small ones, the FP8 copies of the large ones, and the added tokens' rows in a frozen table.
#include <stdlib.h>

#include "common/memory.h"
#include "train/engine/engine_private.h"
#include "train/model/linear.h"

pm_stored_weights pm_weights_from(const pm_engine *engine, int64_t offset) {
    const int64_t *counts = engine->totals.zone_counts;
    pm_zone zone = PM_TRAINED;
    for (; zone + 1 < PM_ZONES && offset >= counts[zone]; zone++) offset -= counts[zone];
    return (pm_stored_weights){pm_halves_at(engine->device, engine->buffers.weights[zone], offset),
                               counts[zone] - offset};
}

static pm_weight *weight_of(pm_engine *engine, const pm_tensor *tensor) {
    if (tensor->role == PM_EMBEDDING) return &engine->embedding;
    if (tensor->role == PM_HEAD) return &engine->head;
    pm_stage *stage = &engine->stages[tensor->block];
    if (tensor->role != PM_IN_BLOCK) return &stage->norm;
    if (tensor->part == PM_LORA_A) return &stage->adapters[tensor->slot].a;
    if (tensor->part == PM_LORA_B) return &stage->adapters[tensor->slot].b;
    return &stage->block.weights[tensor->slot];
}

static void bind(pm_engine *engine, const pm_tensor *tensor) {
    const pm_halves values = pm_weights_from(engine, tensor->offset).values;
    float *gradients = tensor->zone == PM_TRAINED ? engine->buffers.gradients : NULL;
    pm_weight *weight = weight_of(engine, tensor);
    if (tensor->part != PM_ADDED_ROWS) *weight = pm_weight_of(&tensor->spec, values.rounded);
    weight->gradient = gradients ? gradients + tensor->offset : NULL;
    weight->frozen_rows = weight->outputs - tensor->spec.shape[0];

    if (tensor->role == PM_EMBEDDING && tensor->part == PM_BASE) engine->embedding_table = values;
    if (tensor->part == PM_ADDED_ROWS)
        engine->added_rows[tensor->role == PM_HEAD] =
            (pm_row_copy){pm_rows_at(engine->device, weight->operand, weight->frozen_rows, 0).data,
                          values.rounded, (size_t)tensor->count * engine->device->activation_bytes};
    if (tensor->role == PM_IN_BLOCK && tensor->part == PM_BASE) {
        const pm_fp8_operands *fp8 = &engine->stages[tensor->block].fp8[tensor->slot];
        weight->fp8 = fp8->weight.data ? fp8 : NULL;
    }
    if (tensor->part == PM_LORA_B) {
        pm_stage *stage = &engine->stages[tensor->block];
        stage->adapters[tensor->slot].scale =
            engine->model.lora.alpha / (float)engine->model.lora.rank;
        stage->block.weights[tensor->slot].adapter = &stage->adapters[tensor->slot];
    }
}

static int like_with_like(const void *left, const void *right, void *model) {
    const pm_tensor *a = left, *b = right;
    const int64_t keys[2][3] = {{pm_model_kind_at(model, a->block), a->slot, a->offset},
                                {pm_model_kind_at(model, b->block), b->slot, b->offset}};
    for (int i = 0; i < 3; i++)
        if (keys[0][i] != keys[1][i]) return keys[0][i] < keys[1][i] ? -1 : 1;
    return 0;
}

// One join takes a tensor from all the blocks that have it at even distances, since a launch for
// each would cost a small step several percent.
static void bind_small(pm_engine *engine, pm_tensor *small, size_t count) {
    qsort_r(small, count, sizeof *small, like_with_like, &engine->model);
    const pm_buffers *b = &engine->buffers;
    pm_join *join = NULL;
    int64_t used = 0;
    for (const pm_tensor *tensor = small; tensor < small + count; tensor++) {
        const int64_t room = pm_round_up(tensor->count, PM_PARAMETER_BLOCK);
        const int64_t stride = join ? tensor->offset - tensor[-1].offset : 0;
        if (join && join->count == room && stride > 0 &&
            (join->runs == 1 || join->stride == stride)) {
            join->runs++;
            join->stride = stride;
        } else {
            join = &engine->joins[engine->join_count++];
            *join = (pm_join){b->fp32_copies + used, pm_weights_from(engine, tensor->offset).values,
                              room, 1, 0};
        }
        pm_weight *weight = weight_of(engine, tensor);
        weight->fp32 = b->fp32_copies + used;
        if (b->unwanted_gradients) weight->gradient = b->unwanted_gradients + used;
        used += room;
    }
}

bool pm_bind_weights(pm_engine *engine, pm_error *err) {
    const int64_t count = pm_model_tensor_count(&engine->model);
    engine->joins = pm_allocate((size_t)count, sizeof *engine->joins, err);
    pm_tensor *small = engine->joins ? pm_allocate((size_t)count, sizeof *small, err) : NULL;
    if (!small) return false;
    size_t small_count = 0;
    for (int64_t index = 0, trained_end = 0; index < count; index++) {
        const pm_tensor tensor = pm_model_tensor(&engine->model, index);
        bind(engine, &tensor);
        if (tensor.role == PM_BLOCK_NORM || tensor.role == PM_LAST_NORM)
            engine->stages[tensor.block].first_gradient = trained_end;
        if (tensor.zone == PM_TRAINED)
            trained_end = pm_round_up(tensor.offset + tensor.count, PM_PARAMETER_BLOCK);
        if (!pm_is_matrix(&tensor.spec)) small[small_count++] = tensor;
    }
    if (!engine->model.untied_head) engine->head = engine->embedding;
    bind_small(engine, small, small_count);
    free(small);
    return true;
}

static void quantize_weights(pm_engine *engine) {
    for (const pm_stage *stage = engine->stages; stage->kind; stage++)
        for (int slot = 0; slot < PM_BLOCK_TENSORS; slot++) {
            const pm_weight *w = &stage->block.weights[slot];
            if (!w->fp8 || (!w->gradient && engine->copies == PM_TRAINED_COPIES_STALE)) continue;
            const pm_quantize_weight op = {w->outputs,
                                           w->inputs,
                                           w->operand,
                                           w->fp8->weight,
                                           w->fp8->transposed_weight,
                                           w->fp8->weight_scale};
            engine->kernels->quantize_weight(engine->device, &op);
        }
}

void pm_refresh_copies(pm_engine *engine) {
    if (engine->copies == PM_COPIES_CURRENT) return;
    quantize_weights(engine);
    for (size_t i = 0; i < engine->join_count; i++)
        engine->kernels->join(engine->device, &engine->joins[i]);
    for (size_t i = 0; i < PM_COUNT(engine->added_rows); i++) {
        const pm_row_copy *rows = &engine->added_rows[i];
        if (rows->bytes) engine->kernels->copy(engine->device, rows->to, rows->from, rows->bytes);
    }
    engine->copies = PM_COPIES_CURRENT;
}
