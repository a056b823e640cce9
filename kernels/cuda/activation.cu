// Maths:  out = silu(gate) up, or max(in, 0)^2; and the gradient, which writes `out` again.
// Shapes: in [tokens, 2 channels] or [tokens, channels], and out [tokens, channels], in bf16.
// Split:  a thread takes 8 channels of one token. For an FP8 copy it takes 16, and a block a row.
// Bytes:  reads and writes each element once.
// Floor:  memory bandwidth.
#include "kernels/cuda/fp8/rows.cuh"
#include "kernels/cuda/runtime/device.cuh"

namespace {

constexpr int THREADS = 256, ROW_UNITS = 2, MOST_ROW_THREADS = 1024;

struct Activation {
    int tokens, channels;
    Rows in, out, din, dout;
    pm_fp8_rows fp8; // of `out` going forward, and of `din` going back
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

// Eight channels of a token. The results take the places of the inputs.
template <pm_activation_kind KIND, bool BACKWARD> struct Unit {
    Pairs4 in{}, up{}, out{};

    DEV void load(const Activation &a, int token, int channel) {
        in = *a.in.at<Pairs4>(token, channel);
        if (KIND == PM_SWIGLU) up = *a.in.at<Pairs4>(token, a.channels + channel);
        if (BACKWARD) out = *a.dout.at<Pairs4>(token, channel);
    }
    DEV void activate() {
        UNROLLED(i, 4) {
            const Point low = evaluate<KIND>(unpack(in[i], 0), unpack(up[i], 0));
            const Point high = evaluate<KIND>(unpack(in[i], 1), unpack(up[i], 1));
            in[i] = pack(unpack(out[i], 0) * low.slope, unpack(out[i], 1) * high.slope);
            up[i] = pack(unpack(out[i], 0) * low.up_slope, unpack(out[i], 1) * high.up_slope);
            out[i] = pack(low.value, high.value);
        }
    }
    DEV void store(const Activation &a, int token, int channel, bool fp8_alone) const {
        if (BACKWARD || !fp8_alone) *a.out.at<Pairs4>(token, channel) = out;
        if (!BACKWARD || fp8_alone) return;
        *a.din.at<Pairs4>(token, channel) = in;
        if (KIND == PM_SWIGLU) *a.din.at<Pairs4>(token, a.channels + channel) = up;
    }
};

template <pm_activation_kind KIND, bool BACKWARD>
__global__ void __launch_bounds__(THREADS) activation_kernel(const Activation a) {
    await_turn();
    const int64_t index = blockIdx.x * int64_t(THREADS) + threadIdx.x;
    const int token = index / (a.channels / 8), channel = index % (a.channels / 8) * 8;
    if (token >= a.tokens) return;
    Unit<KIND, BACKWARD> unit;
    unit.load(a, token, channel);
    unit.activate();
    unit.store(a, token, channel, false);
}

template <pm_activation_kind KIND, bool BACKWARD>
__global__ void __launch_bounds__(MOST_ROW_THREADS) fp8_kernel(const Activation a) {
    await_turn();
    constexpr int HALVES = BACKWARD && KIND == PM_SWIGLU ? 2 : 1;
    const int token = blockIdx.x;
    const auto column_of = [&](int i) {
        const int channel = 8 * (threadIdx.x + i % ROW_UNITS * blockDim.x);
        return channel < a.channels ? i / ROW_UNITS * a.channels + channel : -1;
    };
    Unit<KIND, BACKWARD> units[ROW_UNITS];
    UNROLLED(i, ROW_UNITS)
        if (column_of(i) >= 0) units[i].load(a, token, column_of(i));
    Pairs4 held[HALVES * ROW_UNITS][1];
    UNROLLED(i, ROW_UNITS) {
        units[i].activate();
        if (column_of(i) >= 0) units[i].store(a, token, column_of(i), a.fp8.alone);
        held[i][0] = BACKWARD ? units[i].in : units[i].out;
        if constexpr (HALVES == 2) held[ROW_UNITS + i][0] = units[i].up;
    }
    quantize_rows(a.fp8, token, 1, held, column_of);
}

template <bool BACKWARD>
void activate(Device &device, const pm_activation &op, const pm_activation_gradients &gradients) {
    const bool gated = op.kind == PM_SWIGLU;
    const Activation a{int(op.tokens),
                       int(op.channels),
                       op.in,
                       op.out,
                       gradients.in,
                       gradients.out,
                       BACKWARD ? gradients.fp8 : op.fp8};
    const int64_t row_threads = pm_round_up(pm_ceil_div(op.channels, 8 * ROW_UNITS), WARP);
    if (a.fp8.values.data && row_threads <= MOST_ROW_THREADS)
        return launch(device, "activation",
                      gated ? fp8_kernel<PM_SWIGLU, BACKWARD>
                            : fp8_kernel<PM_RELU_SQUARED, BACKWARD>,
                      op.tokens, row_threads, 0, a);
    launch(device, "activation",
           gated ? activation_kernel<PM_SWIGLU, BACKWARD>
                 : activation_kernel<PM_RELU_SQUARED, BACKWARD>,
           pm_ceil_div(op.tokens * (op.channels / 8), THREADS), THREADS, 0, a);
    const pm_quantize copy = {op.tokens, (BACKWARD && gated ? 2 : 1) * op.channels,
                              BACKWARD ? gradients.in : op.out, a.fp8};
    if (a.fp8.values.data) quantize(&device, &copy);
}

} // namespace

void activation_forward(pm_device *device, const pm_activation *op) {
    activate<false>(cuda_device(device), *op, {});
}

void activation_backward(pm_device *device, const pm_activation *op,
                         const pm_activation_gradients *gradients) {
    activate<true>(cuda_device(device), *op, *gradients);
}
