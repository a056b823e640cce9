#include "kernels/cpu/lanes.h"

VECTORISED static void forward_token(const pm_softplus *op, int64_t token) {
    const float *delta = pm_cpu_row(op->delta, token), *bias = op->bias;
    float *dt = pm_cpu_row(op->dt, token);
    int64_t channels = op->channels;
#pragma omp simd
    for (int64_t i = 0; i < channels; i++) dt[i] = softplus(delta[i] + bias[i]);
}

void pm_cpu_softplus(pm_device *device, const pm_softplus *op) {
    if (op->product) pm_cpu_matmul(device, op->product);
    const pm_cpu *cpu = pm_cpu_for_batch(device, "softplus", op->channels);
    if (!cpu) return;
#pragma omp parallel for
    for (int64_t token = 0; token < cpu->tokens; token++) forward_token(op, token);
}
