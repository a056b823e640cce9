#include <stdlib.h>

#include "tests/kernels/rig.h"
#include "tests/kernels/silu.h"

typedef struct {
    const char *name;
    batch_shape batch;
    int64_t channels;       // default 64
    bool incoming;          // state.in, and its gradient
    bool outgoing;          // state.out, and its gradient
    bool from_zeros;        // the gradient of a state.in that is NULL
    bool decay, accumulate; // as in kernels.h
    bool rewrite;           // backward writes `out` again
    bool forward_only, summary, extreme, tiny_steps, neighbours, dense;
} scan_case;

#define CARRIED .incoming = true, .outgoing = true

static const scan_case cases[] = {
    {"one token", .batch = {{1}}},
    {"two tokens", .batch = {{2}}},
    {"three tokens", .batch = {{3}}, .dense = true},
    {"four tokens", .batch = {{4}}},
    {"every edge", .batch = {EVERY_EDGE}, .rewrite = true},
    {"three tiles of channels", .batch = {{9, 1, 33, 70}}, .channels = 192, .accumulate = true},
    {"1536 channels", .batch = {{5, 1, 1, 60}}, .channels = 1536, .dense = true},
    {"either side of 1024", .batch = {{1023, 1024, 1025}}},
    {"4099 in all", .batch = {{2049, 3, 2047}}, .rewrite = true},
    {"neighbours", .batch = {{1, 2, 3, 4, 65}}, .neighbours = true, .rewrite = true},
    {"neighbours of a cut segment", .batch = {{3, 600, 5}}, .neighbours = true},
    {"forward only", .batch = {{17, 1, 40}}, .forward_only = true},
    {"forward only, carried", .batch = {{1}}, CARRIED, .forward_only = true},
    {"one token, carried", .batch = {{1}}, CARRIED, .decay = true},
    {"a chunk, carried", .batch = {{16}}, CARRIED, .decay = true, .accumulate = true},
    {"state in only", .batch = {{21}}, .incoming = true, .decay = true},
    {"state out only", .batch = {{21}}, .outgoing = true},
    {"the gradient of a zero state", .batch = {{21}}, .from_zeros = true},
    {"states at the ends of many segments", .batch = {{11, 1, 30, 2}}, .channels = 192, CARRIED},
    {"700 tokens", .batch = {{700}}, CARRIED, .decay = true, .rewrite = true},
    {"5003 tokens", .batch = {{5003}}, .channels = 128, CARRIED, .decay = true},
    {"long segments, carried", .batch = {{2500, 7, 3001}}, CARRIED, .accumulate = true},
    {"summary of one token", .batch = {{1}}, CARRIED, .decay = true, .summary = true},
    {"summary from zeros", .batch = {{45}}, .channels = 192, .outgoing = true, .from_zeros = true,
     .decay = true, .summary = true},
    {"summary with no gradient coming back", .batch = {{45}}, .incoming = true, .decay = true,
     .summary = true},
    {"summary of 700 tokens", .batch = {{700}}, CARRIED, .decay = true, .summary = true},
    {"summary of 5003 tokens", .batch = {{5003}}, CARRIED, .decay = true, .summary = true},
    {"dt at 100 and gate at 120", .batch = {{40, 3, 90}}, CARRIED, .extreme = true},
    {"dt below 1e-6", .batch = {{40, 3}}, .tiny_steps = true},
    {"70,000 documents", .batch = {{2, TIMES(70000)}}, .dense = true},
};

typedef struct {
    tensor *a_log, *skip, *u, *gate, *bc, *out, *state_in, *state_out;
    tensor *dt;              // has no gradient of its own:
    tensor *delta, *dt_bias; // the softplus's inputs get it
} scan_arrays;

typedef struct {
    scan_arrays x, d; // values and gradients
    tensor *out_again, *saved, *decay;
} scan_tensors;

typedef struct {
    double dt, y;
    double decay[PM_STATES], before[PM_STATES], after[PM_STATES];
} token_record;

// One channel of one segment.
typedef struct {
    int64_t channel, start, length;
    bool first, last;
    double a[PM_STATES];
    token_record *records;
} strand;

static void forward_strand(const scan_tensors *s, const strand *at) {
    const scan_arrays *x = &s->x;
    int64_t channel = at->channel;
    double h[PM_STATES], dt_sum = 0;
    for (int n = 0; n < PM_STATES; n++) h[n] = at->first ? value_at(x->state_in, channel, n) : 0;
    for (int64_t token = at->start; token < at->start + at->length; token++) {
        token_record *now = &at->records[token - at->start];
        double u = value_at(x->u, token, channel);
        now->dt = value_at(x->dt, token, channel);
        now->y = value_at(x->skip, channel, 0) * u;
        for (int n = 0; n < PM_STATES; n++) {
            now->before[n] = h[n];
            now->decay[n] = exp(now->dt * at->a[n]);
            now->after[n] = h[n] = now->decay[n] * h[n] + now->dt * value_at(x->bc, token, n) * u;
            now->y += value_at(x->bc, token, PM_STATES + n) * h[n];
        }
        double out = now->y * exact_silu(value_at(x->gate, token, channel));
        want_exactly(x->out, token, channel, out);
        want_exactly(s->out_again, token, channel, out);
        dt_sum += now->dt;
    }
    for (int n = 0; at->last && n < PM_STATES; n++) {
        want_exactly(x->state_out, channel, n, h[n]);
        want_exactly(s->decay, channel, n, exp(dt_sum * at->a[n]));
    }
}

static void backward_strand(const scan_tensors *s, const strand *at) {
    const scan_arrays *x = &s->x, *d = &s->d;
    int64_t channel = at->channel;
    double d_h[PM_STATES];
    for (int n = 0; n < PM_STATES; n++) d_h[n] = at->last ? value_at(d->state_out, channel, n) : 0;
    for (int64_t token = at->start + at->length - 1; token >= at->start; token--) {
        const token_record *now = &at->records[token - at->start];
        double u = value_at(x->u, token, channel), gate = value_at(x->gate, token, channel);
        double d_out = value_at(d->out, token, channel), d_y = d_out * exact_silu(gate), d_dt = 0;
        want_more(d->gate, token, channel, d_out * now->y * exact_silu_slope(gate));
        want_more(d->skip, channel, 0, d_y * u);
        want_more(d->u, token, channel, d_y * value_at(x->skip, channel, 0));
        for (int n = 0; n < PM_STATES; n++) {
            double b = value_at(x->bc, token, n), kept = now->decay[n] * now->before[n];
            d_h[n] += d_y * value_at(x->bc, token, PM_STATES + n);
            want_more(d->bc, token, PM_STATES + n, d_y * now->after[n]);
            want_more(d->bc, token, n, d_h[n] * now->dt * u);
            want_more(d->u, token, channel, d_h[n] * now->dt * b);
            want_more(d->a_log, channel, n, d_h[n] * kept * now->dt * at->a[n]);
            d_dt += d_h[n] * (kept * at->a[n] + b * u);
            d_h[n] *= now->decay[n];
        }
        double d_delta = d_dt * -expm1(-now->dt);
        want_more(d->delta, token, channel, d_delta);
        want_more(d->dt_bias, channel, 0, d_delta);
    }
    for (int n = 0; at->first && n < PM_STATES; n++) want_more(d->state_in, channel, n, d_h[n]);
}

static void reference(rig *r, void *tensors) {
    const scan_tensors *s = tensors;
    int64_t channels = r->limits.channels;
    double *a = rig_allocate((size_t)channels * PM_STATES, sizeof(double));
    for (int64_t i = 0; i < channels * PM_STATES; i++) a[i] = -exp(s->x.a_log->values[i]);
    strand at = {.records = rig_allocate((size_t)r->tokens, sizeof(token_record))};
    for (int64_t segment = 0; segment < r->segments; segment++) {
        at.start = r->offsets[segment];
        at.length = r->offsets[segment + 1] - at.start;
        at.first = segment == 0;
        at.last = segment == r->segments - 1;
        for (at.channel = 0; at.channel < channels; at.channel++) {
            for (int n = 0; n < PM_STATES; n++) at.a[n] = a[at.channel * PM_STATES + n];
            forward_strand(s, &at);
            backward_strand(s, &at);
        }
    }
    free(at.records);
    free(a);
}

static void calls(rig *r, void *tensors) {
    const scan_case *c = r->row;
    const scan_tensors *s = tensors;
    const scan_arrays *x = &s->x, *d = &s->d;
    pm_scan op = {
        .channels = r->limits.channels,
        .a_log = data_of(x->a_log),
        .skip = data_of(x->skip),
        .u = rows_of(x->u),
        .dt = rows_of(x->dt),
        .gate = rows_of(x->gate),
        .bc = rows_of(x->bc),
        .out = rows_of(x->out),
        .saved = data_of(s->saved),
        .state = {data_of(x->state_in), data_of(x->state_out)},
        .decay = data_of(s->decay),
        .mode = c->summary ? PM_SUMMARY : PM_FULL,
    };
    r->kernels->scan_forward(r->device, &op);
    if (c->forward_only) return;
    rig_spoil_scratch(r);
    op.out = rows_of(s->out_again);
    pm_scan_gradients gradients = {
        .out = rows_of(d->out),
        .u = rows_of(d->u),
        .delta = rows_of(d->delta),
        .gate = rows_of(d->gate),
        .bc = rows_of(d->bc),
        .a_log = data_of(d->a_log),
        .skip = data_of(d->skip),
        .dt_bias = data_of(d->dt_bias),
        .accumulate = c->accumulate,
        .state = {data_of(d->state_in), data_of(d->state_out)},
        .mode = op.mode,
        .out_is_kept = !c->rewrite,
    };
    r->kernels->scan_backward(r->device, &op, &gradients);
}

static scan_arrays declare_values(rig *r, const scan_case *c, int64_t channels, int64_t gap) {
    scan_arrays x = {0};
    x.a_log = rig_floats(r, "a_log", INPUT, channels, PM_STATES);
    x.skip = rig_floats(r, "skip", INPUT, channels, 1);
    x.u = rig_rows(r, "u", INPUT, channels, gap);
    x.dt = rig_rows(r, "dt", INPUT, channels, 2 * gap);
    x.gate = rig_rows(r, "gate", INPUT, channels, 8 * gap);
    x.bc = rig_rows(r, "bc", INPUT, 2L * PM_STATES, 6 * gap);
    x.out = rig_rows(r, "out", role_if(!c->summary, OUTPUT), channels, 3 * gap);
    x.state_in = rig_floats(r, "state.in", role_if(c->incoming, INPUT), channels, PM_STATES);
    x.state_out = rig_floats(r, "state.out", role_if(c->outgoing, OUTPUT), channels, PM_STATES);
    with_gpu_tolerance(1e-3, x.state_out);
    return x;
}

static scan_arrays declare_gradients(rig *r, const scan_case *c, int64_t channels, int64_t gap) {
    scan_arrays d = {0};
    if (c->forward_only) return d;
    d.out = rig_rows(r, "d out", INPUT, channels, 4 * gap);
    d.state_out = rig_floats(r, "d state.out", role_if(c->outgoing, INPUT), channels, PM_STATES);
    d.state_in = rig_floats(r, "d state.in", role_if(c->incoming || c->from_zeros, OUTPUT),
                            channels, PM_STATES);
    with_gpu_tolerance(BF16_TOLERANCE, d.state_in);
    if (c->summary) return d;
    d.u = rig_rows(r, "d u", OUTPUT, channels, 5 * gap);
    d.delta = rig_rows(r, "d delta", OUTPUT, channels, 6 * gap);
    d.gate = rig_rows(r, "d gate", OUTPUT, channels, 7 * gap);
    d.bc = rig_rows(r, "d bc", OUTPUT, 2L * PM_STATES, gap);
    d.bc->compare_halves = true;
    d.a_log = rig_floats(r, "d a_log", sum_role(c->accumulate), channels, PM_STATES);
    d.skip = rig_floats(r, "d skip", sum_role(c->accumulate), channels, 1);
    d.dt_bias = rig_floats(r, "d dt_bias", sum_role(c->accumulate), channels, 1);
    tensor *sums[] = {d.a_log, d.skip, d.dt_bias};
    for (size_t i = 0; i < PM_COUNT(sums); i++) {
        sums[i]->gpu_tolerance = BF16_TOLERANCE;
        if (c->accumulate) rig_fill(r, sums[i], -0.01, 0.01);
    }
    // Over a token or two a few elements make up the whole norm, so rounding does not average out.
    if (r->tokens <= 2)
        d.bc->gpu_tolerance = d.delta->gpu_tolerance = d.dt_bias->gpu_tolerance =
            2 * BF16_TOLERANCE;
    return d;
}

// As in a fresh model, some channels remember for a thousand tokens. The skip is kept small, so
// that it hides no fault in the state.
static void choose_values(rig *r, const scan_case *c, const scan_arrays *x) {
    for (int64_t i = 0; i < x->a_log->rows * PM_STATES; i++)
        x->a_log->values[i] = log((double)(i % PM_STATES + 1)) + x->a_log->values[i] / 2;
    for (int64_t channel = 0; channel < r->limits.channels; channel++) {
        double bias = log(c->tiny_steps ? 1e-8 : 0.001) + log(100) * pm_random_unit(&r->random);
        for (int64_t token = 0; token < r->tokens; token++) {
            double *dt = &x->dt->values[token * r->limits.channels + channel];
            bool far = c->extreme && (token * r->limits.channels + channel) % 3 == 0;
            *dt = log1p(exp(bias + (far ? copysign(100, *dt) : *dt)));
        }
    }
    rig_fill(r, x->skip, -0.1, 0.1);
    rig_fill(r, x->bc, -2, 2);
    rig_fill(r, x->gate, -4, 4);
    for (int64_t i = 0; c->extreme && i < r->tokens * r->limits.channels; i += 5)
        x->gate->values[i] = copysign(120, x->gate->values[i]);
}

static void scan(rig *r) {
    const scan_case *c = r->row;
    int64_t channels = c->channels ? c->channels : 64, gap = c->dense ? 0 : 8;
    bool repeated = c->batch.lengths[1] < 0;
    if (repeated && !r->device->is_gpu) channels = PM_WIDTH_UNIT; // it has no grid to fill
    rig_batch(r, &c->batch, PM_WIDTH_UNIT, channels);
    scan_tensors s = {0};
    s.x = declare_values(r, c, channels, gap);
    s.d = declare_gradients(r, c, channels, gap);
    s.out_again = rig_rows(r, "out again", role_if(c->rewrite, OUTPUT), channels, 9 * gap);
    s.decay = rig_tensor(r, (tensor){"decay", role_if(c->decay, OUTPUT), FLOATS, channels,
                                     PM_STATES, .gpu_tolerance = 1e-3, .noise = 1e-6});
    int64_t saved_bytes = (int64_t)r->kernels->scan_saved_bytes(r->device, r->tokens, channels);
    s.saved = rig_tensor(r, (tensor){"saved", role_if(!c->summary && !c->forward_only, OPAQUE),
                                     BYTES, 1, .columns = saved_bytes});
    choose_values(r, c, &s.x);
    rig_check(r, reference, calls, &s);
    if (c->neighbours) rig_check_neighbours(r, calls, &s);
}

int main(void) {
    const case_table tables[] = {CASES(scan, cases)};
    return rig_main(tables, PM_COUNT(tables));
}
