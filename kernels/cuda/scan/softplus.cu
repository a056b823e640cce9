// Maths:  dt = softplus(delta + bias), where delta is given, or is thin x factors as in dt_proj.
// Shapes: delta, dt [tokens, channels], thin [tokens, depth] and factors [channels, depth] bf16.
// Split:  a thread owns 4 channels; with the product, see thin_product.cuh.
// Bytes:  writes dt once, and reads delta only if it is given.
// Floor:  memory bandwidth; with the product, reading registers.
#include "kernels/cuda/products/thin_product.cuh"

namespace {

constexpr int STAGES = 3, RESIDENT_BLOCKS = 3;
constexpr int PLAIN_THREADS = 256, PLAIN_TOKENS = 4;

struct Softplus {
    int tokens, channels, block_tokens;
    const float *bias;
    Rows delta, dt, thin, factors;
};

DEV Pairs2 steps_of(Floats4 biased) {
    UNROLLED(c, 4) biased[c] = softplus(biased[c]);
    return pack(biased);
}

__global__ void __launch_bounds__(PLAIN_THREADS) plain_kernel(const Softplus op) {
    await_turn();
    const int64_t place = 4 * (blockIdx.x * int64_t(PLAIN_THREADS) + threadIdx.x);
    const int first = place / op.channels * PLAIN_TOKENS, channel = place % op.channels;
    const Floats4 bias = floats4(op.bias + channel);
    Pairs2 delta[PLAIN_TOKENS] = {};
    UNROLLED(t, PLAIN_TOKENS)
        if (first + t < op.tokens) delta[t] = *op.delta.at<Pairs2>(first + t, channel);
    UNROLLED(t, PLAIN_TOKENS) {
        Floats4 biased = unpack(delta[t]);
        UNROLLED(c, 4) biased[c] += bias[c];
        store_if(first + t < op.tokens, op.dt.at<Pairs2>(first + t, channel), steps_of(biased));
    }
}

template <int UNITS>
DEV void fetch(SharedRows<UNITS, THIN_ROWS> &to, Rows thin, int first, int end) {
    UNROLLED(half, 2) {
        const int row = 16 * half + threadIdx.x / 8;
        to.fetch(row, threadIdx.x % 8, thin, first + row, 0, first + row < end);
    }
    commit_copies();
}

template <int STEPS>
__global__ void __launch_bounds__(THIN_THREADS, RESIDENT_BLOCKS) product_kernel(const Softplus op) {
    await_turn();
    ThinRows<STEPS> *stages = dynamic_shared<ThinRows<STEPS>>();
    const int across = op.channels / THIN_CHANNELS;
    const int channel = blockIdx.x % across * THIN_CHANNELS + threadIdx.x / 4 * 4;
    const int start = blockIdx.x / across * op.block_tokens;
    const int end = min(start + op.block_tokens, op.tokens);
    UNROLLED(i, STAGES - 1) fetch(stages[i], op.thin, start + i * THIN_ROWS, end);

    const Factors<STEPS> factors(op.factors, channel, true);
    const Floats4 bias = floats4(op.bias + channel);
#pragma unroll 1
    for (int first = start, now = 0, spare = STAGES - 1; first < end; first += THIN_ROWS) {
        await_copies<STAGES - 2>();
        publish_thin_rows();
        __syncthreads();
        fetch(stages[spare], op.thin, first + (STAGES - 1) * THIN_ROWS, end);
        ThinSums sums;
        UNROLLED(i, THIN_ROWS / 4) sums.set_row(i, bias);
        factors.add_product(sums, stages[now]);
        spare = now;
        now = now == STAGES - 1 ? 0 : now + 1;

        const int own = first + 2 * (threadIdx.x % 4);
        Pairs2 *to = op.dt.at<Pairs2>(own, channel);
        UNROLLED(i, THIN_ROWS / 4) {
            const int row = i / 2 * 8 + i % 2;
            store_if(row < end - own, op.dt.below(to, row), steps_of(sums.row(i)));
        }
    }
    await_copies<0>();
}

template <int DEPTH> constexpr ThinKernel<Softplus> of_depth() {
    constexpr int STEPS = DEPTH / STEP_DEPTH;
    return {DEPTH, product_kernel<STEPS>, STAGES * sizeof(ThinRows<STEPS>)};
}

bool run_fused(Device &device, Softplus op, const pm_matmul &product) {
    static const ThinKernel<Softplus> kernels[] = {of_depth<48>(), of_depth<64>(), of_depth<96>(),
                                                   of_depth<128>(), of_depth<160>()};
    const ThinKernel<Softplus> *chosen = find_thin_kernel(kernels, product);
    if (!chosen || !product.transpose_b || product.accumulate) return false;
    const int across = op.channels / THIN_CHANNELS;
    op.block_tokens =
        thin_block_tokens(op.tokens, across, RESIDENT_BLOCKS * device.multiprocessors);
    op.thin = product.a;
    op.factors = product.b;
    launch(device, "softplus", chosen->kernel, across * pm_ceil_div(op.tokens, op.block_tokens),
           THIN_THREADS, chosen->shared_bytes, op);
    return true;
}

} // namespace

void softplus(pm_device *base, const pm_softplus *given) {
    Device &device = cuda_device(base);
    Softplus op{};
    op.tokens = device.batch.tokens;
    op.channels = given->channels;
    op.bias = given->bias;
    op.delta = given->delta;
    op.dt = given->dt;
    if (given->product && run_fused(device, op, *given->product)) return;
    if (given->product) matmul(base, given->product);
    launch(device, "softplus", plain_kernel,
           pm_ceil_div(pm_ceil_div(op.tokens, PLAIN_TOKENS) * op.channels, 4 * PLAIN_THREADS),
           PLAIN_THREADS, 0, op);
}
