#include "tests/reference/layers.h"

// A LoRA pair, or added rows as `b`, with the tensor that they adapt.
typedef struct {
    pm_tensor base, a, b;
    double scale;
} adapted;

static bool adapted_at(const pm_model *model, int64_t index, adapted *found) {
    found->b = pm_model_tensor(model, index);
    if (found->b.part != PM_LORA_B && found->b.part != PM_ADDED_ROWS) return false;
    found->a = pm_model_tensor(model, index - 1);
    found->base = found->b.part == PM_LORA_B ? pm_model_tensor(model, index - 2) : found->a;
    found->scale = model->lora.alpha / (double)model->lora.rank;
    return true;
}

void apply_adapters(const context *c) {
    adapted w;
    for (int64_t index = 0; index < pm_model_tensor_count(c->model); index++) {
        if (!adapted_at(c->model, index, &w)) continue;
        double *base = c->weights + w.base.offset;
        const double *a = c->weights + w.a.offset, *b = c->weights + w.b.offset;
        const int64_t inputs = w.base.spec.shape[1], rank = c->model->lora.rank;
        if (w.b.part == PM_ADDED_ROWS)
            for (int64_t i = 0; i < w.b.count; i++) base[w.base.count - w.b.count + i] = b[i];
        else
            for (int64_t i = 0; i < w.base.count; i++)
                for (int64_t r = 0; r < rank; r++)
                    base[i] += w.scale * b[i / inputs * rank + r] * a[r * inputs + i % inputs];
    }
}

void adapters_back(const context *c, double *gradients) {
    adapted w;
    for (int64_t index = 0; index < pm_model_tensor_count(c->model); index++) {
        if (!adapted_at(c->model, index, &w)) continue;
        const double *d_base = c->gradients + w.base.offset;
        const int64_t inputs = w.base.spec.shape[1], rank = c->model->lora.rank;
        if (w.b.part == PM_ADDED_ROWS)
            for (int64_t i = 0; i < w.b.count; i++)
                gradients[w.b.offset + i] += d_base[w.base.count - w.b.count + i];
        else
            for (int64_t i = 0; i < w.base.count; i++)
                for (int64_t r = 0; r < rank; r++) {
                    const int64_t a = w.a.offset + r * inputs + i % inputs;
                    const int64_t b = w.b.offset + i / inputs * rank + r;
                    gradients[a] += w.scale * d_base[i] * c->weights[b];
                    gradients[b] += w.scale * d_base[i] * c->weights[a];
                }
    }
}
