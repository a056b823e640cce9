// Maths:  the convolution's gradient from du + thin x factors, which is x_proj's input gradient.
// Shapes: thin [tokens, depth] and factors [depth, channels] bf16; the rest as in conv.cu.
// Split:  a warp owns 32 channels, with their factors in registers, and walks 4 spans side by side.
// Bytes:  reads x and du, writes dx; a product of its own would read and write du once more.
// Floor:  memory bandwidth, or at the largest depths reading registers.
//
// Of thin_product.cuh's rows, 2q and 2q + 1 of every eight are two tokens in a row of span q.
#include "kernels/cuda/conv/conv.cuh"
#include "kernels/cuda/products/thin_product.cuh"

namespace {

constexpr int SPANS = 4, GROUP = THIN_ROWS / SPANS; // tokens of each span in a stage
constexpr int STAGES = 3, RESIDENT_BLOCKS = 2;
static_assert(BLOCK_CHANNELS == THIN_CHANNELS);

struct Fused : Conv {
    Rows thin, factors;
    int block_tokens;
};

using WideRows = SharedRows<BLOCK_CHANNELS / 8, THIN_ROWS>;

// Eight rows in a row hold two tokens of each span.
template <int STEPS> struct Stage {
    WideRows x, du;
    ThinRows<STEPS> thin;
    uint8_t reach[SPANS][GROUP];
};

// The thread's channels, for one token of its span's group.
DEV Floats4 load_own(const WideRows &rows, int token) {
    const unsigned span = threadIdx.x % SPANS, column = threadIdx.x / SPANS;
    const Pairs4 *first = &rows.unit(2 * span + token % 2, column / 2);
    return unpack(reinterpret_cast<const Pairs2 *>(first + token / 2 * 8 * 8)[column % 2]);
}

// `first` is where the group starts in span 0. Tokens outside the micro-batch read as zeros.
template <int STEPS>
DEV void fetch(Stage<STEPS> &to, const Fused &conv, int span_tokens, int first, int channel,
               bool wanted) {
    const int part = threadIdx.x % 8;
    UNROLLED(half, 2) {
        const int row = 16 * half + threadIdx.x / 8;
        const int token = first + row % 8 / 2 * span_tokens + row / 8 * 2 + row % 2;
        const bool valid = wanted && token >= 0 && token < conv.tokens;
        to.x.fetch(row, part, conv.x, token, channel, valid);
        to.du.fetch(row, part, conv.du, token, channel, valid);
        to.thin.fetch(row, part, conv.thin, token, 0, valid);
    }
    const int start = first + threadIdx.x * span_tokens;
    if (threadIdx.x < SPANS)
        copy_async<GROUP>(to.reach[threadIdx.x], conv.reach + start,
                          wanted && start >= 0 && start < conv.tokens);
    commit_copies();
}

// A span's walk starts one group early, to fill its window, and writes three tokens behind.
template <int STEPS>
__global__ void __launch_bounds__(THIN_THREADS, RESIDENT_BLOCKS) product_kernel(const Fused conv) {
    await_turn();
    Stage<STEPS> *stages = dynamic_shared<Stage<STEPS>>();
    const int across = conv.channels / BLOCK_CHANNELS, part = blockIdx.x / across;
    const int span = threadIdx.x % SPANS, column = threadIdx.x / SPANS;
    const int block_channel = blockIdx.x % across * BLOCK_CHANNELS,
              channel = block_channel + 4 * column;
    const int block_first = part * conv.block_tokens;
    const int block_tokens = min(conv.block_tokens, conv.tokens + HISTORY - block_first);
    const int span_tokens = (block_tokens + THIN_ROWS - 1) / THIN_ROWS * GROUP;
    UNROLLED(i, STAGES - 1)
        fetch(stages[i], conv, span_tokens, block_first + (i - 1) * GROUP, block_channel, true);

    const Factors<STEPS> factors(conv.factors, channel, false);
    GradientWindow window(conv, 0, channel);
#pragma unroll 1
    for (int done = -GROUP, now = 0, spare = STAGES - 1; done < span_tokens; done += GROUP) {
        const Stage<STEPS> &stage = stages[now];
        await_copies<STAGES - 2>();
        publish_thin_rows();
        __syncthreads();
        const int ahead = done + (STAGES - 1) * GROUP;
        fetch(stages[spare], conv, span_tokens, block_first + ahead, block_channel,
              ahead < span_tokens);
        spare = now;
        now = now == STAGES - 1 ? 0 : now + 1;

        const int written = block_first + span * span_tokens + done - HISTORY;
        const unsigned end = done < 0 ? 0 : conv.tokens;
        Pairs2 *to = conv.dx.at<Pairs2>(written, channel);
        const Reaches<GROUP> reaches(stage.reach[span]);
        ThinSums du;
        UNROLLED(i, GROUP) du.set_row(i, load_own(stage.du, i));
        factors.add_product(du, stage.thin);
        UNROLLED(i, GROUP) {
            window.take<true>(load_own(stage.x, i), du.row(i), reaches[i]);
            store_if(unsigned(written + i) < end, conv.dx.below(to, i), pack(window.dx[HISTORY]));
        }
        if (done < 0)
            UNROLLED(i, SUMS) window.sums[i] = {};
    }
    await_copies<0>();
    UNROLLED(i, SUMS)
        UNROLLED(c, 4)
            UNROLLED(bit, 2)
                window.sums[i][c] += __shfl_xor_sync(ALL_LANES, window.sums[i][c], 1 << bit);
    if (span == 0) store_sums(conv, part, channel, window.sums);
}

template <int DEPTH> constexpr ThinKernel<Fused> of_depth() {
    constexpr int STEPS = DEPTH / STEP_DEPTH;
    return {DEPTH, product_kernel<STEPS>, STAGES * sizeof(Stage<STEPS>)};
}

} // namespace

int walk_with_product(Device &device, const Conv &conv, const pm_matmul &product) {
    static const ThinKernel<Fused> kernels[] = {of_depth<80>(), of_depth<96>(), of_depth<128>(),
                                                of_depth<160>(), of_depth<192>()};
    const ThinKernel<Fused> *chosen = find_thin_kernel(kernels, product);
    const bool carried = conv.state.in || conv.dstate.in || conv.dstate.out;
    if (!chosen || product.transpose_b || carried || !conv.dx.data) return 0;
    const int across = conv.channels / BLOCK_CHANNELS, walked = conv.tokens + HISTORY;
    const int block_tokens = PM_MAX(
        thin_block_tokens(walked, across, RESIDENT_BLOCKS * device.multiprocessors), PART_TOKENS);
    const int part_count = pm_ceil_div(walked, block_tokens);
    launch(device, "convolution gradient", chosen->kernel, across * part_count, THIN_THREADS,
           chosen->shared_bytes, Fused{conv, product.a, product.b, block_tokens});
    return part_count;
}
