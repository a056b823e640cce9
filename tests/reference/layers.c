#include "tests/reference/layers.h"

#include <stdlib.h>
#include <string.h>

enum { TAPS = 4 };

void *keep(context *c, size_t bytes) {
    void *memory = calloc(bytes, 1);
    c->owned = (void **)realloc((void *)c->owned, (c->owned_count + 1) * sizeof *c->owned);
    if (!memory || !c->owned) abort();
    return c->owned[c->owned_count++] = memory;
}

void release_all(context *c) {
    for (size_t i = 0; i < c->owned_count; i++) free(c->owned[i]);
    free((void *)c->owned);
}

matrix zeros(context *c, int64_t rows, int64_t columns) {
    double *memory = keep(c, (size_t)(2 * rows * columns) * sizeof(double));
    return (matrix){memory, memory + rows * columns, columns};
}

matrix columns_from(matrix whole, int64_t first) {
    return (matrix){whole.value + first, whole.gradient + first, whole.columns};
}

matrix find_tensor(const context *c, pm_tensor_role role, int64_t block, const char *name) {
    for (int64_t index = 0; index < pm_model_tensor_count(c->model); index++) {
        const pm_tensor found = pm_model_tensor(c->model, index);
        if (found.part == PM_BASE && found.role == role && found.block == block &&
            (!name || strcmp(found.spec.name, name) == 0))
            return (matrix){c->weights + found.offset, c->gradients + found.offset,
                            found.count / found.spec.shape[0]};
    }
    abort();
}

matrix linear(context *c, matrix x, matrix w, int64_t outputs) {
    const matrix y = zeros(c, c->length, outputs);
    for (int64_t t = 0; t < c->length; t++)
        for (int64_t o = 0; o < outputs; o++) {
            double sum = 0;
            for (int64_t i = 0; i < w.columns; i++) sum += AT(w, o, i) * AT(x, t, i);
            AT(y, t, o) = sum;
        }
    return y;
}

void linear_back(const context *c, matrix x, matrix w, matrix y) {
    for (int64_t t = 0; t < c->length; t++)
        for (int64_t o = 0; o < y.columns; o++)
            for (int64_t i = 0; i < w.columns; i++) {
                GRADIENT(x, t, i) += GRADIENT(y, t, o) * AT(w, o, i);
                GRADIENT(w, o, i) += GRADIENT(y, t, o) * AT(x, t, i);
            }
}

static double rms(norm_part p, int64_t t) {
    double squares = 0;
    for (int64_t i = p.first; i < p.first + p.count; i++) squares += AT(p.x, t, i) * AT(p.x, t, i);
    return sqrt(squares / (double)p.count + p.epsilon);
}

static double gain_at(norm_part p, int64_t column) {
    return p.gain.value ? p.gain.value[column] : 1;
}

void part_norm(const context *c, norm_part p) {
    for (int64_t t = 0; t < c->length; t++) {
        const double size = rms(p, t);
        for (int64_t i = p.first; i < p.first + p.count; i++)
            AT(p.y, t, i) = AT(p.x, t, i) / size * gain_at(p, i);
    }
}

void part_norm_back(const context *c, norm_part p) {
    for (int64_t t = 0; t < c->length; t++) {
        const double size = rms(p, t);
        double d_size = 0;
        for (int64_t i = p.first; i < p.first + p.count; i++)
            d_size -= GRADIENT(p.y, t, i) * AT(p.y, t, i) / size;
        for (int64_t i = p.first; i < p.first + p.count; i++) {
            if (p.gain.value) p.gain.gradient[i] += GRADIENT(p.y, t, i) * AT(p.x, t, i) / size;
            GRADIENT(p.x, t, i) += GRADIENT(p.y, t, i) * gain_at(p, i) / size +
                                   d_size * AT(p.x, t, i) / (size * (double)p.count);
        }
    }
}

matrix norm(context *c, matrix x, matrix gain) {
    const matrix y = zeros(c, c->length, x.columns);
    part_norm(c, (norm_part){x, y, gain, 0, x.columns, c->model->norm_epsilon});
    return y;
}

void norm_back(const context *c, matrix x, matrix gain, matrix y) {
    part_norm_back(c, (norm_part){x, y, gain, 0, x.columns, c->model->norm_epsilon});
}

convolution convolve(context *c, int64_t block, matrix x, int64_t channels) {
    const convolution k = {x, find_tensor(c, PM_IN_BLOCK, block, "conv1d.weight"),
                           find_tensor(c, PM_IN_BLOCK, block, "conv1d.bias"),
                           zeros(c, c->length, channels), zeros(c, c->length, channels)};
    for (int64_t t = 0; t < c->length; t++)
        for (int64_t e = 0; e < channels; e++) {
            double sum = k.bias.value[e];
            for (int64_t back = 0; back < TAPS && back <= t; back++)
                sum += AT(k.taps, e, TAPS - 1 - back) * AT(x, t - back, e);
            AT(k.summed, t, e) = sum;
            AT(k.u, t, e) = silu(sum);
        }
    return k;
}

void convolve_back(const context *c, const convolution *k) {
    for (int64_t t = 0; t < c->length; t++)
        for (int64_t e = 0; e < k->u.columns; e++) {
            const double d_sum = GRADIENT(k->u, t, e) * silu_slope(AT(k->summed, t, e));
            k->bias.gradient[e] += d_sum;
            for (int64_t back = 0; back < TAPS && back <= t; back++) {
                GRADIENT(k->taps, e, TAPS - 1 - back) += d_sum * AT(k->x, t - back, e);
                GRADIENT(k->x, t - back, e) += d_sum * AT(k->taps, e, TAPS - 1 - back);
            }
        }
}
