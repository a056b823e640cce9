// An MLP's activation. Each element is read before its place is written, so rows may be shared.
#include "kernels/cpu/lanes.h"

INLINED float relu(float x) {
    return choose(x < 0, 0, x);
}

VECTORISED static void forward_token(const pm_activation *op, int64_t token) {
    const int64_t channels = op->channels;
    const float *in = pm_cpu_row(op->in, token);
    float *out = pm_cpu_row(op->out, token);
    if (op->kind == PM_SWIGLU) {
#pragma omp simd
        for (int64_t i = 0; i < channels; i++) out[i] = in[i] * sigmoid(in[i]) * in[channels + i];
    } else {
#pragma omp simd
        for (int64_t i = 0; i < channels; i++) out[i] = relu(in[i]) * relu(in[i]);
    }
}

VECTORISED static void backward_token(const pm_activation *op,
                                      const pm_activation_gradients *gradients, int64_t token) {
    const int64_t channels = op->channels;
    const float *in = pm_cpu_row(op->in, token), *d_out = pm_cpu_row(gradients->out, token);
    float *out = pm_cpu_row(op->out, token), *d_in = pm_cpu_row(gradients->in, token);
    if (op->kind == PM_SWIGLU) {
#pragma omp simd
        for (int64_t i = 0; i < channels; i++) {
            const float gate = in[i], up = in[channels + i], open = sigmoid(gate), d = d_out[i];
            d_in[i] = d * up * silu_slope(gate, open);
            d_in[channels + i] = d * (gate * open);
            out[i] = gate * open * up;
        }
    } else {
#pragma omp simd
        for (int64_t i = 0; i < channels; i++) {
            const float positive = relu(in[i]);
            d_in[i] = 2 * positive * d_out[i];
            out[i] = positive * positive;
        }
    }
}

void pm_cpu_activation_forward(pm_device *device, const pm_activation *op) {
    if (!pm_cpu_if_sound(device)) return;
#pragma omp parallel for
    for (int64_t token = 0; token < op->tokens; token++) forward_token(op, token);
    pm_cpu_fill_fp8(device, op->fp8, op->out, op->tokens, op->channels);
}

void pm_cpu_activation_backward(pm_device *device, const pm_activation *op,
                                const pm_activation_gradients *gradients) {
    if (!pm_cpu_if_sound(device)) return;
#pragma omp parallel for
    for (int64_t token = 0; token < op->tokens; token++) backward_token(op, gradients, token);
    const int64_t inputs = (op->kind == PM_SWIGLU ? 2 : 1) * op->channels;
    pm_cpu_fill_fp8(device, gradients->fp8, gradients->in, op->tokens, inputs);
}
