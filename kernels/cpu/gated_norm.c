#include <string.h>

#include "kernels/cpu/norm.h"

VECTORISED static void forward_group(const pm_gated_norm *op, int64_t token, int64_t group) {
    const int64_t count = op->channels / op->groups, first = group * count;
    const float *in = pm_cpu_row(op->in, token) + first, *weight = op->weight + first;
    const float *gate = pm_cpu_row(op->gate, token) + first;
    float *out = pm_cpu_row(op->out, token) + first;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) out[i] = in[i] * floored(gate[i] * sigmoid(gate[i]));
    const float inverse_rms = inverse_rms_of(out, count, op->epsilon);
#pragma omp simd
    for (int64_t i = 0; i < count; i++) out[i] = out[i] * inverse_rms * floored(weight[i]);
    op->inverse_rms[token * op->groups + group] = inverse_rms;
}

void pm_cpu_gated_norm_forward(pm_device *device, const pm_gated_norm *op) {
    const pm_cpu *cpu = pm_cpu_for_batch(device, "gated norm", op->channels);
    if (!cpu) return;
#pragma omp parallel for
    for (int64_t token = 0; token < cpu->tokens; token++)
        for (int64_t group = 0; group < op->groups; group++) forward_group(op, token, group);
    pm_cpu_fill_fp8(device, op->fp8, op->out, cpu->tokens, op->channels);
}

VECTORISED static void backward_group(const pm_gated_norm *op,
                                      const pm_gated_norm_gradients *gradients, int64_t token,
                                      int64_t group, double *d_weights) {
    const int64_t count = op->channels / op->groups, first = group * count;
    const float *out = pm_cpu_row(op->out, token) + first, *weights = op->weight + first;
    const float *gate = pm_cpu_row(op->gate, token) + first;
    const float *d_out = pm_cpu_row(gradients->out, token) + first;
    float *d_in = pm_cpu_row(gradients->in, token) + first;
    float *d_gate = pm_cpu_row(gradients->gate, token) + first;
    const float inverse_rms = op->inverse_rms[token * op->groups + group];
    const float overlap = dot(d_out, out, count) / (float)count;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        const float open = sigmoid(gate[i]), silu = floored(gate[i] * open);
        const float weight = floored(weights[i]), unit = out[i] / weight;
        const float d_unit = d_out[i] * weight - unit * overlap;
        d_weights[first + i] += d_out[i] * unit;
        d_gate[i] = d_unit * (unit / silu) * silu_slope(gate[i], open);
        d_in[i] = d_unit * inverse_rms * silu;
    }
}

void pm_cpu_gated_norm_backward(pm_device *device, const pm_gated_norm *op,
                                const pm_gated_norm_gradients *gradients) {
    const pm_cpu *cpu = pm_cpu_for_batch(device, "gated norm", op->channels);
    if (!cpu) return;
    double *partial_sums = cpu->partial_sums;
    const int64_t parts = PM_MIN(PM_CPU_PARTS, cpu->tokens);
#pragma omp parallel for
    for (int64_t part = 0; part < parts; part++) {
        double *d_weights = partial_sums + part * op->channels;
        memset(d_weights, 0, (size_t)op->channels * sizeof(double));
        const int64_t end = cpu->tokens * (part + 1) / parts;
        for (int64_t token = cpu->tokens * part / parts; token < end; token++)
            for (int64_t group = 0; group < op->groups; group++)
                backward_group(op, gradients, token, group, d_weights);
    }
    put_column_sums(partial_sums, parts, op->channels, gradients->weight, gradients->accumulate);
}
