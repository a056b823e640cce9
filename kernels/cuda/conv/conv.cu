// Maths:  u[t] = silu(bias + sum_k weight[k] x[t-3+k]), without taps before a document's start.
// Shapes: x, u [tokens, channels] bf16; weight [channels, 4] fp32; states [3, channels] fp32.
// Split:  a thread owns 4 channels and walks a span of tokens, its window in registers.
// Bytes:  forward reads x and writes u; backward reads x and u's gradient and writes x's.
// Floor:  memory bandwidth.
//
// The incoming state stands in for tokens -3 to -1, and their gradient is the state's.
#include "kernels/cuda/conv/conv.cuh"

namespace {

constexpr int WARPS = 4; // of a block: consecutive spans of the same channels
constexpr int FORWARD_SPAN = 32, FORWARD_GROUP = 16; // a group's loads are in flight together
constexpr int BACKWARD_SPAN = PART_TOKENS / WARPS, BACKWARD_GROUP = 8;

struct Place {
    int channel, block_span, first;
    DEV Place(const Conv &conv, int span) {
        const int across = (conv.channels + BLOCK_CHANNELS - 1) / BLOCK_CHANNELS;
        channel = blockIdx.x % across * BLOCK_CHANNELS + threadIdx.x % WARP * 4;
        block_span = blockIdx.x / across;
        first = (block_span * WARPS + threadIdx.x / WARP) * span;
    }
    DEV bool inside(const Conv &conv) const {
        return channel < conv.channels && first < conv.tokens;
    }
};

// Past the end it repeats the last row.
template <int COUNT>
DEV void load_group(Pairs2 (&values)[COUNT], Rows rows, int first, int end, int channel) {
    Pairs2 *from = rows.at<Pairs2>(first, channel);
    UNROLLED(i, COUNT) values[i] = *rows.below(from, min(i, end - 1 - first));
}

__global__ void __launch_bounds__(WARPS *WARP, 5) forward_kernel(const Conv conv) {
    await_turn();
    const Place place(conv, FORWARD_SPAN);
    if (!place.inside(conv)) return;
    const int end = min(place.first + FORWARD_SPAN, conv.tokens);
    Window window(conv, place.first, place.channel);
#pragma unroll 1
    for (int first = place.first; first < end; first += FORWARD_GROUP) {
        Pairs2 x[FORWARD_GROUP];
        load_group(x, conv.x, first, end, place.channel);
        const Reaches<FORWARD_GROUP> reaches(conv.reach + first);
        Pairs2 *to = conv.u.at<Pairs2>(first, place.channel);
        UNROLLED(i, FORWARD_GROUP) {
            Floats4 u = window.advance(unpack(x[i]), reaches[i]);
            UNROLLED(c, 4) u[c] = silu_of_twice(u[c]);
            store_if(first + i < end, conv.u.below(to, i), pack(u));
        }
    }
}

__global__ void state_kernel(const Conv conv) {
    await_turn();
    const int first = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
    if (first >= HISTORY * conv.channels) return;
    const int token = conv.tokens - HISTORY + first / conv.channels;
    floats4(conv.state.out + first) =
        token >= conv.carried_from ? load_x(conv, token, first % conv.channels) : Floats4{};
}

// The general store, for the tokens at either end of the micro-batch.
DEV void store_edge(const Conv &conv, int token, int channel, Floats4 dx) {
    const int row = token - (conv.tokens - HISTORY);
    if (conv.dstate.out && row >= 0 && token >= conv.carried_from) {
        const Floats4 carried = floats4(conv.dstate.out + row * conv.channels + channel);
        UNROLLED(c, 4) dx[c] += carried[c];
    }
    if (token < 0 && conv.dstate.in)
        floats4(conv.dstate.in + (token + HISTORY) * conv.channels + channel) = dx;
    if (token >= 0 && conv.dx.data) *conv.dx.at<Pairs2>(token, channel) = pack(dx);
}

template <bool OWN>
DEV void take_one(GradientWindow &window, const Conv &conv, int token, int channel) {
    window.take<OWN>(load_x(conv, token, channel), unpack(*conv.du.at<Pairs2>(token, channel)),
                     conv.reach[token]);
}

DEV void take_group(GradientWindow &window, const Conv &conv, int first, int channel) {
    Pairs2 x[BACKWARD_GROUP], du[BACKWARD_GROUP];
    load_group(x, conv.x, first, first + BACKWARD_GROUP, channel);
    load_group(du, conv.du, first, first + BACKWARD_GROUP, channel);
    const Reaches<BACKWARD_GROUP> reaches(conv.reach + first);
    Pairs2 *to = conv.dx.at<Pairs2>(first - HISTORY, channel);
    UNROLLED(i, BACKWARD_GROUP) {
        window.take<true>(unpack(x[i]), unpack(du[i]), reaches[i]);
        *conv.dx.below(to, i) = pack(window.dx[HISTORY]);
    }
}

// Writes the gradients of the span's tokens, shifted three back; the last span adds the rest.
DEV void walk_span(const Conv &conv, int first, int end, int channel, Floats4 (&sums)[SUMS]) {
    GradientWindow window(conv, max(first - HISTORY, 0), channel);
    if (first > 0)
        UNROLLED(i, HISTORY) take_one<false>(window, conv, first - HISTORY + i, channel);
#pragma unroll 1
    for (int token = first; token < end;) {
        if (token >= BACKWARD_GROUP && token % BACKWARD_GROUP == 0 &&
            token + BACKWARD_GROUP <= end) {
            take_group(window, conv, token, channel);
            token += BACKWARD_GROUP;
        } else {
            take_one<true>(window, conv, token, channel);
            store_edge(conv, token - HISTORY, channel, window.dx[HISTORY]);
            token++;
        }
    }
    if (end == conv.tokens)
        UNROLLED(back, HISTORY) store_edge(conv, end - 1 - back, channel, window.dx[back]);
    UNROLLED(i, SUMS) sums[i] = window.sums[i];
}

__global__ void __launch_bounds__(WARPS *WARP, 4) backward_kernel(const Conv conv, int end) {
    await_turn();
    __shared__ Floats4 shared[WARPS][SUMS][WARP];
    const Place place(conv, BACKWARD_SPAN);
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    Floats4 sums[SUMS] = {};
    if (place.inside(conv) && place.first < end)
        walk_span(conv, place.first, min(place.first + BACKWARD_SPAN, end), place.channel, sums);
    UNROLLED(i, SUMS) shared[warp][i][lane] = sums[i];
    __syncthreads();
    if (warp != 0 || !place.inside(conv)) return;
    UNROLLED(other, WARPS - 1)
        UNROLLED(i, SUMS)
            UNROLLED(c, 4) sums[i][c] += shared[other + 1][i][lane][c];
    store_sums(conv, place.block_span, place.channel, sums);
}

Conv describe(const Device &device, const pm_conv &op) {
    const Batch &batch = device.batch;
    Conv conv{};
    conv.tokens = batch.tokens;
    conv.channels = op.channels;
    conv.carried_from = batch.segments == 1 ? -HISTORY : batch.last_start;
    conv.reach = batch.reach;
    conv.weight = op.weight;
    conv.bias = op.bias;
    conv.x = op.x;
    conv.u = op.u;
    conv.state = op.state;
    return conv;
}

// Returns the number of rows that it leaves in `conv.parts`.
int walk_after_product(Device &device, const Conv &conv, const pm_matmul *product) {
    if (product) matmul(&device, product);
    // Only the first three tokens see the incoming state.
    const int end = conv.dx.data ? conv.tokens : PM_MIN(conv.tokens, HISTORY);
    const int part_count = pm_ceil_div(end, PART_TOKENS);
    launch(device, "convolution gradient", backward_kernel,
           pm_ceil_div(conv.channels, BLOCK_CHANNELS) * part_count, WARPS * WARP, 0, conv, end);
    return part_count;
}

} // namespace

size_t conv_work_bytes(const pm_limits &limits) {
    return pm_ceil_div(limits.tokens + HISTORY, PART_TOKENS) * SUMS * limits.channels *
           sizeof(float);
}

void conv_forward(pm_device *base, const pm_conv *op) {
    Device &device = cuda_device(base);
    const Conv conv = describe(device, *op);
    const int64_t across = pm_ceil_div(conv.channels, BLOCK_CHANNELS);
    if (op->mode == PM_FULL &&
        !(op->product && convolve_with_product(device, conv, *op->product))) {
        launch(device, "convolution", forward_kernel,
               across * pm_ceil_div(conv.tokens, WARPS * FORWARD_SPAN), WARPS * WARP, 0, conv);
        if (op->product) matmul(base, op->product);
    }
    if (op->state.out)
        launch(device, "convolution state", state_kernel, across, HISTORY * WARP, 0, conv);
}

void conv_backward(pm_device *base, const pm_conv *op, const pm_conv_gradients *gradients) {
    Device &device = cuda_device(base);
    Conv conv = describe(device, *op);
    conv.du = gradients->u;
    if (gradients->mode == PM_FULL) conv.dx = gradients->x;
    conv.dstate = gradients->state;
    conv.parts = reinterpret_cast<float *>(device.work);
    const pm_matmul *product = gradients->u_product;
    int part_count = product ? walk_with_product(device, conv, *product) : 0;
    if (part_count == 0) part_count = walk_after_product(device, conv, product);
    if (gradients->mode == PM_SUMMARY) return;
    add_parts(device, {conv.parts,
                       part_count,
                       gradients->accumulate,
                       {gradients->weight, gradients->bias},
                       {PM_CONV_TAPS * conv.channels, conv.channels}});
}
