// Maths:  u as in conv.cu, and thin = u factors', which is x_proj.
// Shapes: factors [depth, channels] and thin [tokens, depth] bf16.
// Split:  a block takes 64 tokens through all channels, 128 at a time. For the convolution a warp
//         has 8 of the tokens; for the product a warpgroup has 64 of the channels.
// Bytes:  reads x and writes u; a product of its own would read u again. Factors come from L2.
// Floor:  memory bandwidth.
#include "kernels/cuda/conv/conv.cuh"
#include "kernels/cuda/products/thin_product.cuh"

namespace {

constexpr int THREADS = 256, GROUP_THREADS = 128, WARP_TOKENS = 8;
constexpr int TOKENS = THREADS / WARP * WARP_TOKENS, UNITS = BLOCK_CHANNELS / 8;
static_assert(TOKENS == WAVE_TOKENS_EACH);
constexpr int STAGES = 3;
constexpr int FEW_CHANNELS = 512; // a whole wave of these takes less than another launch

struct Fused : Conv {
    Rows factors, thin;
    int depth;
};

struct Inputs {
    Pairs4 x[HISTORY + TOKENS][UNITS];
    Floats4 taps[4][WARP], bias[WARP]; // by channel of a lane's four
};

// COLUMNS is the depth, rounded up to what one instruction can do.
template <int COLUMNS> struct Shared {
    SharedRows<UNITS, COLUMNS> factors[2];
    SharedRows<UNITS, TOKENS> u[2];
    Inputs inputs[STAGES];
};

// Tokens outside the micro-batch read as zeros.
DEV void fetch_inputs(Inputs &to, const Fused &conv, int channel) {
    constexpr int ROWS = THREADS / UNITS;
    const unsigned row = threadIdx.x / UNITS, unit = threadIdx.x % UNITS, lane = threadIdx.x % WARP;
    const int first = blockIdx.x * TOKENS - HISTORY + row;
    if (channel < conv.channels) {
        Pairs4 *x = conv.x.at<Pairs4>(first, 8 * unit) + channel / 8u;
        UNROLLED(i, TOKENS / ROWS + 1)
            if (i < TOKENS / ROWS || row < HISTORY)
                copy_async<16>(&to.x[row + i * ROWS][unit], conv.x.below(x, i * ROWS),
                               unsigned(first + i * ROWS) < unsigned(conv.tokens));
        if (threadIdx.x < BLOCK_CHANNELS)
            copy_async<16>(&to.taps[threadIdx.x % 4][threadIdx.x / 4],
                           conv.weight + (channel + threadIdx.x) * PM_CONV_TAPS, true);
        else if (threadIdx.x >= THREADS - WARP)
            copy_async<16>(&to.bias[lane], conv.bias + channel + 4 * lane, true);
    }
    commit_copies();
}

template <int COLUMNS>
DEV void fetch_factors(SharedRows<UNITS, COLUMNS> &to, const Fused &conv, int channel) {
    constexpr int ROWS = THREADS / 8;
    const unsigned row = threadIdx.x / 8, part = threadIdx.x % 8;
    if (channel < conv.channels) {
        Pairs4 *from = conv.factors.at<Pairs4>(row, 8 * part) + channel / 8u;
        UNROLLED(i, COLUMNS / ROWS)
            UNROLLED(box, 2)
                copy_async<16>(&to.unit(row, 8 * box + part) + 8 * ROWS * i,
                               conv.factors.below(from, i * ROWS) + 8 * box,
                               int(row) + i * ROWS < conv.depth);
    }
    commit_copies();
}

DEV void convolve(SharedRows<UNITS, TOKENS> &u, const Inputs &inputs, const Fused &conv,
                  const Reaches<WARP_TOKENS> &reaches, int channel) {
    const unsigned lane = threadIdx.x % WARP, row = threadIdx.x / WARP * WARP_TOKENS;
    const int first = blockIdx.x * TOKENS + row;
    Pairs2 x[HISTORY + WARP_TOKENS];
    UNROLLED(i, HISTORY + WARP_TOKENS)
        x[i] = reinterpret_cast<const Pairs2 *>(inputs.x[row + i])[lane];
    Window window(&inputs.taps[0][lane], WARP, inputs.bias[lane]);
    UNROLLED(back, HISTORY) window.x[back] = unpack(x[HISTORY - 1 - back]);
    Pairs2 *to = conv.u.at<Pairs2>(first, 4 * lane) + channel / 4u;
    UNROLLED(i, WARP_TOKENS) {
        Floats4 values = window.advance(unpack(x[HISTORY + i]), reaches[i]);
        UNROLLED(c, 4) values[c] = silu_of_twice(values[c]);
        const Pairs2 packed = pack(values);
        reinterpret_cast<Pairs2 *>(&u.unit(row + i, lane / 2))[lane % 2] = packed;
        store_if(first + i < conv.tokens, conv.u.below(to, i), packed);
    }
}

// Adds the product over this warpgroup's 64 channels, which on sm_90a goes on after the call.
template <int COLUMNS>
DEV void start_product(float (&sums)[COLUMNS / 2], SharedRows<UNITS, TOKENS> &u,
                       SharedRows<UNITS, COLUMNS> &factors) {
    const int box = __shfl_sync(ALL_LANES, threadIdx.x / GROUP_THREADS, 0); // known to be uniform
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    const uint64_t a = describe_boxes(shared_address(u.boxes[box]));
    const uint64_t b = describe_boxes(shared_address(factors.boxes[box]));
    begin_products();
    UNROLLED(step, 4) multiply<COLUMNS, false, false>(sums, a + 2 * step, b + 2 * step, true);
    commit_products();
#else
    const int lane = threadIdx.x % WARP, row = threadIdx.x % GROUP_THREADS / WARP * 16;
    UNROLLED(step, 4) {
        const int unit = 8 * box + 2 * step;
        const Pairs4 a = load_matrices(u.unit(row + lane % 16, unit + lane / 16));
        UNROLLED(pair, COLUMNS / 16) {
            const Pairs4 b = load_matrices(
                factors.unit(16 * pair + lane / 16 * 8 + lane % 8, unit + lane / 8 % 2));
            UNROLLED(i, 2) {
                float *first = sums + 8 * pair + 4 * i;
                Floats4 block = {first[0], first[1], first[2], first[3]};
                mma(block, a, b[2 * i], b[2 * i + 1]);
                UNROLLED(e, 4) first[e] = block[e];
            }
        }
    }
#endif
}

template <int COUNT> DEV void finish_product([[maybe_unused]] float (&sums)[COUNT]) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    await_products<0>();
    pin(sums);
#endif
}

// Adds the two warpgroups' sums through `spare`.
template <int COUNT> DEV void store_thin(const Fused &conv, float (&sums)[COUNT], float *spare) {
    const int place = threadIdx.x % GROUP_THREADS;
    __syncthreads();
    if (threadIdx.x >= GROUP_THREADS)
        UNROLLED(i, COUNT) spare[i * GROUP_THREADS + place] = sums[i];
    __syncthreads();
    if (threadIdx.x >= GROUP_THREADS) return;
    UNROLLED(i, COUNT) sums[i] += spare[i * GROUP_THREADS + place];
    const int first = blockIdx.x * TOKENS + place / WARP * 16 + place % WARP / 4;
    UNROLLED(pair, COUNT / 2) {
        const int token = first + pair % 2 * 8, column = pair / 2 * 8 + place % 4 * 2;
        store_if(token < conv.tokens && column < conv.depth, conv.thin.at<Pair>(token, column),
                 pack(sums[2 * pair], sums[2 * pair + 1]));
    }
}

// The product of one set of channels runs beside the convolution of the next.
template <int COLUMNS>
__global__ void __launch_bounds__(THREADS, 1) fused_kernel(const Fused conv) {
    await_turn();
    Shared<COLUMNS> &shared = *dynamic_shared<Shared<COLUMNS>>();
    UNROLLED(i, STAGES - 1) fetch_inputs(shared.inputs[i], conv, i * BLOCK_CHANNELS);
    fetch_factors(shared.factors[0], conv, 0);
    fetch_inputs(shared.inputs[STAGES - 1], conv, (STAGES - 1) * BLOCK_CHANNELS);
    const int first = blockIdx.x * TOKENS + threadIdx.x / WARP * WARP_TOKENS;
    const Reaches<WARP_TOKENS> reaches(conv.reach + (first < conv.tokens ? first : 0));
    float sums[COLUMNS / 2] = {};
    await_copies<STAGES>();
    __syncthreads();
#pragma unroll 1
    for (int channel = 0, stage = 0, turn = 0; channel < conv.channels;
         channel += BLOCK_CHANNELS, turn ^= 1) {
        convolve(shared.u[turn], shared.inputs[stage], conv, reaches, channel);
        finish_product(sums);
        await_copies<1>(); // all but the inputs after next
        publish_thin_rows();
        __syncthreads();
        start_product<COLUMNS>(sums, shared.u[turn], shared.factors[turn]);
        fetch_factors(shared.factors[turn ^ 1], conv, channel + BLOCK_CHANNELS);
        fetch_inputs(shared.inputs[stage], conv, channel + STAGES * BLOCK_CHANNELS);
        stage = stage == STAGES - 1 ? 0 : stage + 1;
    }
    finish_product(sums);
    await_copies<0>();
    store_thin(conv, sums, reinterpret_cast<float *>(shared.factors));
}

// A block has an SM to itself, so a few blocks too many cost a whole wave.
bool fills_waves(int blocks, int multiprocessors) {
    return 4 * blocks >= 3 * pm_round_up(blocks, multiprocessors);
}

} // namespace

bool convolve_with_product(Device &device, const Conv &conv, const pm_matmul &product) {
    const bool wide = product.n > 128;
    const size_t shared_bytes = wide ? sizeof(Shared<192>) : sizeof(Shared<128>);
    const int blocks = pm_ceil_div(conv.tokens, TOKENS);
    const bool suits = product.n <= 192 && product.n % 2 == 0 && !product.transpose_a &&
                       product.transpose_b && !product.fp32_out && !product.accumulate &&
                       is_aligned(product.b, sizeof(bf16)) && is_aligned(product.out, sizeof(bf16));
    const bool pays = conv.channels <= FEW_CHANNELS || fills_waves(blocks, device.multiprocessors);
    if (!suits || !pays || conv.state.in || conv.channels % BLOCK_CHANNELS != 0 ||
        shared_bytes > size_t(device.shared_bytes_limit))
        return false;
    launch(device, "convolution", wide ? fused_kernel<192> : fused_kernel<128>, blocks, THREADS,
           shared_bytes, Fused{conv, product.b, product.out, int(product.n)});
    return true;
}
