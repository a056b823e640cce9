#include <stdlib.h>

#include "tests/kernels/rig.h"
#include "tests/kernels/silu.h"

typedef struct {
    const char *name;
    batch_shape batch;
    int64_t channels; // default 64
    int64_t depth;    // of the products: one of u, and one that is added to u's gradient
    bool incoming;    // state.in, and its gradient
    bool outgoing;    // state.out, and its gradient
    bool from_zeros;  // the gradient of a state.in that is NULL
    bool accumulate, summary, extreme, neighbours, dense;
} conv_case;

#define CARRIED .incoming = true, .outgoing = true

static const conv_case cases[] = {
    {"one token", .batch = {{1}}},
    {"two tokens", .batch = {{2}}},
    {"three tokens", .batch = {{3}}, .dense = true},
    {"four tokens", .batch = {{4}}},
    {"every edge", .batch = {EVERY_EDGE}},
    {"boundaries on the edges", .batch = {{8, 8, 16, 32, 64, 127, 2, 255, 1}}},
    {"192 channels", .batch = {{9, 1, 33, 70}}, .channels = 192, .accumulate = true},
    {"1536 channels", .batch = {{5, 1, 1, 130}}, .channels = 1536, .dense = true},
    {"either side of 1024", .batch = {{1023, 1024, 1025}}},
    {"4099 in all", .batch = {{2049, 3, 2047}}},
    {"neighbours", .batch = {{1, 2, 3, 4, 65}}, .neighbours = true},
    {"neighbours, carried", .batch = {{2, 17, 1}}, CARRIED, .neighbours = true},
    {"one token, carried", .batch = {{1}}, CARRIED},
    {"two tokens, carried", .batch = {{2}}, CARRIED},
    {"three tokens, carried", .batch = {{3}}, CARRIED},
    {"four tokens, carried", .batch = {{4}}, CARRIED, .accumulate = true},
    {"state in only", .batch = {{21}}, .incoming = true},
    {"state out only", .batch = {{2}}, .outgoing = true},
    {"the gradient of a zero state", .batch = {{21}}, .from_zeros = true},
    {"two single tokens, carried", .batch = {{1, 1}}, CARRIED},
    {"the last three across an edge", .batch = {{65}}, .channels = 192, CARRIED},
    {"700 tokens", .batch = {{700}}, CARRIED},
    {"5003 tokens", .batch = {{5003}}, .channels = 128, CARRIED},
    {"summary of one token", .batch = {{1}}, CARRIED, .summary = true},
    {"summary of two tokens", .batch = {{2}}, CARRIED, .summary = true},
    {"summary of three tokens", .batch = {{3}}, CARRIED, .summary = true},
    {"summary of 700 tokens", .batch = {{700}}, CARRIED, .summary = true},
    {"summary from zeros", .batch = {{45}}, .outgoing = true, .from_zeros = true, .summary = true},
    {"summary of many segments", .batch = {{2, 40, 2}}, CARRIED, .summary = true},
    {"product, one token", .batch = {{1}}, .channels = 128, .depth = 80},
    {"product, every edge", .batch = {EVERY_EDGE}, .channels = 128, .depth = 96},
    {"product, three tokens past a block", .batch = {{200, 54}}, .channels = 512, .depth = 128},
    {"product, 1536 channels", .batch = {{5, 1, 130}}, .channels = 1536, .depth = 160,
     .dense = true},
    {"product, neighbours", .batch = {{1, 2, 3, 4, 65}}, .channels = 128, .depth = 192,
     .neighbours = true, .accumulate = true},
    {"product, 9001 tokens", .batch = {{5003, 1, 3997}}, .channels = 256, .depth = 80},
    {"product, a full wave of blocks", .batch = {{3000, 1, 3400}}, .channels = 640, .depth = 8},
    {"product of an odd depth", .batch = {{9, 70}}, .channels = 128, .depth = 36, .dense = true},
    {"product, carried", .batch = {{9, 70}}, .channels = 128, .depth = 80, CARRIED},
    {"x at 120", .batch = {{40, 3, 90}}, .extreme = true},
    {"70,000 documents", .batch = {{2, TIMES(70000)}}, .dense = true},
};

typedef struct {
    tensor *weight, *bias, *x, *u, *state_in, *state_out;
} conv_arrays;

typedef struct {
    conv_arrays v, d;       // values and gradients
    tensor *thin, *factors; // their product is added to u's gradient,
    tensor *sum;            // which goes here first, since the operator may change it
    tensor *projected;      // u times the same factors
} conv_tensors;

static double whole_d_u(const conv_tensors *s, int64_t token, int64_t channel) {
    double total = value_at(s->d.u, token, channel);
    for (int64_t k = 0; s->thin && k < s->thin->columns; k++)
        total += value_at(s->thin, token, k) * value_at(s->factors, k, channel);
    return total;
}

// One channel of one segment, laid out after its three tokens of history.
static void reference_strand(const rig *r, const conv_tensors *s, int64_t segment, int64_t channel,
                             double *x, double *d_x) {
    const conv_arrays *v = &s->v, *d = &s->d;
    int64_t start = r->offsets[segment], length = r->offsets[segment + 1] - start;
    bool first = segment == 0, last = segment == r->segments - 1;
    for (int64_t i = 0; i < PM_CONV_HISTORY + length; i++) {
        if (i >= PM_CONV_HISTORY)
            x[i] = value_at(v->x, start + i - PM_CONV_HISTORY, channel);
        else
            x[i] = first ? value_at(v->state_in, i, channel) : 0;
        d_x[i] = last && i >= length ? value_at(d->state_out, i - length, channel) : 0;
    }
    for (int64_t i = 0; i < length; i++) {
        double sum = value_at(v->bias, channel, 0);
        for (int k = 0; k < PM_CONV_TAPS; k++) sum += value_at(v->weight, channel, k) * x[i + k];
        want_exactly(v->u, start + i, channel, exact_silu(sum));
        for (int64_t k = 0; s->projected && k < s->projected->columns; k++)
            want_more(s->projected, start + i, k,
                      exact_silu(sum) * value_at(s->factors, k, channel));
        double d_sum = whole_d_u(s, start + i, channel) * exact_silu_slope(sum);
        want_more(d->bias, channel, 0, d_sum);
        for (int k = 0; k < PM_CONV_TAPS; k++) {
            want_more(d->weight, channel, k, d_sum * x[i + k]);
            d_x[i + k] += d_sum * value_at(v->weight, channel, k);
        }
    }
    for (int64_t i = 0; i < length; i++)
        want_exactly(d->x, start + i, channel, d_x[PM_CONV_HISTORY + i]);
    for (int64_t i = 0; i < PM_CONV_HISTORY; i++) {
        if (first) want_exactly(d->state_in, i, channel, d_x[i]);
        if (last) want_exactly(v->state_out, i, channel, x[length + i]);
    }
}

static void reference(rig *r, void *tensors) {
    int64_t room = PM_CONV_HISTORY + r->tokens;
    double *strands = rig_allocate(2 * (size_t)room, sizeof(double));
    for (int64_t segment = 0; segment < r->segments; segment++)
        for (int64_t channel = 0; channel < r->limits.channels; channel++)
            reference_strand(r, tensors, segment, channel, strands, strands + room);
    free(strands);
}

static void calls(rig *r, void *tensors) {
    const conv_case *c = r->row;
    const conv_tensors *s = tensors;
    const conv_arrays *v = &s->v, *d = &s->d;
    pm_conv op = {
        .channels = r->limits.channels,
        .weight = data_of(v->weight),
        .bias = data_of(v->bias),
        .x = rows_of(v->x),
        .u = rows_of(v->u),
        .state = {data_of(v->state_in), data_of(v->state_out)},
        .mode = c->summary ? PM_SUMMARY : PM_FULL,
    };
    const pm_matmul x_proj = {"x_proj",
                              r->tokens,
                              c->depth,
                              op.channels,
                              op.u,
                              rows_of(s->factors),
                              rows_of(s->projected),
                              .transpose_b = true};
    if (c->depth) op.product = &x_proj;
    r->kernels->conv_forward(r->device, &op);
    op.u = (pm_rows){0};
    pm_conv_gradients gradients = {
        .u = rows_of(d->u),
        .x = rows_of(d->x),
        .weight = data_of(d->weight),
        .bias = data_of(d->bias),
        .accumulate = c->accumulate,
        .state = {data_of(d->state_in), data_of(d->state_out)},
        .mode = op.mode,
    };
    const pm_matmul product = {"product",       r->tokens,         op.channels,
                               c->depth,        rows_of(s->thin),  rows_of(s->factors),
                               rows_of(s->sum), .accumulate = true};
    if (c->depth) {
        r->kernels->copy(r->device, data_of(s->sum), data_of(d->u),
                         (size_t)(r->tokens * op.channels) * r->device->activation_bytes);
        gradients.u = product.out;
        gradients.u_product = &product;
    }
    r->kernels->conv_backward(r->device, &op, &gradients);
}

static void conv(rig *r) {
    const conv_case *c = r->row;
    int64_t channels = c->channels ? c->channels : 64, gap = c->dense ? 0 : 8;
    bool repeated = c->batch.lengths[1] < 0;
    if (repeated && !r->device->is_gpu) channels = PM_WIDTH_UNIT; // it has no grid to fill
    rig_batch(r, &c->batch, PM_WIDTH_UNIT, channels);
    tensor_role rows = role_if(!c->summary, OUTPUT);
    tensor_role sums = role_if(!c->summary, sum_role(c->accumulate));
    conv_tensors s = {0};
    conv_arrays *v = &s.v, *d = &s.d;
    v->weight = rig_floats(r, "weight", INPUT, channels, PM_CONV_TAPS);
    v->bias = rig_floats(r, "bias", INPUT, channels, 1);
    v->x = rig_rows(r, "x", INPUT, channels, 8 * gap);
    v->u = rig_rows(r, "u", rows, channels, gap);
    v->state_in = rig_floats(r, "state.in", role_if(c->incoming, INPUT), 3, channels);
    v->state_out = rig_floats(r, "state.out", role_if(c->outgoing, OUTPUT), 3, channels);
    d->weight = rig_floats(r, "d weight", sums, channels, PM_CONV_TAPS);
    d->bias = rig_floats(r, "d bias", sums, channels, 1);
    d->x = rig_rows(r, "d x", rows, channels, 3 * gap);
    d->u = rig_rows(r, "d u", INPUT, channels, c->depth ? 0 : 2 * gap);
    d->state_in =
        rig_floats(r, "d state.in", role_if(c->incoming || c->from_zeros, OUTPUT), 3, channels);
    d->state_out = rig_floats(r, "d state.out", role_if(c->outgoing, INPUT), 3, channels);
    tensor *through_silu[] = {d->weight, d->bias, d->state_in};
    // A product that is not fused rounds u's gradient to bf16 once more.
    for (size_t i = 0; i < PM_COUNT(through_silu); i++)
        with_gpu_tolerance(c->depth ? BF16_TOLERANCE : 2e-3, through_silu[i]);
    if (c->depth) {
        s.thin = rig_rows(r, "thin", INPUT, c->depth, gap);
        s.factors =
            rig_tensor(r, (tensor){"factors", INPUT, ACTIVATIONS, c->depth, channels, .gap = gap});
        s.sum = rig_rows(r, "sum", OPAQUE, channels, 0);
        rig_fill(r, s.factors, -0.2, 0.2);
    }
    // A state holds earlier x, so bf16 holds it exactly.
    for (int64_t i = 0; c->incoming && i < 3 * channels; i++)
        v->state_in->values[i] = round(v->state_in->values[i] * 64) / 64;
    if (c->extreme) rig_fill(r, v->x, -120, 120);
    s.projected = rig_rows(r, "projected", role_if(c->depth, OUTPUT), c->depth, gap);
    rig_check(r, reference, calls, &s);
    if (c->neighbours) rig_check_neighbours(r, calls, &s);
}

int main(void) {
    const case_table tables[] = {CASES(conv, cases)};
    return rig_main(tables, PM_COUNT(tables));
}
