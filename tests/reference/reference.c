#include "tests/reference/reference.h"

#include <stdlib.h>
#include <string.h>

#include "tests/reference/layers.h"

static const reference_block *block_at(const pm_model *model, int64_t index) {
    static const reference_block *const all[] = {&reference_mamba1, &reference_mamba2,
                                                 &reference_mlp, &reference_attention, NULL};
    for (const reference_block *const *block = all; *block; block++)
        if ((*block)->kind == model->kinds[pm_model_kind_at(model, index)]) return *block;
    abort();
}

// sum = input + branch block(norm(input))
typedef struct {
    const reference_block *block;
    void *kept;
    matrix gain, input, normed, output, sum;
} stage;

static stage run_stage(context *c, int64_t index, matrix input) {
    stage s = {.block = block_at(c->model, index),
               .gain = find_tensor(c, PM_BLOCK_NORM, index, NULL),
               .input = input,
               .sum = zeros(c, c->length, input.columns)};
    s.normed = norm(c, input, s.gain);
    s.kept = s.block->run(c, index, s.normed, &s.output);
    for (int64_t i = 0; i < c->length * input.columns; i++)
        s.sum.value[i] = input.value[i] + c->model->factors.branch * s.output.value[i];
    return s;
}

static void stage_back(const context *c, const stage *s) {
    for (int64_t i = 0; i < c->length * s->input.columns; i++) {
        s->input.gradient[i] += s->sum.gradient[i];
        s->output.gradient[i] = c->model->factors.branch * s->sum.gradient[i];
    }
    s->block->back(c, s->kept);
    norm_back(c, s->input, s->gain, s->normed);
}

static double cross_entropy(matrix logits, int64_t t, int32_t target, int64_t *hits) {
    if (target < 0) return 0;
    double largest = -INFINITY, sum = 0;
    for (int64_t v = 0; v < logits.columns; v++) largest = fmax(largest, AT(logits, t, v));
    for (int64_t v = 0; v < logits.columns; v++) sum += exp(AT(logits, t, v) - largest);
    for (int64_t v = 0; v < logits.columns; v++)
        GRADIENT(logits, t, v) = exp(AT(logits, t, v) - largest) / sum - (v == target);
    if (hits) *hits += AT(logits, t, target) == largest;
    return largest + log(sum) - AT(logits, t, target);
}

double reference_loss(const pm_model *model, const double *weights, const pm_document *document,
                      reference_outputs outputs) {
    context c = {.model = model, .length = document->length};
    const int64_t flat_count = pm_model_flat_count(model), width = model->width;
    const int64_t blocks = pm_model_blocks(model);
    const matrix flat = zeros(&c, 1, flat_count);
    c.weights = memcpy(flat.value, weights, (size_t)flat_count * sizeof(double));
    c.gradients = outputs.gradients && !model->lora.rank ? outputs.gradients : flat.gradient;
    apply_adapters(&c);
    const matrix table = find_tensor(&c, PM_EMBEDDING, -1, NULL);
    const matrix head = model->untied_head ? find_tensor(&c, PM_HEAD, blocks, NULL) : table;
    const matrix gain = find_tensor(&c, PM_LAST_NORM, blocks, NULL);
    stage *stages = keep(&c, (size_t)blocks * sizeof *stages);

    const matrix embedded = zeros(&c, c.length, width);
    for (int64_t t = 0; t < c.length; t++)
        for (int64_t i = 0; i < width; i++)
            AT(embedded, t, i) = model->factors.embedding * AT(table, document->ids[t], i);
    matrix hidden = embedded;
    for (int64_t index = 0; index < blocks; index++) {
        stages[index] = run_stage(&c, index, hidden);
        hidden = stages[index].sum;
    }
    const matrix normed = norm(&c, hidden, gain),
                 logits = linear(&c, normed, head, model->vocabulary);
    const int64_t logit_count = c.length * model->vocabulary;
    for (int64_t i = 0; i < logit_count; i++) logits.value[i] /= model->factors.logit_divisor;
    double total = 0;
    for (int64_t t = 0; t < c.length; t++) {
        const double loss = cross_entropy(logits, t, document->targets[t], outputs.hits);
        if (outputs.losses) outputs.losses[t] = loss;
        total += loss;
    }
    if (outputs.last_logits)
        memcpy(outputs.last_logits, &AT(logits, c.length - 1, 0),
               (size_t)model->vocabulary * sizeof(double));

    if (outputs.gradients) {
        for (int64_t i = 0; i < logit_count; i++)
            logits.gradient[i] /= model->factors.logit_divisor;
        linear_back(&c, normed, head, logits);
        norm_back(&c, hidden, gain, normed);
        for (int64_t index = blocks; index-- > 0;) stage_back(&c, &stages[index]);
        for (int64_t t = 0; t < c.length; t++)
            for (int64_t i = 0; i < width; i++)
                GRADIENT(table, document->ids[t], i) +=
                    model->factors.embedding * GRADIENT(embedded, t, i);
        adapters_back(&c, outputs.gradients);
    }
    release_all(&c);
    return total;
}
