// Maths:  out = weight g / rms(g) for g = in silu(gate), within each group; and its gradient.
// Shapes: in, gate, out [tokens, channels] bf16; weight [channels] fp32.
// Split:  a block takes one group of a token, and a thread one or two units of 8 channels.
// Bytes:  6 for each element forward, 10 backward.
// Floor:  memory bandwidth.
#include "kernels/cuda/fp8/rows.cuh"
#include "kernels/cuda/norm/norm.cuh"
#include "kernels/cuda/runtime/device.cuh"

namespace {

constexpr int MOST_THREADS = 1024, MOST_UNITS = 2;

struct Gated {
    int tokens, groups, group_channels;
    float epsilon;
    const float *weight;
    float *inverse_rms;
    Rows in, gate, out, din{}, dgate{}, dout{};
    float *parts = nullptr;
    pm_fp8_rows fp8{};
};

using Floats8 = Array<float, 8>;

// One of a thread's units. Past the group's end it reads zeros and writes nothing.
struct Unit {
    int channel;
    bool inside;

    DEV Unit(const Gated &n, int index) {
        const int place = 8 * (threadIdx.x + index * blockDim.x);
        channel = blockIdx.x % n.groups * n.group_channels + place;
        inside = place < n.group_channels;
    }
    DEV Pairs4 load(Rows rows, int token) const {
        return inside ? *rows.at<Pairs4>(token, channel) : Pairs4{};
    }
    DEV Pairs4 store(Rows rows, int token, const Floats8 &values) const {
        Pairs4 packed;
        UNROLLED(i, 4) packed[i] = pack(values[2 * i], values[2 * i + 1]);
        store_if(inside, rows.at<Pairs4>(token, channel), packed);
        return packed;
    }
    DEV Floats8 weight(const Gated &n) const {
        Floats8 values =
            inside ? *reinterpret_cast<const Floats8 *>(n.weight + channel) : Floats8{};
        UNROLLED(c, 8) values[c] = floored(values[c]);
        return values;
    }
};

DEV float element(const Pairs4 &unit, int c) {
    return unpack(unit[c / 2], c % 2);
}

template <int UNITS, bool FP8>
__global__ void __launch_bounds__(MOST_THREADS) forward_kernel(const Gated n) {
    await_turn();
    __shared__ float shared[1][WARP];
    const int token = blockIdx.x / n.groups;
    Pairs4 in[UNITS], gate[UNITS];
    UNROLLED(i, UNITS) {
        in[i] = Unit(n, i).load(n.in, token);
        gate[i] = Unit(n, i).load(n.gate, token);
    }
    Floats8 gated[UNITS];
    float squares[1] = {};
    UNROLLED(i, UNITS) {
        const Floats8 weight = Unit(n, i).weight(n);
        UNROLLED(c, 8) {
            const float z = element(gate[i], c), g = element(in[i], c) * floored(z * sigmoid(z));
            squares[0] += g * g;
            gated[i][c] = g * weight[c];
        }
    }
    across_block(squares, 0.f, Add(), shared);
    const float inverse_rms = inverse_rms_of(squares[0], n.group_channels, n.epsilon);
    Pairs4 out[UNITS][1];
    UNROLLED(i, UNITS) {
        UNROLLED(c, 8) gated[i][c] *= inverse_rms;
        out[i][0] = Unit(n, i).store(n.out, token, gated[i]);
    }
    if (threadIdx.x == 0) n.inverse_rms[blockIdx.x] = inverse_rms;
    if (FP8)
        quantize_rows(n.fp8, token, 1, out,
                      [&](int i) { return Unit(n, i).inside ? Unit(n, i).channel : -1; });
}

struct Loaded {
    Pairs4 out, dout, gate;

    DEV void finish(const Gated &n, Unit unit, int token, float inverse_rms, float along) const {
        const Floats8 weight = unit.weight(n);
        Floats8 din, dgate;
        UNROLLED(c, 8) {
            const float z = element(gate, c), open = sigmoid(z), silu = floored(z * open);
            const float normed = element(out, c) * fast_reciprocal(weight[c]);
            const float dnormed = element(dout, c) * weight[c] - normed * along;
            din[c] = dnormed * inverse_rms * silu;
            dgate[c] = dnormed * (normed * fast_reciprocal(silu)) * fmaf(z * open, 1 - open, open);
        }
        unit.store(n.din, token, din);
        unit.store(n.dgate, token, dgate);
    }
};

// Blocks stay resident and stride over the tokens, so that each leaves one row of weight gradients.
template <int UNITS, int THREADS>
__global__ void __launch_bounds__(THREADS) backward_kernel(const Gated n) {
    await_turn();
    __shared__ float shared[2][1][WARP];
    const int row = blockIdx.x / n.groups, rows = gridDim.x / n.groups;
    const float inverse_count = 1.f / n.group_channels;
    Floats8 dweight[UNITS] = {};
    for (int token = row, turn = 0; token < n.tokens; token += rows, turn ^= 1) {
        Loaded loaded[UNITS];
        UNROLLED(i, UNITS) {
            const Unit unit(n, i);
            loaded[i] = {unit.load(n.out, token), unit.load(n.dout, token),
                         unit.load(n.gate, token)};
        }
        const float inverse_rms = n.inverse_rms[int64_t(token) * n.groups + blockIdx.x % n.groups];
        float along[1] = {}; // the part of the gradient that only changes the rms
        UNROLLED(i, UNITS)
            UNROLLED(c, 8) {
                const float product = element(loaded[i].out, c) * element(loaded[i].dout, c);
                along[0] += product;
                dweight[i][c] += product;
            }
        across_block(along, 0.f, Add(), shared[turn]);
        UNROLLED(i, UNITS)
            loaded[i].finish(n, Unit(n, i), token, inverse_rms, along[0] * inverse_count);
    }
    float *part = n.parts + int64_t(row) * n.groups * n.group_channels;
    UNROLLED(i, UNITS) {
        const Unit unit(n, i);
        const Floats8 weight = unit.weight(n);
        UNROLLED(c, 8) dweight[i][c] /= weight[c];
        if (unit.inside) *reinterpret_cast<Floats8 *>(part + unit.channel) = dweight[i];
    }
}

Gated describe(Device &device, const pm_gated_norm &op) {
    const int group_channels = op.channels / op.groups;
    require(device, group_channels % 8 == 0 && group_channels <= 8 * MOST_UNITS * MOST_THREADS,
            "a group of the gated norm needs a multiple of 8 channels, and at most 16,384");
    return {device.batch.tokens, int(op.groups), group_channels, op.epsilon, op.weight,
            op.inverse_rms,      op.in,          op.gate,        op.out};
}

int threads_for(const Gated &n, int units) {
    return pm_round_up(pm_ceil_div(n.group_channels, 8 * units), WARP);
}

struct Shape {
    void (*kernel)(Gated);
    int units, most_threads; // the second fill a multiprocessor's registers
};

// Two units need more registers, and pay where one would leave a block alone on its multiprocessor.
Shape backward_shape(const Gated &n) {
    constexpr int ROOMY_THREADS = 640;
    if (threads_for(n, 1) <= MOST_THREADS / 2)
        return {backward_kernel<1, MOST_THREADS>, 1, MOST_THREADS};
    if (threads_for(n, 2) <= ROOMY_THREADS)
        return {backward_kernel<2, ROOMY_THREADS>, 2, ROOMY_THREADS};
    return {backward_kernel<2, MOST_THREADS>, 2, MOST_THREADS};
}

} // namespace

size_t gated_norm_work_bytes(const Device &device, const pm_limits &limits) {
    const int64_t resident_channels =
        int64_t(device.multiprocessors) * MOST_THREADS * MOST_UNITS * 8;
    return (resident_channels + limits.channels) * sizeof(float);
}

void gated_norm_forward(pm_device *base, const pm_gated_norm *op) {
    Device &device = cuda_device(base);
    Gated n = describe(device, *op);
    if (n.groups == 1) n.fp8 = op->fp8; // then a block has a whole row
    launch(device, "gated norm",
           n.fp8.values.data ? forward_kernel<MOST_UNITS, true> : forward_kernel<MOST_UNITS, false>,
           int64_t(n.tokens) * n.groups, threads_for(n, MOST_UNITS), 0, n);
    const pm_quantize copy = {n.tokens, op->channels, op->out, op->fp8};
    if (n.groups > 1 && op->fp8.values.data) quantize(base, &copy);
}

void gated_norm_backward(pm_device *base, const pm_gated_norm *op,
                         const pm_gated_norm_gradients *gradients) {
    Device &device = cuda_device(base);
    Gated n = describe(device, *op);
    n.din = gradients->in;
    n.dgate = gradients->gate;
    n.dout = gradients->out;
    n.parts = reinterpret_cast<float *>(device.work);
    const Shape shape = backward_shape(n);
    const int threads = threads_for(n, shape.units);
    const int resident = device.multiprocessors * (shape.most_threads / threads);
    const int rows = PM_MIN(PM_MAX(resident / n.groups, 1), n.tokens);
    launch(device, "gated norm gradient", shape.kernel, rows * n.groups, threads, 0, n);
    add_parts(device,
              {n.parts, rows, gradients->accumulate, {gradients->weight}, {int(op->channels)}});
}
