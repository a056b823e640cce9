#include "kernels/cpu/ssd.h"

size_t pm_cpu_ssd_saved_bytes(const pm_device *device, int64_t tokens, const pm_ssd_shape *shape) {
    (void)device;
    return (size_t)(pm_ceil_div(tokens, SSD_CHUNK) * ssd_state_floats(shape)) * sizeof(float);
}

static size_t state_bytes(const pm_cpu *cpu) {
    return (size_t)ssd_state_floats(&cpu->limits.ssd) * sizeof(float);
}

float *pm_cpu_ssd_start(const pm_cpu *cpu, const float *from) {
    return from ? memcpy(cpu->partial_sums, from, state_bytes(cpu))
                : memset(cpu->partial_sums, 0, state_bytes(cpu));
}

void pm_cpu_ssd_finish(const pm_cpu *cpu, float *to) {
    if (to) memcpy(to, cpu->partial_sums, state_bytes(cpu));
}

void pm_cpu_ssd_write_decay(const pm_cpu *cpu, const pm_ssd *op) {
    const int64_t count = op->shape.head_size * op->shape.states;
#pragma omp parallel for
    for (int64_t head = 0; head < op->shape.heads; head++) {
        double exponent = 0;
        for (int64_t start = 0; start < cpu->tokens; start += SSD_CHUNK) {
            ssd_chunk chunk;
            load_chunk(&chunk, cpu, op, head, start);
            for (int64_t t = 0; t < chunk.count; t++) exponent += chunk.step[t] * chunk.a;
        }
        const float decay = (float)exp(exponent);
        for (int64_t i = 0; i < count; i++) op->decay[head * count + i] = decay;
    }
}

INLINED void forward_channel(const ssd_chunk *chunk, int64_t channel, float *states) {
    const pm_ssd *op = chunk->op;
    const size_t bytes = (size_t)chunk->states * sizeof(float);
    channel_state state;
    memcpy(state.of, channel_row(op, states, channel), bytes);
    if (op->mode == PM_FULL && op->saved) memcpy(saved_row(chunk, channel), state.of, bytes);
    for (int64_t t = 0; t < chunk->count; t++) {
        const float x = pm_cpu_row(op->x, chunk->start + t)[channel];
        advance_state(chunk, t, x, &state, &state);
        if (op->mode == PM_SUMMARY) continue;
        lanes y = {0};
        for (int64_t n = 0; n < chunk->states; n += PM_CPU_TILE)
            EACH_LANE(i) y[i] = MULTIPLY_ADD(state.of[n + i], chunk->c[t].of[n + i], y[i]);
        pm_cpu_row(op->y, chunk->start + t)[channel] = fold_lanes(y) + op->skip[chunk->head] * x;
    }
    memcpy(channel_row(op, states, channel), state.of, bytes);
}

VECTORISED static void forward_head(const pm_cpu *cpu, const pm_ssd *op, int64_t head,
                                    float *states) {
    for (int64_t start = 0; start < cpu->tokens; start += SSD_CHUNK) {
        ssd_chunk chunk;
        load_chunk(&chunk, cpu, op, head, start);
        for (int64_t i = 0; i < op->shape.head_size; i++)
            forward_channel(&chunk, head * op->shape.head_size + i, states);
    }
}

void pm_cpu_ssd_forward(pm_device *device, const pm_ssd *op) {
    const pm_cpu *cpu = pm_cpu_for_ssd(device, &op->shape);
    if (!cpu) return;
    float *states = pm_cpu_ssd_start(cpu, op->state.in);
#pragma omp parallel for schedule(dynamic)
    for (int64_t head = 0; head < op->shape.heads; head++) forward_head(cpu, op, head, states);
    pm_cpu_ssd_finish(cpu, op->state.out);
    if (op->mode == PM_SUMMARY && op->decay) pm_cpu_ssd_write_decay(cpu, op);
}
