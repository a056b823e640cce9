// Gives every stage its weights, and keeps the fp32 copies of the small ones current.
#include <stdlib.h>

#include "common/memory.h"
#include "train/engine/engine_private.h"

static pm_weight *weight_of(pm_engine *engine, const pm_tensor *tensor) {
    if (tensor->role == PM_EMBEDDING || tensor->role == PM_HEAD) return &engine->head;
    pm_stage *stage = &engine->stages[tensor->block];
    return tensor->role == PM_IN_BLOCK ? &stage->block.weights[tensor->slot] : &stage->norm;
}

// The embedding is also the head, until an untied one follows.
static void bind(pm_engine *engine, const pm_tensor *tensor) {
    const pm_buffers *b = &engine->buffers;
    const pm_halves values = pm_halves_at(engine->device, b->weights, tensor->offset);
    const int64_t inputs = tensor->count / tensor->spec.shape[0];
    pm_weight *weight = weight_of(engine, tensor);
    *weight = (pm_weight){.operand = {values.rounded, inputs},
                          .outputs = tensor->spec.shape[0],
                          .inputs = inputs,
                          .names = tensor->spec.products,
                          .gradient = b->gradients ? b->gradients + tensor->offset : NULL};
    if (tensor->role == PM_EMBEDDING) {
        engine->embedding = values;
        engine->embedding_gradient = weight->gradient;
    }
    if (weight != &engine->head && tensor->role != PM_IN_BLOCK)
        engine->stages[tensor->block].first_gradient = tensor->offset;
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
static void plan_joins(pm_engine *engine, pm_tensor *small, size_t count) {
    qsort_r(small, count, sizeof *small, like_with_like, &engine->model);
    float *copy = engine->buffers.fp32_copies;
    pm_join *join = NULL;
    for (const pm_tensor *tensor = small; tensor < small + count; tensor++) {
        const int64_t room = pm_round_up(tensor->count, PM_PARAMETER_BLOCK);
        const int64_t stride = join ? tensor->offset - tensor[-1].offset : 0;
        if (join && join->count == room && stride > 0 &&
            (join->runs == 1 || join->stride == stride)) {
            join->runs++;
            join->stride = stride;
        } else {
            join = &engine->joins[engine->join_count++];
            *join = (pm_join){copy,
                              pm_halves_at(engine->device, engine->buffers.weights, tensor->offset),
                              room, 1, 0};
        }
        weight_of(engine, tensor)->fp32 = copy;
        copy += room;
    }
}

bool pm_bind_weights(pm_engine *engine, pm_error *err) {
    const int64_t count = pm_model_tensor_count(&engine->model);
    engine->joins = pm_allocate((size_t)count, sizeof *engine->joins, err);
    pm_tensor *small = engine->joins ? pm_allocate((size_t)count, sizeof *small, err) : NULL;
    if (!small) return false;
    size_t small_count = 0;
    for (int64_t index = 0; index < count; index++) {
        const pm_tensor tensor = pm_model_tensor(&engine->model, index);
        bind(engine, &tensor);
        if (!pm_is_matrix(&tensor.spec)) small[small_count++] = tensor;
    }
    plan_joins(engine, small, small_count);
    free(small);
    return true;
}

void pm_refresh_fp32_copies(pm_engine *engine) {
    for (size_t i = 0; !engine->copies_are_current && i < engine->join_count; i++)
        engine->kernels->join(engine->device, &engine->joins[i]);
    engine->copies_are_current = true;
}
