// Maths:  AdamW as PyTorch's, on gradients clipped by their norm; skipped if that is not finite.
// Shapes: weights, moments and gradients [count] fp32; the weights are split, and the moments
//         may be bf16.
// Split:  a thread owns 4 parameters.
// Bytes:  16 read and 12 written for each parameter; with bf16 moments, 12 and 8.
// Floor:  memory bandwidth.
#include "kernels/cuda/primitives/maths.cuh"
#include "kernels/cuda/runtime/device.cuh"
#include "kernels/moments.h"

namespace {

constexpr int THREADS = 256;

template <bool BF16> DEV Floats4 load_moments(const void *all, int64_t first) {
    if (!BF16) return floats4(static_cast<const float *>(all) + first);
    const Array<bf16, 4> stored = static_cast<const Array<bf16, 4> *>(all)[first / 4];
    Floats4 values;
    UNROLLED(i, 4) values[i] = pm_widen_moment(stored[i]);
    return values;
}

template <bool BF16>
DEV void store_moments(const pm_adamw &op, int64_t first, const Floats4 &momentum,
                       const Floats4 &variance) {
    if constexpr (BF16) {
        Array<bf16, 4> rounded[2];
        UNROLLED(i, 4) {
            const uint32_t noise = pm_rounding_noise(op.step_key, op.first_index + first + i);
            rounded[0][i] = pm_round_moment(momentum[i], noise);
            rounded[1][i] = pm_round_moment(variance[i], noise >> 16);
        }
        static_cast<Array<bf16, 4> *>(op.momentum)[first / 4] = rounded[0];
        static_cast<Array<bf16, 4> *>(op.variance)[first / 4] = rounded[1];
    } else {
        floats4(static_cast<float *>(op.momentum) + first) = momentum;
        floats4(static_cast<float *>(op.variance) + first) = variance;
    }
}

template <bool BF16_MOMENTS>
__global__ void __launch_bounds__(THREADS)
    adamw_kernel(const pm_adamw op, float step_size, float variance_scale) {
    await_turn();
    const int64_t first = 4 * (blockIdx.x * int64_t(THREADS) + threadIdx.x);
    if (first >= op.count) return;
    const Floats4 gradients = floats4(op.gradients + first);
    const Halves4 stored(op.weights, first);
    Floats4 weights = stored.load(), momentum = load_moments<BF16_MOMENTS>(op.momentum, first),
            variance = load_moments<BF16_MOMENTS>(op.variance, first);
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
    store_moments<BF16_MOMENTS>(op, first, momentum, variance);
}

} // namespace

void adamw(pm_device *device, const pm_adamw *op) {
    const float step_size = op->rate / (1 - pow(double(op->beta1), double(op->step)));
    const float variance_scale = 1 / (1 - pow(double(op->beta2), double(op->step)));
    launch(cuda_device(device), "AdamW",
           op->bf16_moments ? adamw_kernel<true> : adamw_kernel<false>,
           pm_ceil_div(op->count, 4 * THREADS), THREADS, 0, *op, step_size, variance_scale);
}
