// The SSD as its plain recurrence, which the two directions share.
//
// A thread owns a head, and goes a chunk of tokens at a time and within it a channel at a time,
// with that channel's states side by side. Forward saves the state before each chunk; backward
// replays a chunk from it, to the same bits, and then walks the chunk in reverse.
#pragma once

#include <string.h>

#include "kernels/cpu/lanes.h"

enum { SSD_CHUNK = 64 }; // tokens

typedef struct {
    _Alignas(64) float of[PM_SSD_MORE_STATES];
} channel_state;

// One head's share of the tokens from `start` on.
typedef struct {
    const pm_cpu *cpu;
    const pm_ssd *op;
    int64_t head, start, count, states;
    float a; // -exp(a_log)
    float step[SSD_CHUNK], decay[SSD_CHUNK];
    float slope[SSD_CHUNK]; // of the step in dt
    // Copied, since rows that lie a power of two apart would evict each other from the cache.
    channel_state b[SSD_CHUNK], c[SSD_CHUNK];
} ssd_chunk;

INLINED void load_chunk(ssd_chunk *chunk, const pm_cpu *cpu, const pm_ssd *op, int64_t head,
                        int64_t start) {
    const pm_ssd_shape *shape = &op->shape;
    const int64_t group = head / (shape->heads / shape->groups);
    const size_t state_bytes = (size_t)shape->states * sizeof(float);
    chunk->cpu = cpu;
    chunk->op = op;
    chunk->head = head;
    chunk->start = start;
    chunk->count = PM_MIN(SSD_CHUNK, cpu->tokens - start);
    chunk->states = shape->states;
    chunk->a = -expf(op->a_log[head]);
    for (int64_t t = 0; t < chunk->count; t++) {
        const float biased = pm_cpu_row(op->dt, start + t)[head] + op->dt_bias[head];
        const float step = softplus(biased), *bc = pm_cpu_row(op->bc, start + t);
        const bool low = step < op->least_step;
        const bool high = step > op->most_step;
        chunk->step[t] = choose(low, op->least_step, choose(high, op->most_step, step));
        chunk->slope[t] = choose(low || high, 0, sigmoid(biased));
        chunk->decay[t] = exp_nonpositive(chunk->step[t] * chunk->a);
        memcpy(chunk->b[t].of, bc + group * shape->states, state_bytes);
        memcpy(chunk->c[t].of, bc + (shape->groups + group) * shape->states, state_bytes);
    }
}

// The state that token t of the chunk starts from, given the one that the token before it left.
INLINED const channel_state *entering(const ssd_chunk *chunk, int64_t t,
                                      const channel_state *left) {
    static const channel_state zeros;
    return pm_cpu_resets(chunk->cpu, chunk->start + t) ? &zeros : left;
}

// `after` may be `left`.
INLINED void advance_state(const ssd_chunk *chunk, int64_t t, float x, const channel_state *left,
                           channel_state *after) {
    const float *before = entering(chunk, t, left)->of, *b = chunk->b[t].of;
    const float decay = chunk->decay[t], input = chunk->step[t] * x;
    for (int64_t n = 0; n < chunk->states; n += PM_CPU_TILE)
        EACH_LANE(i) after->of[n + i] = MULTIPLY_ADD(decay, before[n + i], input * b[n + i]);
}

// By halves, which is much quicker than one lane after another. Overwrites the values.
INLINED float fold_lanes(lanes values) {
#pragma GCC unroll 5
    for (int half = PM_CPU_TILE / 2; half > 0; half /= 2)
#pragma omp simd
        for (int i = 0; i < half; i++) values[i] += values[half + i];
    return values[0];
}

// A channel's row in an array of [channels, states].
INLINED float *channel_row(const pm_ssd *op, float *array, int64_t channel) {
    return array + channel * op->shape.states;
}

INLINED float *saved_row(const ssd_chunk *chunk, int64_t channel) {
    const pm_ssd_shape *shape = &chunk->op->shape;
    const int64_t earlier = chunk->start / SSD_CHUNK * shape->heads * shape->head_size;
    return channel_row(chunk->op, chunk->op->saved, earlier + channel);
}

// The states of all channels, which are kept in the scratch while a direction runs. They start as
// `from`, or as zeros if that is NULL.
float *pm_cpu_ssd_start(const pm_cpu *cpu, const float *from);
void pm_cpu_ssd_finish(const pm_cpu *cpu, float *to); // takes NULL
void pm_cpu_ssd_write_decay(const pm_cpu *cpu, const pm_ssd *op);

static inline int64_t ssd_state_floats(const pm_ssd_shape *shape) {
    return shape->heads * shape->head_size * shape->states;
}
