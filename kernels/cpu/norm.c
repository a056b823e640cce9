#include <string.h>

#include "kernels/cpu/norm.h"

size_t pm_cpu_norm_scratch_bytes(const pm_limits *limits) {
    return PM_CPU_PARTS * (size_t)PM_MAX(limits->width, limits->channels) * sizeof(double);
}

VECTORISED static void forward_token(const pm_norm *op, int64_t token) {
    int64_t width = op->width;
    const float *residual = op->residual + token * width;
    float *normed = (float *)op->normed + token * width;
    float inverse_rms = inverse_rms_of(residual, width, op->epsilon);
    const float *weight = op->weight;
#pragma omp simd
    for (int64_t i = 0; i < width; i++) normed[i] = residual[i] * inverse_rms * floored(weight[i]);
    op->inverse_rms[token] = inverse_rms;
}

void pm_cpu_norm_forward(pm_device *device, const pm_norm *op) {
    const pm_cpu *cpu = pm_cpu_for_batch(device, "norm", op->width);
    if (!cpu) return;
#pragma omp parallel for
    for (int64_t token = 0; token < cpu->tokens; token++) forward_token(op, token);
    pm_cpu_fill_fp8(device, op->fp8, (pm_rows){op->normed, op->width}, cpu->tokens, op->width);
}

VECTORISED static void backward_token(const pm_norm *op, const pm_norm_gradients *gradients,
                                      int64_t token, double *d_weight) {
    int64_t width = op->width;
    const float *weights = op->weight, *normed = (const float *)op->normed + token * width;
    const float *d_normed = (const float *)gradients->normed + token * width;
    float *d_residual = gradients->residual + token * width;
    float inverse_rms = op->inverse_rms[token];
    float overlap = dot(d_normed, normed, width) / (float)width;
    size_t row_bytes = (size_t)width * sizeof(float);
    if (gradients->fresh_residual) memset(d_residual, 0, row_bytes);
#pragma omp simd
    for (int64_t i = 0; i < width; i++) {
        float weight = floored(weights[i]), unit = normed[i] / weight;
        d_weight[i] += d_normed[i] * unit;
        d_residual[i] += inverse_rms * (d_normed[i] * weight - unit * overlap);
    }
    if (gradients->narrowed)
        memcpy((float *)gradients->narrowed + token * width, d_residual, row_bytes);
}

void pm_cpu_norm_backward(pm_device *device, const pm_norm *op,
                          const pm_norm_gradients *gradients) {
    for (int i = 0; i < gradients->beside.count; i++)
        pm_cpu_matmul(device, &gradients->beside.each[i]);
    const pm_cpu *cpu = pm_cpu_for_batch(device, "norm", op->width);
    if (!cpu) return;
    double *partial_sums = cpu->partial_sums;
    int64_t parts = PM_MIN(PM_CPU_PARTS, cpu->tokens);
#pragma omp parallel for
    for (int64_t part = 0; part < parts; part++) {
        double *d_weight = partial_sums + part * op->width;
        memset(d_weight, 0, (size_t)op->width * sizeof(double));
        int64_t end = cpu->tokens * (part + 1) / parts;
        for (int64_t token = cpu->tokens * part / parts; token < end; token++)
            backward_token(op, gradients, token, d_weight);
    }
    put_column_sums(partial_sums, parts, op->width, gradients->weight, gradients->accumulate);
    pm_cpu_fill_fp8(device, gradients->fp8, (pm_rows){gradients->residual, op->width}, cpu->tokens,
                    op->width);
}
