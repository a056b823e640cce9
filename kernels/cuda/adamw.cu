// Maths:  AdamW as PyTorch's, on gradients clipped by their norm; skipped if that is not finite.
// Shapes: weights, moments and gradients [count] fp32; the weights are split.
// Split:  a thread owns 4 parameters.
// Bytes:  16 read and 12 written for each parameter.
// Floor:  memory bandwidth.
#include "kernels/cuda/primitives/maths.cuh"
#include "kernels/cuda/runtime/device.cuh"

namespace {

constexpr int THREADS = 256;

__global__ void __launch_bounds__(THREADS)
    adamw_kernel(const pm_adamw op, float step_size, float variance_scale) {
    await_turn();
    const int64_t first = 4 * (blockIdx.x * int64_t(THREADS) + threadIdx.x);
    if (first >= op.count) return;
    const Floats4 gradients = floats4(op.gradients + first);
    const Halves4 stored(op.weights, first);
    Floats4 weights = stored.load(), momentum = floats4(op.momentum + first),
            variance = floats4(op.variance + first);
    const float kept = op.decays[first / PM_PARAMETER_BLOCK] ? 1 - op.rate * op.weight_decay : 1;
    const double squares = *op.gradient_squares;
    if (!isfinite(squares)) return;
    const float clip =
        op.clip_norm > 0 ? fminf(1.f, op.clip_norm / (sqrtf(float(squares)) + 1e-6f)) : 1;
    UNROLLED(i, 4) {
        const float gradient = clip * gradients[i];
        momentum[i] = op.beta1 * momentum[i] + (1 - op.beta1) * gradient;
        variance[i] = op.beta2 * variance[i] + (1 - op.beta2) * gradient * gradient;
        weights[i] = kept * weights[i] -
                     step_size * momentum[i] / (sqrtf(variance[i] * variance_scale) + op.epsilon);
    }
    stored.store(weights);
    floats4(op.momentum + first) = momentum;
    floats4(op.variance + first) = variance;
}

} // namespace

void adamw(pm_device *device, const pm_adamw *op) {
    const float step_size = op->rate / (1 - pow(double(op->beta1), double(op->step)));
    const float variance_scale = 1 / (1 - pow(double(op->beta2), double(op->step)));
    launch(cuda_device(device), "AdamW", adamw_kernel, pm_ceil_div(op->count, 4 * THREADS), THREADS,
           0, *op, step_size, variance_scale);
}
