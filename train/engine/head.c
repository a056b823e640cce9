// From the last norm's output to the loss. Logits exist for one chunk of tokens at a time, and
// become their own gradient. For scores alone they are fp32.
#include "common/memory.h"
#include "train/engine/engine_private.h"
#include "train/model/linear.h"

static pm_linear head_of(const pm_engine *engine, const pm_pass *pass, int64_t first,
                         int64_t tokens) {
    const pm_rows normed = engine->stages[pm_model_blocks(&engine->model)].block.normed;
    pm_linear head = pm_linear_of_part(pass, &engine->head,
                                       pm_rows_at(engine->device, normed, first, 0), first, tokens);
    head.scale = 1 / engine->model.factors.logit_divisor;
    return head;
}

static pm_rows logits_of(const pm_engine *engine) {
    return (pm_rows){engine->buffers.logits, pm_logits_pitch(&engine->model)};
}

static pm_rows d_normed_from(const pm_engine *engine, int64_t token) {
    const pm_rows stream = pm_stream_of(engine, pm_model_blocks(&engine->model));
    return pm_rows_at(engine->device, stream, token, 0);
}

static void score_chunk(pm_engine *engine, const pm_pass *pass, int64_t first, int64_t tokens,
                        bool accumulate) {
    const pm_loss loss = {.first = first,
                          .tokens = tokens,
                          .vocabulary = engine->model.vocabulary,
                          .logits = logits_of(engine),
                          .gradient = pass->purpose == PM_FOR_GRADIENTS,
                          .gradient_scale = engine->gradient_scale,
                          .losses = engine->buffers.losses + first,
                          .hits = engine->buffers.hits + first};
    pm_linear head = head_of(engine, pass, first, tokens);
    head.accumulate = accumulate;
    (loss.gradient ? pm_linear_forward : pm_linear_forward_fp32)(&head, loss.logits);
    engine->kernels->loss(engine->device, &loss);
    if (!loss.gradient) return;
    pm_deferred deferred = {0};
    pm_linear_input_gradient(&head, loss.logits, d_normed_from(engine, first));
    pm_linear_weight_gradient(&head, loss.logits, &deferred);
    pm_run_deferred(engine->device, &deferred);
}

// What score_chunk would leave for tokens that have no target, such as a long prompt.
static void skip_chunk(pm_engine *engine, const pm_pass *pass, int64_t first, int64_t tokens) {
    const pm_buffers *b = &engine->buffers;
    engine->kernels->zero(engine->device, b->losses + first, (size_t)tokens * sizeof(float));
    engine->kernels->zero(engine->device, b->hits + first, (size_t)tokens * sizeof(float));
    if (pass->purpose != PM_FOR_GRADIENTS) return;
    const pm_rows d_normed = d_normed_from(engine, first);
    engine->kernels->zero(engine->device, d_normed.data,
                          (size_t)(tokens * d_normed.pitch) * engine->device->activation_bytes);
}

static bool has_target(const int32_t *targets, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (targets[i] != PM_NO_TARGET) return true;
    return false;
}

void pm_head(pm_engine *engine, const pm_pass *pass) {
    const pm_buffers *b = &engine->buffers;
    const int64_t all = pass->batch.tokens;
    const int64_t fp32_tokens = b->logits_floats / pm_logits_pitch(&engine->model);
    const int64_t most =
        pass->purpose == PM_FOR_GRADIENTS ? b->head_tokens : PM_MIN(b->head_tokens, fp32_tokens);
    const int64_t even = pm_ceil_div(all, pm_ceil_div(all, most));
    const int64_t chunk = PM_MIN(pm_round_up(even, 128), most);
    bool written = pass->accumulate;

    engine->kernels->phase(engine->device, "head");
    for (int64_t first = 0; first < all; first += chunk) {
        const int64_t tokens = PM_MIN(chunk, all - first);
        if (has_target(pass->batch.targets + first, tokens)) {
            score_chunk(engine, pass, first, tokens, written);
            written = true;
        } else {
            skip_chunk(engine, pass, first, tokens);
        }
    }
    if (pass->purpose == PM_FOR_GRADIENTS && !written) pm_zero_gradient(engine, &engine->head);
    engine->kernels->sum(engine->device, b->losses, all, false, &b->totals->loss);
    engine->kernels->sum(engine->device, b->hits, all, false, &b->totals->hits);
    engine->kernels->phase(engine->device, NULL);
}

void pm_last_logits(pm_engine *engine, const pm_pass *pass) {
    const pm_linear head = head_of(engine, pass, pass->batch.tokens - 1, 1);
    pm_linear_forward_fp32(&head, logits_of(engine));
}
