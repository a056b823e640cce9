#include <stdlib.h>

#include "tests/kernels/rig.h"
#include "tests/kernels/silu.h"

typedef struct {
    const char *name;
    batch_shape batch;
    pm_ssd_shape shape; // default SMALL
    bool incoming;      // state.in, and its gradient
    bool outgoing;      // state.out, and its gradient
    bool from_zeros;    // the gradient of a state.in that is NULL
    bool accumulate, clamped, forward_only, summary, huge_steps, tiny_steps, neighbours,
        smallest_card;
} ssd_case;

#define CARRIED .incoming = true, .outgoing = true

static const pm_ssd_shape SMALL = {.heads = 2, .head_size = 32, .states = 64, .groups = 1};

static const ssd_case cases[] = {
    {"one token", .batch = {{1}}},
    {"two and three tokens", .batch = {{2, 3}}},
    {"either side of each chunk", .batch = {{63, 64, 65, 127, 128, 129, 257}}},
    {"the published heads", .batch = {{200, 1, 70}}, .shape = {4, 64, 128, 1}, .accumulate = true},
    {"heads of 80 in two groups", .batch = {{3, 150}}, .shape = {2, 80, 128, 2}, CARRIED},
    {"an odd number of heads in a group", .batch = {{140, 9}}, .shape = {6, 16, 64, 2}},
    {"within 99 KB", .batch = {{150, 3}}, .shape = {3, 32, 128, 1}, .smallest_card = true},
    {"many heads", .batch = {{66}}, .shape = {19, 16, 64, 1}},
    {"neighbours", .batch = {{1, 70, 3}}, .neighbours = true},
    {"neighbours of a cut segment", .batch = {{3, 390}}, .shape = {1, 16, 64, 1},
     .neighbours = true},
    {"forward only", .batch = {{17, 1, 140}}, .forward_only = true},
    {"forward only, carried", .batch = {{1}}, CARRIED, .forward_only = true},
    {"one token, carried", .batch = {{1}}, CARRIED},
    {"a chunk, carried", .batch = {{128}}, CARRIED, .accumulate = true},
    {"state in only", .batch = {{21}}, .incoming = true},
    {"state out only", .batch = {{21}}, .outgoing = true},
    {"the gradient of a zero state", .batch = {{21}}, .from_zeros = true},
    {"cut segments, carried", .batch = {{500, 7, 633}}, .shape = {1, 16, 64, 1}, CARRIED},
    {"summary of one token", .batch = {{1}}, CARRIED, .summary = true},
    {"summary from zeros", .batch = {{45}}, .shape = {2, 80, 128, 2}, .outgoing = true,
     .from_zeros = true, .summary = true},
    {"summary with no gradient coming back", .batch = {{45}}, .incoming = true, .summary = true},
    {"summary of 700 tokens", .batch = {{700}}, CARRIED, .summary = true},
    {"clamped steps", .batch = {{40, 3, 90}}, .shape = {4, 16, 64, 1}, .clamped = true},
    {"decays that underflow", .batch = {{140, 3, 90}}, CARRIED, .huge_steps = true},
    {"steps that underflow", .batch = {{140, 3}}, .tiny_steps = true},
    {"every edge", .batch = {EVERY_EDGE}, .shape = {4, 32, 128, 2}, .neighbours = true},
    {"5003 tokens", .batch = {{5003}}, .shape = {2, 64, 128, 1}, CARRIED},
    {"summary of 5003 tokens", .batch = {{5003}}, .shape = {2, 64, 128, 1}, CARRIED,
     .summary = true},
    {"more chunks than fill a GPU", .batch = {{130, 5, TIMES(30)}}, .shape = {8, 16, 64, 1}},
    {"20,000 documents", .batch = {{2, TIMES(20000)}}, .shape = {1, 16, 64, 1}},
};

#define LEAST_STEP 0.004F
#define MOST_STEP 0.05F

typedef struct {
    tensor *a_log, *skip, *dt_bias, *x, *bc, *dt, *y, *state_in, *state_out;
    tensor *decay; // as that direction's summary writes it
} ssd_arrays;

typedef struct {
    ssd_arrays v, d; // values and gradients
    tensor *saved;
} ssd_tensors;

// One channel of one segment.
typedef struct {
    int64_t start, length, head, channel, states, b_column, c_column;
    bool first, last;
    double a;
    double *steps, *slopes; // [length]
    double *history;        // [length + 1, states]: the state before each token
} strand;

static void find_steps(const ssd_case *c, const ssd_arrays *v, strand *at) {
    for (int64_t t = 0; t < at->length; t++) {
        const double biased =
            value_at(v->dt, at->start + t, at->head) + value_at(v->dt_bias, 0, at->head);
        const double step = log1p(exp(biased));
        at->steps[t] = c->clamped ? fmin(fmax(step, LEAST_STEP), MOST_STEP) : step;
        at->slopes[t] = at->steps[t] == step ? exact_sigmoid(biased) : 0;
    }
}

static void strand_forward(const ssd_tensors *s, const strand *at) {
    const ssd_arrays *v = &s->v;
    double *state = at->history, total_decay = 1;
    for (int64_t n = 0; n < at->states; n++)
        state[n] = at->first ? value_at(v->state_in, at->channel, n) : 0;
    for (int64_t t = 0; t < at->length; t++, state += at->states) {
        const int64_t token = at->start + t;
        const double x = value_at(v->x, token, at->channel), decay = exp(at->steps[t] * at->a);
        const double *bc = v->bc->values + token * v->bc->columns;
        double y = value_at(v->skip, 0, at->head) * x;
        for (int64_t n = 0; n < at->states; n++) {
            state[at->states + n] = decay * state[n] + at->steps[t] * x * bc[at->b_column + n];
            y += state[at->states + n] * bc[at->c_column + n];
        }
        want_exactly(v->y, token, at->channel, y);
        total_decay *= decay;
    }
    for (int64_t n = 0; at->last && n < at->states; n++) {
        want_exactly(v->state_out, at->channel, n, state[n]);
        want_exactly(v->decay, at->channel, n, total_decay);
        want_exactly(s->d.decay, at->channel, n, total_decay);
    }
}

static void token_backward(const ssd_tensors *s, const strand *at, int64_t t, double *d_state) {
    const ssd_arrays *v = &s->v, *d = &s->d;
    const int64_t token = at->start + t;
    const double *before = at->history + t * at->states, *after = before + at->states;
    const double *bc = v->bc->values + token * v->bc->columns;
    const double x = value_at(v->x, token, at->channel), d_y = value_at(d->y, token, at->channel);
    const double step = at->steps[t], decay = exp(step * at->a);
    double d_input = 0, d_decay = 0;
    for (int64_t n = 0; n < at->states; n++) {
        const double d_after = d_state[n] + d_y * bc[at->c_column + n];
        want_more(d->bc, token, at->b_column + n, d_after * step * x);
        want_more(d->bc, token, at->c_column + n, d_y * after[n]);
        d_input += d_after * bc[at->b_column + n];
        d_decay += d_after * before[n];
        d_state[n] = d_after * decay;
    }
    const double d_dt = (d_input * x + d_decay * decay * at->a) * at->slopes[t];
    want_exactly(d->x, token, at->channel, d_input * step + d_y * value_at(v->skip, 0, at->head));
    want_more(d->dt, token, at->head, d_dt);
    want_more(d->dt_bias, 0, at->head, d_dt);
    want_more(d->a_log, 0, at->head, d_decay * decay * step * at->a);
    want_more(d->skip, 0, at->head, d_y * x);
}

static void strand_backward(const ssd_tensors *s, const strand *at) {
    double d_state[PM_SSD_MORE_STATES];
    for (int64_t n = 0; n < at->states; n++)
        d_state[n] = at->last ? value_at(s->d.state_out, at->channel, n) : 0;
    for (int64_t t = at->length - 1; t >= 0; t--) token_backward(s, at, t, d_state);
    for (int64_t n = 0; at->first && n < at->states; n++)
        want_exactly(s->d.state_in, at->channel, n, d_state[n]);
}

static void reference(rig *r, void *tensors) {
    const ssd_tensors *s = tensors;
    const pm_ssd_shape *shape = &r->limits.ssd;
    strand at = {.states = shape->states};
    at.steps = rig_allocate((size_t)((r->tokens + 1) * (shape->states + 2)), sizeof(double));
    at.slopes = at.steps + r->tokens;
    at.history = at.slopes + r->tokens;
    for (int64_t segment = 0; segment < r->segments; segment++) {
        at.start = r->offsets[segment];
        at.length = r->offsets[segment + 1] - at.start;
        at.first = segment == 0;
        at.last = segment == r->segments - 1;
        for (at.head = 0; at.head < shape->heads; at.head++) {
            at.b_column = at.head * shape->groups / shape->heads * shape->states;
            at.c_column = at.b_column + shape->groups * shape->states;
            at.a = -exp(value_at(s->v.a_log, 0, at.head));
            find_steps(r->row, &s->v, &at);
            for (int64_t i = 0; i < shape->head_size; i++) {
                at.channel = at.head * shape->head_size + i;
                strand_forward(s, &at);
                strand_backward(s, &at);
            }
        }
    }
    free(at.steps);
}

static void calls(rig *r, void *tensors) {
    const ssd_case *c = r->row;
    const ssd_tensors *s = tensors;
    const ssd_arrays *v = &s->v, *d = &s->d;
    pm_ssd op = {
        .shape = r->limits.ssd,
        .a_log = data_of(v->a_log),
        .skip = data_of(v->skip),
        .dt_bias = data_of(v->dt_bias),
        .least_step = c->clamped ? LEAST_STEP : 0,
        .most_step = c->clamped ? MOST_STEP : INFINITY,
        .x = rows_of(v->x),
        .bc = rows_of(v->bc),
        .dt = rows_of(v->dt),
        .y = rows_of(v->y),
        .saved = data_of(s->saved),
        .state = {data_of(v->state_in), data_of(v->state_out)},
        .decay = data_of(v->decay),
        .mode = c->summary ? PM_SUMMARY : PM_FULL,
    };
    r->kernels->ssd_forward(r->device, &op);
    if (c->forward_only) return;
    rig_spoil_scratch(r);
    op.y = (pm_rows){0};
    op.state = (pm_carry){0};
    op.decay = data_of(d->decay);
    const pm_ssd_gradients gradients = {
        .y = rows_of(d->y),
        .x = rows_of(d->x),
        .bc = rows_of(d->bc),
        .dt = rows_of(d->dt),
        .a_log = data_of(d->a_log),
        .skip = data_of(d->skip),
        .dt_bias = data_of(d->dt_bias),
        .accumulate = c->accumulate,
        .state = {data_of(d->state_in), data_of(d->state_out)},
        .mode = op.mode,
    };
    r->kernels->ssd_backward(r->device, &op, &gradients);
}

static tensor *like_state(rig *r, const char *name, tensor_role role) {
    const pm_ssd_shape *shape = &r->limits.ssd;
    return with_gpu_tolerance(
        BF16_TOLERANCE, rig_floats(r, name, role, shape->heads * shape->head_size, shape->states));
}

static tensor *decay_tensor(rig *r, const char *name) {
    const ssd_case *c = r->row;
    tensor *decay = like_state(r, name, role_if(c->summary, OUTPUT));
    if (decay) decay->noise = 1e-6;
    return with_gpu_tolerance(1e-3, decay);
}

static tensor *head_rows(rig *r, const char *name, tensor_role role) {
    return rig_tensor(
        r, (tensor){name, role, ACTIVATIONS, PER_TOKEN, r->limits.ssd.heads, .gap = 3, .shift = 1});
}

static ssd_arrays declare_values(rig *r, const ssd_case *c, const pm_ssd_shape *shape) {
    ssd_arrays v = {0};
    v.a_log = rig_floats(r, "a_log", INPUT, 1, shape->heads);
    v.skip = rig_floats(r, "skip", INPUT, 1, shape->heads);
    v.dt_bias = rig_floats(r, "dt_bias", INPUT, 1, shape->heads);
    v.x = rig_rows(r, "x", INPUT, shape->heads * shape->head_size, 8);
    v.bc = rig_rows(r, "bc", INPUT, 2 * shape->groups * shape->states, 16);
    v.dt = head_rows(r, "dt", INPUT);
    v.y = rig_rows(r, "y", role_if(!c->summary, OUTPUT), v.x->columns, 24);
    v.state_in = like_state(r, "state.in", role_if(c->incoming, INPUT));
    v.state_out = like_state(r, "state.out", role_if(c->outgoing, OUTPUT));
    v.decay = decay_tensor(r, "decay");
    return v;
}

static ssd_arrays declare_gradients(rig *r, const ssd_case *c, const ssd_arrays *v) {
    ssd_arrays d = {0};
    if (c->forward_only) return d;
    d.y = rig_rows(r, "d y", INPUT, v->x->columns, 32);
    d.state_out = like_state(r, "d state.out", role_if(c->outgoing, INPUT));
    d.state_in = like_state(r, "d state.in", role_if(c->incoming || c->from_zeros, OUTPUT));
    d.decay = decay_tensor(r, "decay going back");
    if (c->summary) return d;
    d.x = rig_rows(r, "d x", OUTPUT, v->x->columns, 40);
    d.bc = rig_rows(r, "d bc", OUTPUT, v->bc->columns, 48);
    d.bc->compare_halves = true;
    d.dt = head_rows(r, "d dt", OUTPUT);
    d.a_log = rig_floats(r, "d a_log", sum_role(c->accumulate), 1, v->dt->columns);
    d.skip = rig_floats(r, "d skip", sum_role(c->accumulate), 1, v->dt->columns);
    d.dt_bias = rig_floats(r, "d dt_bias", sum_role(c->accumulate), 1, v->dt->columns);
    // Each is a few sums of terms with either sign, so rounding does not average out over them.
    d.a_log->gpu_tolerance = d.dt_bias->gpu_tolerance = 3 * BF16_TOLERANCE;
    return d;
}

// The first head remembers for a thousand tokens, and every third forgets within ten. The skip is
// kept small, so that it hides no fault in the state.
static void choose_values(rig *r, const ssd_case *c, const ssd_arrays *v) {
    const double steps[] = {0.002, 0.01, 0.06}, rates[] = {0.5, 2, 4};
    for (int64_t head = 0; head < v->dt->columns; head++) {
        v->a_log->values[head] = log(rates[head % 3]) + v->a_log->values[head] / 4;
        v->dt_bias->values[head] = log(steps[head % 3]) + v->dt_bias->values[head] / 4;
    }
    for (int64_t i = 0; i < r->tokens * v->dt->columns; i++) {
        if (c->huge_steps && i % 7 == 0) v->dt->values[i] = 300;
        if (c->tiny_steps) v->dt->values[i] -= i % 7 == 0 ? 200 : 12;
    }
    const double skip = c->tiny_steps ? 1e-7 : 0.02;
    rig_fill(r, v->skip, -skip, skip);
}

static void ssd(rig *r) {
    const ssd_case *c = r->row;
    const pm_ssd_shape *shape = c->shape.heads ? &c->shape : &SMALL;
    if (c->smallest_card) rig_use_smallest_card(r);
    r->limits.ssd = *shape;
    rig_batch(r, &c->batch, PM_WIDTH_UNIT,
              shape->heads * shape->head_size + 2 * shape->groups * shape->states);
    ssd_tensors s = {0};
    s.v = declare_values(r, c, shape);
    s.d = declare_gradients(r, c, &s.v);
    const int64_t saved_bytes = (int64_t)r->kernels->ssd_saved_bytes(r->device, r->tokens, shape);
    s.saved = rig_tensor(r, (tensor){"saved", role_if(!c->summary && !c->forward_only, OPAQUE),
                                     BYTES, 1, .columns = saved_bytes});
    choose_values(r, c, &s.v);
    rig_check(r, reference, calls, &s);
    if (c->neighbours) rig_check_neighbours(r, calls, &s);
}

int main(void) {
    const case_table tables[] = {CASES(ssd, cases)};
    return rig_main(tables, PM_COUNT(tables));
}
