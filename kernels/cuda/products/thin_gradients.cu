// Maths:  dx = scale dy w and dw = dy' x, for a weight w of [outputs, 8 or 16]: an adapter's B.
// Shapes: dy [tokens, outputs]; x and dx as thin as w; dw fp32.
// Split:  a block has a range of tokens and a strip of outputs, a warp 128 of those. Further
//         kernels add dx over the strips and dw over the ranges.
// Bytes:  dy once, where two products read it twice; the partial sums are about a tenth of that.
// Floor:  memory bandwidth.
#include "kernels/cuda/primitives/shared_rows.cuh"
#include "kernels/cuda/runtime/device.cuh"

namespace {

constexpr int THREADS = 256, WARPS = THREADS / WARP, STAGES = 2;
constexpr int SIDE = 16; // of an mma's `a`: a stage's tokens, and the most columns of w
constexpr int BOX = 64, WARP_BOXES = 2, SQUARES = WARP_BOXES * BOX / SIDE;
constexpr int MOST_STRIP = WARPS * WARP_BOXES * BOX, LEAST_RANGE = 8 * SIDE;

struct ThinGradients {
    Rows dy, w, x, dx;
    int tokens, outputs, rank;
    int strips, strip, range; // the last two are sizes
    float scale;
    float *dx_parts, *dw_parts; // [strips, tokens, SIDE], [ranges, outputs, rank]
};

// SIDE rows of w or x. Each lane fetches eight values, and names them to ldmatrix.
struct ThinSquare {
    Pairs4 units[WARP];

    DEV void fetch(Rows from, int first, int end, int rank) {
        const int lane = threadIdx.x % WARP, row = first + lane % SIDE, column = lane / SIDE * 8;
        copy_async<16>(&units[lane], from.at<Pairs4>(row, column), row < end && column < rank);
    }
    DEV Pairs4 as_b() const {
        return load_transposed(units[threadIdx.x % WARP]);
    }
};

struct Stage {
    union {
        SharedRows<8, SIDE> dy[WARP_BOXES];
        ThinSquare w[SQUARES]; // on its way to the registers
    };
    ThinSquare x;
};

struct Shared {
    Stage stages[WARPS][STAGES];
    float dx[2][WARPS][SIDE * SIDE];
};
static_assert(sizeof(Shared) <= LEAST_SHARED_BYTES && SIDE * SIDE == THREADS);

using SquareSums = Floats4[2];

DEV void add_product(SquareSums &sums, const Pairs4 &a, const Pairs4 &b) {
    UNROLLED(half, 2) mma(sums[half], a, b[2 * half], b[2 * half + 1]);
}

DEV void store_square(const SquareSums &sums, float *to, int rows, int columns) {
    const int lane = threadIdx.x % WARP;
    UNROLLED(half, 2)
        UNROLLED(lower, 2) {
            const int row = 8 * lower + lane / 4, column = 8 * half + lane % 4 * 2;
            if (row < rows && column < columns)
                *reinterpret_cast<Floats2 *>(to + row * columns + column) = {
                    sums[half][2 * lower], sums[half][2 * lower + 1]};
        }
}

__global__ void __launch_bounds__(THREADS) thin_gradients_kernel(const ThinGradients op) {
    await_turn();
    Shared &shared = *dynamic_shared<Shared>();
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int strip = blockIdx.x % op.strips, range = blockIdx.x / op.strips;
    const int first_output = strip * op.strip + warp * WARP_BOXES * BOX;
    const int end_output = min((strip + 1) * op.strip, op.outputs);
    const int first_token = range * op.range, end_token = min(first_token + op.range, op.tokens);
    Stage *const stages = shared.stages[warp];
    const auto fetch = [&](Stage &stage, int token) {
        UNROLLED(quarter, 4)
            UNROLLED(box, WARP_BOXES) {
                const int row = 4 * quarter + lane / 8, output = first_output + box * BOX;
                stage.dy[box].fetch(row, lane % 8, op.dy, token + row, output,
                                    token + row < end_token && output + lane % 8 * 8 < end_output);
            }
        stage.x.fetch(op.x, token, end_token, op.rank);
        commit_copies();
    };

    UNROLLED(i, SQUARES) stages[1].w[i].fetch(op.w, first_output + i * SIDE, end_output, op.rank);
    commit_copies();
    fetch(stages[0], first_token);
    await_copies<1>();
    __syncwarp();
    Pairs4 w[SQUARES];
    UNROLLED(i, SQUARES) w[i] = stages[1].w[i].as_b();
    __syncwarp();
    fetch(stages[1], first_token + SIDE);

    SquareSums dw[SQUARES] = {};
    for (int token = first_token, turn = 0; token < end_token; token += SIDE, turn ^= 1) {
        await_copies<STAGES - 1>();
        __syncwarp();
        const Pairs4 x = stages[turn].x.as_b();
        SquareSums dx = {};
        UNROLLED(i, SQUARES) {
            const Pairs4 &row = stages[turn].dy[i / 4].unit(lane % SIDE, i % 4 * 2 + lane / SIDE);
            const Pairs4 turned = load_transposed(row);
            add_product(dx, load_matrices(row), w[i]);
            add_product(dw[i], {turned[0], turned[2], turned[1], turned[3]}, x);
        }
        __syncwarp();
        fetch(stages[turn], token + STAGES * SIDE);
        store_square(dx, shared.dx[turn][warp], SIDE, SIDE);
        __syncthreads();
        float total = 0;
        UNROLLED(other, WARPS) total += shared.dx[turn][other][threadIdx.x];
        if (token + int(threadIdx.x) / SIDE < end_token)
            op.dx_parts[(int64_t(strip) * op.tokens + token) * SIDE + threadIdx.x] = total;
    }
    await_copies<0>();
    UNROLLED(i, SQUARES) {
        const int output = first_output + i * SIDE;
        store_square(dw[i], op.dw_parts + (int64_t(range) * op.outputs + output) * op.rank,
                     end_output - output, op.rank);
    }
}

// A thread has four values of dx.
__global__ void __launch_bounds__(THREADS) add_strips_kernel(const ThinGradients op) {
    await_turn();
    const int first = 4 * (blockIdx.x * THREADS + threadIdx.x);
    if (first / SIDE >= op.tokens || first % SIDE >= op.rank) return;
    Floats4 total{};
#pragma unroll 8
    for (int strip = 0; strip < op.strips; strip++) {
        const Floats4 part = floats4(op.dx_parts + int64_t(strip) * op.tokens * SIDE + first);
        UNROLLED(i, 4) total[i] = fmaf(op.scale, part[i], total[i]);
    }
    *op.dx.at<Pairs2>(first / SIDE, first % SIDE) = pack(total);
}

bool suit(const pm_matmul &dx, const pm_matmul &dw) {
    const bool share_dy = dx.a.data == dw.a.data && dx.a.pitch == dw.a.pitch && dx.m == dw.k &&
                          dx.k == dw.m && !dx.transpose_a && dw.transpose_a;
    const bool are_thin = dx.n == dw.n && dx.n <= SIDE && dx.n % 8 == 0 && dx.k % 8 == 0;
    const bool are_plain = !dx.transpose_b && !dw.transpose_b && !dx.fp32_out && !dx.accumulate &&
                           dw.fp32_out && dw.out.pitch == dw.n && pm_scale_of(&dw) == 1;
    return share_dy && are_thin && are_plain && is_aligned(dx.a, sizeof(bf16)) &&
           is_aligned(dx.b, sizeof(bf16)) && is_aligned(dw.b, sizeof(bf16)) &&
           is_aligned(dx.out, sizeof(bf16)) && is_aligned(dw.out, sizeof(float));
}

} // namespace

bool start_thin_gradients(Device &device, const pm_matmul &dx, const pm_matmul &dw) {
    if (!device.work || !suit(dx, dw)) return false; // `matmul` reports a missing `prepare`
    ThinGradients op{};
    op.dy = dx.a;
    op.w = dx.b;
    op.x = dw.b;
    op.dx = dx.out;
    op.tokens = dx.m;
    op.outputs = dx.k;
    op.rank = dx.n;
    op.scale = pm_scale_of(&dx);
    op.strips = pm_ceil_div(op.outputs, MOST_STRIP);
    op.strip = pm_round_up(pm_ceil_div(op.outputs, op.strips), BOX);
    const int places = PM_MAX(device.multiprocessors / op.strips, 1);
    op.range = pm_round_up(PM_MAX(pm_ceil_div(op.tokens, places), LEAST_RANGE), SIDE);
    const int ranges = pm_ceil_div(op.tokens, op.range), weights = op.outputs * op.rank;
    Carver work{device.work};
    op.dx_parts = work.take<float>(int64_t(op.strips) * op.tokens * SIDE);
    op.dw_parts = work.take<float>(int64_t(ranges) * weights);
    if (size_t(work.used_bytes) > matmul_work_bytes()) return false;
    launch(device, "a thin weight's gradients", thin_gradients_kernel, op.strips * ranges, THREADS,
           sizeof(Shared), op);
    launch(device, "adding strips", add_strips_kernel, pm_ceil_div(dx.m * SIDE, 4 * THREADS),
           THREADS, 0, op);
    add_parts(device,
              {op.dw_parts, ranges, dw.accumulate, {static_cast<float *>(dw.out.data)}, {weights}});
    return true;
}
