#include "tests/reference/layers.h"

typedef struct {
    matrix q_proj, k_proj, v_proj, o_proj, normed, q, k, v, out, output;
    matrix weights; // [heads x length, length]
} block;

// One query in one head, and where that head's columns start.
typedef struct {
    int64_t token, row, own, shared;
} query;

static query query_at(const context *c, int64_t row) {
    const pm_attention_sizes sizes = c->model->attention;
    const int64_t head = row / c->length;
    return (query){row % c->length, row, head * sizes.head_size,
                   head * sizes.key_heads / sizes.heads * sizes.head_size};
}

static void attend(const context *c, const block *k, query at) {
    const pm_attention_sizes sizes = c->model->attention;
    double sum = 0;
    for (int64_t s = 0; s <= at.token; s++) {
        double score = 0;
        for (int64_t i = 0; i < sizes.head_size; i++)
            score += AT(k->q, at.token, at.own + i) * AT(k->k, s, at.shared + i);
        sum += AT(k->weights, at.row, s) = exp(sizes.scale * score);
    }
    for (int64_t s = 0; s <= at.token; s++) {
        const double weight = AT(k->weights, at.row, s) /= sum;
        for (int64_t i = 0; i < sizes.head_size; i++)
            AT(k->out, at.token, at.own + i) += weight * AT(k->v, s, at.shared + i);
    }
}

static void attend_back(const context *c, const block *k, query at) {
    const pm_attention_sizes sizes = c->model->attention;
    double mean = 0;
    for (int64_t s = 0; s <= at.token; s++) {
        for (int64_t i = 0; i < sizes.head_size; i++) {
            const double d = GRADIENT(k->out, at.token, at.own + i);
            GRADIENT(k->weights, at.row, s) += d * AT(k->v, s, at.shared + i);
            GRADIENT(k->v, s, at.shared + i) += d * AT(k->weights, at.row, s);
        }
        mean += AT(k->weights, at.row, s) * GRADIENT(k->weights, at.row, s);
    }
    for (int64_t s = 0; s <= at.token; s++) {
        const double d =
            sizes.scale * AT(k->weights, at.row, s) * (GRADIENT(k->weights, at.row, s) - mean);
        for (int64_t i = 0; i < sizes.head_size; i++) {
            GRADIENT(k->q, at.token, at.own + i) += d * AT(k->k, s, at.shared + i);
            GRADIENT(k->k, s, at.shared + i) += d * AT(k->q, at.token, at.own + i);
        }
    }
}

static void *run(context *c, int64_t index, matrix normed, matrix *output) {
    const pm_attention_sizes sizes = c->model->attention;
    block *k = keep(c, sizeof *k);
    *k = (block){.q_proj = find_tensor(c, PM_IN_BLOCK, index, "q_proj.weight"),
                 .k_proj = find_tensor(c, PM_IN_BLOCK, index, "k_proj.weight"),
                 .v_proj = find_tensor(c, PM_IN_BLOCK, index, "v_proj.weight"),
                 .o_proj = find_tensor(c, PM_IN_BLOCK, index, "o_proj.weight"),
                 .normed = normed};
    k->q = linear(c, normed, k->q_proj, sizes.heads * sizes.head_size);
    k->k = linear(c, normed, k->k_proj, sizes.key_heads * sizes.head_size);
    k->v = linear(c, normed, k->v_proj, sizes.key_heads * sizes.head_size);
    k->out = zeros(c, c->length, k->q.columns);
    k->weights = zeros(c, sizes.heads * c->length, c->length);
    for (int64_t row = 0; row < sizes.heads * c->length; row++) attend(c, k, query_at(c, row));
    *output = k->output = linear(c, k->out, k->o_proj, c->model->width);
    return k;
}

static void back(const context *c, const void *kept) {
    const block *k = kept;
    linear_back(c, k->out, k->o_proj, k->output);
    for (int64_t row = 0; row < c->model->attention.heads * c->length; row++)
        attend_back(c, k, query_at(c, row));
    linear_back(c, k->normed, k->q_proj, k->q);
    linear_back(c, k->normed, k->k_proj, k->k);
    linear_back(c, k->normed, k->v_proj, k->v);
}

const reference_block reference_attention = {&pm_attention_block, run, back};
