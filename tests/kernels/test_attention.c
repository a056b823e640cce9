#include <math.h>
#include <stdlib.h>

#include "tests/kernels/rig.h"

typedef struct {
    const char *name;
    batch_shape batch;
    pm_attention_shape shape;
    double scale; // default 0.5, under which a few keys stand out
    int64_t past; // forward only
} attention_case;

static const attention_case cases[] = {
    {"one token", {{1}}, .shape = {1, 1, 64}},
    {"short segments, grouped", {{3, 1, 18}}, .shape = {4, 2, 64}},
    {"short segments, large heads", {{2, 35}}, .shape = {2, 1, 128}},
    {"two spans", {{2, 131}}, .shape = {1, 1, 64}},
    {"two spans, large heads", {{130}}, .shape = {1, 1, 128}},
    {"scores beyond exp's range", {{40}}, .shape = {1, 1, 64}, .scale = 16},
    {"every edge", {EVERY_EDGE}, .shape = {3, 1, 64}},
    {"every edge, large heads", {EVERY_EDGE}, .shape = {4, 2, 128}},
    {"a long segment", {{5, 1100}}, .shape = {2, 1, 128}, .scale = 1. / 128},
    {"one token after a cache", {{1}}, .shape = {2, 1, 128}, .past = 64},
    {"several after a cache", {{37}}, .shape = {2, 2, 64}, .past = 45},
    {"several spans after a cache", {{300}}, .shape = {6, 2, 128}, .past = 333},
};

typedef struct {
    tensor *q, *k, *v, *out, *log_sums, *d_out, *d_q, *d_k, *d_v;
} attention_tensors;

static double scale_of(const attention_case *c) {
    return c->scale > 0 ? c->scale : 0.5;
}

static double dot(const tensor *a, int64_t a_row, int64_t a_first, const tensor *b, int64_t b_row,
                  int64_t b_first, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += value_at(a, a_row, a_first + i) * value_at(b, b_row, b_first + i);
    return sum;
}

// One query in one head, which sees the keys from `start` on.
static void attend(const attention_case *c, const attention_tensors *s, int64_t start,
                   int64_t token, int64_t head, double *weights) {
    const int64_t size = c->shape.head_size, own = head * size, last = c->past + token;
    const int64_t shared = head / (c->shape.heads / c->shape.key_heads) * size;
    double sum = 0, mean = 0;
    for (int64_t key = start; key <= last; key++)
        sum += weights[key] = exp(scale_of(c) * dot(s->q, token, own, s->k, key, shared, size));
    want_exactly(s->log_sums, token, head, log(sum));
    for (int64_t key = start; key <= last; key++)
        mean += weights[key] / sum * dot(s->d_out, token, own, s->v, key, shared, size);
    for (int64_t key = start; key <= last; key++) {
        const double weight = weights[key] / sum;
        const double slope =
            scale_of(c) * weight * (dot(s->d_out, token, own, s->v, key, shared, size) - mean);
        for (int64_t i = 0; i < size; i++) {
            want_more(s->out, token, own + i, weight * value_at(s->v, key, shared + i));
            want_more(s->d_q, token, own + i, slope * value_at(s->k, key, shared + i));
            want_more(s->d_k, key, shared + i, slope * value_at(s->q, token, own + i));
            want_more(s->d_v, key, shared + i, weight * value_at(s->d_out, token, own + i));
        }
    }
}

static void reference(rig *r, void *tensors) {
    const attention_case *c = r->row;
    double *weights = rig_allocate((size_t)(c->past + r->tokens), sizeof *weights);
    for (int64_t segment = 0; segment < r->segments; segment++)
        for (int64_t token = r->offsets[segment]; token < r->offsets[segment + 1]; token++)
            for (int64_t head = 0; head < c->shape.heads; head++)
                attend(c, tensors, r->offsets[segment], token, head, weights);
    free(weights);
}

static void calls(rig *r, void *tensors) {
    const attention_case *c = r->row;
    const attention_tensors *s = tensors;
    const pm_attention op = {c->shape,      (float)scale_of(c), rows_of(s->q),        rows_of(s->k),
                             rows_of(s->v), rows_of(s->out),    data_of(s->log_sums), c->past};
    r->kernels->attention_forward(r->device, &op);
    if (!s->d_out) return;
    rig_spoil_scratch(r);
    r->kernels->attention_backward(r->device, &op,
                                   &(pm_attention_gradients){rows_of(s->d_out), rows_of(s->d_q),
                                                             rows_of(s->d_k), rows_of(s->d_v)});
}

// A score's gradient is the difference of two terms, which cancel where one key has all the weight.
static tensor *score_gradient(rig *r, const char *name, int64_t columns) {
    const attention_case *c = r->row;
    return rig_tensor(r, (tensor){name, OUTPUT, ACTIVATIONS, PER_TOKEN, columns, .gap = 24,
                                  .noise = scale_of(c) * (c->scale > 1 ? 10 : 0.5)});
}

static void attention(rig *r) {
    const attention_case *c = r->row;
    const int64_t columns = c->shape.heads * c->shape.head_size;
    const int64_t key_columns = c->shape.key_heads * c->shape.head_size;
    r->limits.attention_heads = c->shape.heads;
    rig_batch(r, &c->batch, PM_WIDTH_UNIT, 64);
    rig_skip_if_large(r->tokens * columns * 8); // each token meets many others
    const int64_t keys = c->past ? c->past + r->tokens : PER_TOKEN;
    attention_tensors s = {0};
    s.q = rig_rows(r, "q", INPUT, columns, 8);
    s.k = rig_tensor(r, (tensor){"k", INPUT, ACTIVATIONS, keys, key_columns, .gap = 16});
    s.v = rig_tensor(r, (tensor){"v", INPUT, ACTIVATIONS, keys, key_columns, .gap = 0});
    s.out = rig_rows(r, "out", OUTPUT, columns, 32);
    if (c->past == 0) {
        s.log_sums = rig_tensor(
            r, (tensor){"log sums", OUTPUT, FLOATS, PER_TOKEN, c->shape.heads, .noise = 1});
        s.d_out = rig_rows(r, "d out", INPUT, columns, 0);
        s.d_q = score_gradient(r, "d q", columns);
        s.d_k = score_gradient(r, "d k", key_columns);
        s.d_v = rig_rows(r, "d v", OUTPUT, key_columns, 8);
    }
    rig_check(r, reference, calls, &s);
    if (r->segments > 1) rig_check_neighbours(r, calls, &s);
}

int main(void) {
    const case_table tables[] = {CASES(attention, cases)};
    return rig_main(tables, PM_COUNT(tables));
}
