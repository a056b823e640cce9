// Maths:  out = silu(gate) up, or max(in, 0)^2; and the gradient, which writes `out` again.
// Shapes: in [tokens, 2 channels] or [tokens, channels], and out [tokens, channels], in bf16.
// Split:  a thread takes 8 channels of one token.
// Bytes:  reads and writes each element once.
// Floor:  memory bandwidth.
#include "kernels/cuda/primitives/maths.cuh"
#include "kernels/cuda/runtime/device.cuh"

namespace {

constexpr int THREADS = 256;

struct Activation {
    int tokens, channels;
    Rows in, out, din, dout;
};

struct Point {
    float value, slope, up_slope;
};

template <pm_activation_kind KIND> DEV Point evaluate(float in, float up) {
    if (KIND == PM_RELU_SQUARED) {
        const float positive = in < 0 ? 0 : in; // passes NaN on
        return {positive * positive, 2 * positive, 0};
    }
    const float open = sigmoid(in), silu = in * open;
    return {silu * up, fmaf(silu, 1 - open, open) * up, silu};
}

template <pm_activation_kind KIND, bool BACKWARD>
__global__ void __launch_bounds__(THREADS) activation_kernel(const Activation a) {
    await_turn();
    const int64_t index = blockIdx.x * int64_t(THREADS) + threadIdx.x;
    const int token = index / (a.channels / 8), channel = index % (a.channels / 8) * 8;
    if (token >= a.tokens) return;
    Pairs4 in = *a.in.at<Pairs4>(token, channel), up{}, out{};
    if (KIND == PM_SWIGLU) up = *a.in.at<Pairs4>(token, a.channels + channel);
    if (BACKWARD) out = *a.dout.at<Pairs4>(token, channel);
    UNROLLED(i, 4) { // the gradients take the places of their values
        const Point low = evaluate<KIND>(unpack(in[i], 0), unpack(up[i], 0));
        const Point high = evaluate<KIND>(unpack(in[i], 1), unpack(up[i], 1));
        in[i] = pack(unpack(out[i], 0) * low.slope, unpack(out[i], 1) * high.slope);
        up[i] = pack(unpack(out[i], 0) * low.up_slope, unpack(out[i], 1) * high.up_slope);
        out[i] = pack(low.value, high.value);
    }
    *a.out.at<Pairs4>(token, channel) = out;
    if (BACKWARD) *a.din.at<Pairs4>(token, channel) = in;
    if (BACKWARD && KIND == PM_SWIGLU) *a.din.at<Pairs4>(token, a.channels + channel) = up;
}

template <bool BACKWARD>
void activate(Device &device, const pm_activation &op, const pm_activation_gradients &gradients) {
    const int tokens = op.tokens;
    launch(device, "activation",
           op.kind == PM_SWIGLU ? activation_kernel<PM_SWIGLU, BACKWARD>
                                : activation_kernel<PM_RELU_SQUARED, BACKWARD>,
           pm_ceil_div(tokens * (op.channels / 8), THREADS), THREADS, 0,
           Activation{tokens, int(op.channels), op.in, op.out, gradients.in, gradients.out});
}

} // namespace

void activation_forward(pm_device *device, const pm_activation *op) {
    activate<false>(cuda_device(device), *op, {});
}

void activation_backward(pm_device *device, const pm_activation *op,
                         const pm_activation_gradients *gradients) {
    activate<true>(cuda_device(device), *op, *gradients);
}
