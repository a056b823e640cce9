// B and C are shared by a group's heads. So those heads are dealt into parts, each part sums its
// own [tokens, 2 x states] gradient, and the parts are added up at the end.
#include "kernels/cpu/ssd.h"

// Sums over a head's channels, for each token of a chunk.
typedef struct {
    channel_state b[SSD_CHUNK], c[SSD_CHUNK];
    lanes exponent[SSD_CHUNK]; // of the decay
    float step[SSD_CHUNK];     // through the input alone
    float skip[SSD_CHUNK];
} chunk_gradients;

typedef struct {
    double a_log, skip, dt_bias;
} head_gradients;

static int64_t parts_of_group(const pm_ssd_shape *shape) {
    return PM_MIN(shape->heads / shape->groups, pm_ceil_div(PM_CPU_PARTS, shape->groups));
}

// The scratch holds the running states, and then the parts.
size_t pm_cpu_ssd_scratch_bytes(const pm_limits *limits) {
    const pm_ssd_shape *shape = &limits->ssd;
    if (!pm_ssd_takes(shape)) return 0;
    const int64_t parts = shape->groups * parts_of_group(shape);
    return (size_t)(ssd_state_floats(shape) + parts * limits->tokens * 2 * shape->states) *
           sizeof(float);
}

// Takes `d_state` across token t, and returns the gradient of step times x. `states` are those
// that the previous token and this one left.
INLINED float undo_token(const ssd_chunk *chunk, int64_t t, float x, float d_y,
                         const channel_state states[2], channel_state *d_state,
                         chunk_gradients *d) {
    const float *before = entering(chunk, t, &states[0])->of, *after = states[1].of;
    const float *b = chunk->b[t].of, *c = chunk->c[t].of;
    const float decay = chunk->decay[t], input = chunk->step[t] * x;
    lanes d_input = {0};
    for (int64_t n = 0; n < chunk->states; n += PM_CPU_TILE)
        EACH_LANE(i) {
            const float d_after = MULTIPLY_ADD(d_y, c[n + i], d_state->of[n + i]);
            const float d_before = d_after * decay;
            d->b[t].of[n + i] = MULTIPLY_ADD(d_after, input, d->b[t].of[n + i]);
            d->c[t].of[n + i] = MULTIPLY_ADD(d_y, after[n + i], d->c[t].of[n + i]);
            d->exponent[t][i] = MULTIPLY_ADD(d_before, before[n + i], d->exponent[t][i]);
            d_input[i] = MULTIPLY_ADD(d_after, b[n + i], d_input[i]);
            d_state->of[n + i] = d_before;
        }
    if (pm_cpu_resets(chunk->cpu, chunk->start + t)) memset(d_state, 0, sizeof *d_state);
    return fold_lanes(d_input);
}

INLINED void backward_channel(const ssd_chunk *chunk, const pm_ssd_gradients *gradients,
                              int64_t channel, float *d_states, chunk_gradients *d) {
    const pm_ssd *op = chunk->op;
    const size_t bytes = (size_t)chunk->states * sizeof(float);
    channel_state states[SSD_CHUNK + 1], d_state;
    float x[SSD_CHUNK];
    memcpy(states[0].of, saved_row(chunk, channel), bytes);
    for (int64_t t = 0; t < chunk->count; t++) {
        x[t] = pm_cpu_row(op->x, chunk->start + t)[channel];
        advance_state(chunk, t, x[t], &states[t], &states[t + 1]);
    }
    memcpy(d_state.of, channel_row(op, d_states, channel), bytes);
    for (int64_t t = chunk->count - 1; t >= 0; t--) {
        const float d_y = pm_cpu_row(gradients->y, chunk->start + t)[channel];
        const float d_input = undo_token(chunk, t, x[t], d_y, &states[t], &d_state, d);
        d->step[t] += d_input * x[t];
        d->skip[t] += d_y * x[t];
        pm_cpu_row(gradients->x, chunk->start + t)[channel] =
            d_input * chunk->step[t] + d_y * op->skip[chunk->head];
    }
    memcpy(channel_row(op, d_states, channel), d_state.of, bytes);
}

INLINED void finish_chunk(const ssd_chunk *chunk, const pm_ssd_gradients *gradients,
                          chunk_gradients *d, float *part, head_gradients *totals) {
    for (int64_t t = 0; t < chunk->count; t++) {
        const float d_exponent = fold_lanes(d->exponent[t]);
        const float d_dt = (d->step[t] + d_exponent * chunk->a) * chunk->slope[t];
        pm_cpu_row(gradients->dt, chunk->start + t)[chunk->head] = d_dt;
        totals->a_log += d_exponent * chunk->step[t] * chunk->a;
        totals->skip += d->skip[t];
        totals->dt_bias += d_dt;
        float *d_b = part + (chunk->start + t) * 2 * chunk->states, *d_c = d_b + chunk->states;
        for (int64_t n = 0; n < chunk->states; n += PM_CPU_TILE)
            EACH_LANE(i) {
                d_b[n + i] += d->b[t].of[n + i];
                d_c[n + i] += d->c[t].of[n + i];
            }
    }
}

static int64_t last_start(const pm_cpu *cpu) {
    return (cpu->tokens - 1) / SSD_CHUNK * SSD_CHUNK;
}

VECTORISED static void backward_head(const pm_cpu *cpu, const pm_ssd *op,
                                     const pm_ssd_gradients *gradients, int64_t head,
                                     float *d_states, float *part) {
    head_gradients totals = {0};
    for (int64_t start = last_start(cpu); start >= 0; start -= SSD_CHUNK) {
        ssd_chunk chunk;
        chunk_gradients d = {0};
        load_chunk(&chunk, cpu, op, head, start);
        for (int64_t i = 0; i < op->shape.head_size; i++)
            backward_channel(&chunk, gradients, head * op->shape.head_size + i, d_states, &d);
        finish_chunk(&chunk, gradients, &d, part, &totals);
    }
    pm_cpu_put_sum(&gradients->a_log[head], totals.a_log, gradients->accumulate);
    pm_cpu_put_sum(&gradients->skip[head], totals.skip, gradients->accumulate);
    pm_cpu_put_sum(&gradients->dt_bias[head], totals.dt_bias, gradients->accumulate);
}

// The gradient of the incoming state alone, which depends on no state.
VECTORISED static void summarize_head(const pm_cpu *cpu, const pm_ssd *op, pm_rows d_y,
                                      int64_t head, float *d_states) {
    const int64_t first = head * op->shape.head_size;
    for (int64_t start = last_start(cpu); start >= 0; start -= SSD_CHUNK) {
        ssd_chunk chunk;
        load_chunk(&chunk, cpu, op, head, start);
        for (int64_t channel = first; channel < first + op->shape.head_size; channel++) {
            float *d = channel_row(op, d_states, channel);
            for (int64_t t = chunk.count - 1; t >= 0; t--) {
                const float drive = pm_cpu_row(d_y, start + t)[channel], *c = chunk.c[t].of;
                const float decay = chunk.decay[t];
                for (int64_t n = 0; n < chunk.states; n += PM_CPU_TILE)
                    EACH_LANE(i) d[n + i] = MULTIPLY_ADD(drive, c[n + i], d[n + i]) * decay;
            }
        }
    }
}

static void add_up_parts(const pm_cpu *cpu, const float *parts, pm_rows d_bc) {
    const pm_ssd_shape *shape = &cpu->limits.ssd;
    const int64_t each = parts_of_group(shape), states = shape->states;
#pragma omp parallel for
    for (int64_t token = 0; token < cpu->tokens; token++) {
        float *row = pm_cpu_row(d_bc, token);
        memset(row, 0, (size_t)(2 * shape->groups * states) * sizeof(float));
        for (int64_t part = 0; part < shape->groups * each; part++) {
            const float *terms = parts + (part * cpu->tokens + token) * 2 * states;
            float *d_b = row + part / each * states, *d_c = d_b + shape->groups * states;
            for (int64_t n = 0; n < states; n++) {
                d_b[n] += terms[n];
                d_c[n] += terms[states + n];
            }
        }
    }
}

static void backward_all(const pm_cpu *cpu, const pm_ssd *op, const pm_ssd_gradients *gradients,
                         float *d_states) {
    const pm_ssd_shape *shape = &op->shape;
    const int64_t each = parts_of_group(shape), group_heads = shape->heads / shape->groups;
    const int64_t part_floats = cpu->tokens * 2 * shape->states;
    float *parts = d_states + ssd_state_floats(shape);
#pragma omp parallel for schedule(dynamic)
    for (int64_t index = 0; index < shape->groups * each; index++) {
        float *part = memset(parts + index * part_floats, 0, (size_t)part_floats * sizeof(float));
        for (int64_t head = index % each; head < group_heads; head += each)
            backward_head(cpu, op, gradients, index / each * group_heads + head, d_states, part);
    }
    add_up_parts(cpu, parts, gradients->bc);
}

void pm_cpu_ssd_backward(pm_device *device, const pm_ssd *op, const pm_ssd_gradients *gradients) {
    const pm_cpu *cpu = pm_cpu_for_ssd(device, &op->shape);
    if (!cpu) return;
    float *d_states = pm_cpu_ssd_start(cpu, gradients->state.out);
    if (gradients->mode == PM_FULL) {
        backward_all(cpu, op, gradients, d_states);
    } else {
#pragma omp parallel for schedule(dynamic)
        for (int64_t head = 0; head < op->shape.heads; head++)
            summarize_head(cpu, op, gradients->y, head, d_states);
        if (op->decay) pm_cpu_ssd_write_decay(cpu, op);
    }
    pm_cpu_ssd_finish(cpu, gradients->state.in);
}
