// The model's two passes: the embedding, each block after its norm, and the last norm.
#include "train/engine/engine_private.h"

// Only norms read the residual, and they do not see its scale. So it is kept divided by the
// branches' factor, which then costs the blocks nothing: the embedding and epsilon make up for it.
static float embedding_scale(const pm_model *model) {
    return model->factors.embedding / model->factors.branch;
}

static pm_norm norm_of(const pm_engine *engine, const pm_stage *stage) {
    const float branch = engine->model.factors.branch;
    return (pm_norm){.width = engine->model.width,
                     .epsilon = engine->model.norm_epsilon / (branch * branch),
                     .weight = stage->norm.fp32,
                     .residual = engine->buffers.residual,
                     .normed = stage->block.normed.data,
                     .inverse_rms = stage->inverse_rms};
}

static void norm_forward(pm_engine *engine, const pm_pass *pass, const pm_stage *stage) {
    pm_norm norm = norm_of(engine, stage);
    if (pass->fp8) norm.fp8 = stage->fp8_normed;
    engine->kernels->norm_forward(engine->device, &norm);
}

void pm_forward(pm_engine *engine, const pm_pass *pass) {
    const pm_embedding embedding = {engine->model.width, engine->embedding_table, pass->residual,
                                    embedding_scale(&engine->model)};
    engine->kernels->phase(engine->device, pass->purpose == PM_FOR_STATES ? "states" : "forward");
    pm_refresh_copies(engine);
    engine->kernels->load_batch(engine->device, &pass->batch);
    engine->kernels->embedding_forward(engine->device, &embedding);
    const pm_stage *stage = engine->stages;
    for (; stage->kind; stage++) {
        norm_forward(engine, pass, stage);
        stage->kind->forward(pass, &stage->block);
    }
    if (pass->purpose != PM_FOR_STATES) norm_forward(engine, pass, stage);
    engine->kernels->phase(engine->device, NULL);
}

// Stages take turns at two buffers, since a block's deferred products still read the one before.
pm_rows pm_stream_of(const pm_engine *engine, int64_t stage) {
    return (pm_rows){engine->buffers.streams[stage % 2], engine->model.width};
}

// Replaces the gradient of the norm's output, in the stage's stream, by that of its input.
static void norm_backward(pm_engine *engine, const pm_pass *pass, int64_t index,
                          const pm_deferred *deferred) {
    const pm_stage *stage = &engine->stages[index];
    const pm_norm norm = norm_of(engine, stage);
    void *stream = pm_stream_of(engine, index).data;
    pm_norm_gradients gradients = {
        .normed = stream,
        .residual = pass->residual,
        .fresh_residual = !stage->kind,
        .narrowed = index > 0 ? stream : NULL,
        .weight = stage->norm.gradient,
        .accumulate = pass->accumulate,
        .beside = {"weight_gradients+norm", deferred->each, deferred->count}};
    if (index > 0) gradients.fp8 = stage[-1].fp8_gradient;
    engine->kernels->norm_backward(engine->device, &norm, &gradients);
    if (pass->ends_step) pm_gradients_final(engine, stage->first_gradient);
}

void pm_zero_gradient(pm_engine *engine, const pm_weight *matrix) {
    const size_t count = (size_t)((matrix->outputs - matrix->frozen_rows) * matrix->inputs);
    if (matrix->gradient)
        engine->kernels->zero(engine->device, matrix->gradient, count * sizeof(float));
}

static void embedding_backward(pm_engine *engine, const pm_pass *pass) {
    const pm_weight *table = &engine->embedding;
    if (!table->gradient) return;
    // A tied head has written the table's gradient by now.
    if (engine->model.untied_head && !pass->accumulate) pm_zero_gradient(engine, table);
    const pm_embedding_gradients gradients = {engine->model.width, table->gradient, pass->residual,
                                              table->frozen_rows, embedding_scale(&engine->model)};
    engine->kernels->embedding_backward(engine->device, &gradients);
}

// A block that runs its first product again needs its input in FP8 again.
static void restore_fp8_input(pm_engine *engine, const pm_pass *pass, const pm_stage *stage) {
    if (!pass->fp8 || stage->block.redo != PM_RECOMPUTE_LAYER) return;
    const pm_quantize op = {pass->batch.tokens, engine->model.width, stage->block.normed,
                            stage->fp8_normed};
    engine->kernels->quantize(engine->device, &op);
}

void pm_backward(pm_engine *engine, const pm_pass *pass) {
    engine->kernels->phase(engine->device, "backward");
    for (int64_t index = pm_model_blocks(&engine->model); index >= 0; index--) {
        const pm_stage *stage = &engine->stages[index];
        pm_deferred deferred = {0};
        restore_fp8_input(engine, pass, stage);
        if (stage->kind)
            stage->kind->backward(pass, &stage->block, pm_stream_of(engine, index + 1),
                                  pm_stream_of(engine, index), &deferred);
        norm_backward(engine, pass, index, &deferred);
    }
    embedding_backward(engine, pass);
    engine->kernels->phase(engine->device, NULL);
    engine->has_gradients = true;
}
