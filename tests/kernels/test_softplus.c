#include <math.h>

#include "tests/kernels/rig.h"

typedef struct {
    const char *name;
    batch_shape batch;
    int64_t channels;
    int64_t depth; // of a product that gives delta
    double spread; // of the bias; default 3
    bool neighbours;
} softplus_case;

static const softplus_case cases[] = {
    {"one token", .batch = {{1}}, .channels = 64},
    {"every edge", .batch = {EVERY_EDGE}, .channels = 192},
    {"from -120 to 120", .batch = {{9}}, .channels = 256, .spread = 120},
    {"product, one token", .batch = {{1}}, .channels = 128, .depth = 48},
    {"product, every edge", .batch = {EVERY_EDGE}, .channels = 128, .depth = 64},
    {"product, 1536 channels", .batch = {{33, 100}}, .channels = 1536, .depth = 96},
    {"product, neighbours", .batch = {{1, 2, 3, 4, 65}}, .channels = 256, .depth = 128,
     .neighbours = true},
    {"product, from -120 to 120", .batch = {{70}}, .channels = 128, .depth = 160, .spread = 120},
    {"product, blocks of many stages", .batch = {{1999}}, .channels = 5120, .depth = 48},
    {"product of an odd depth", .batch = {{9, 70}}, .channels = 128, .depth = 4},
    {"product of few channels", .batch = {{9, 70}}, .channels = 64, .depth = 48},
};

typedef struct {
    tensor *bias, *delta, *thin, *factors, *dt;
} softplus_tensors;

static void reference(rig *r, void *tensors) {
    const softplus_case *c = r->row;
    const softplus_tensors *s = tensors;
    for (int64_t token = 0; token < r->tokens; token++)
        for (int64_t channel = 0; channel < c->channels; channel++) {
            double biased = value_at(s->bias, channel, 0) + value_at(s->delta, token, channel);
            for (int64_t k = 0; k < c->depth; k++)
                biased += value_at(s->thin, token, k) * value_at(s->factors, channel, k);
            want_exactly(s->dt, token, channel, log1p(exp(biased)));
        }
}

static void calls(rig *r, void *tensors) {
    const softplus_case *c = r->row;
    const softplus_tensors *s = tensors;
    const pm_matmul product = {"product",      r->tokens,          c->channels,
                               c->depth,       rows_of(s->thin),   rows_of(s->factors),
                               rows_of(s->dt), .transpose_b = true};
    const pm_softplus op = {c->channels, data_of(s->bias), rows_of(c->depth ? s->dt : s->delta),
                            rows_of(s->dt), c->depth ? &product : NULL};
    r->kernels->softplus(r->device, &op);
}

static void check(rig *r, double bias_centre) {
    const softplus_case *c = r->row;
    const double spread = c->spread > 0 ? c->spread : 3;
    softplus_tensors s = {0};
    s.bias = rig_floats(r, "bias", INPUT, c->channels, 1);
    s.delta = rig_rows(r, "delta", role_if(!c->depth, INPUT), c->channels, 8);
    s.thin = rig_rows(r, "thin", role_if(c->depth, INPUT), c->depth, 32);
    s.factors = rig_tensor(r, (tensor){"factors", role_if(c->depth, INPUT), ACTIVATIONS,
                                       c->channels, .columns = c->depth});
    s.dt = rig_rows(r, "dt", OUTPUT, c->channels, 16);
    rig_fill(r, s.bias, bias_centre - spread, bias_centre + spread);
    if (c->depth) rig_fill(r, s.factors, -0.2, 0.2);
    rig_check(r, reference, calls, &s);
    if (c->neighbours) rig_check_neighbours(r, calls, &s);
    rig_drop_from(r, s.bias);
}

// Large steps would hide any error in the tiny ones, so those get a run of their own.
static void softplus(rig *r) {
    const softplus_case *c = r->row;
    rig_batch(r, &c->batch, PM_WIDTH_UNIT, c->channels);
    check(r, 0);
    if (r->tokens < 1000) check(r, -20);
}

int main(void) {
    const case_table tables[] = {CASES(softplus, cases)};
    return rig_main(tables, PM_COUNT(tables));
}
