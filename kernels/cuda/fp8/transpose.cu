// Maths:  transposed[c, r] = from[r, c] factors[r] / scale, with one scale for a whole matrix.
// Shapes: from [rows, columns] bf16; transposed [columns, rows] FP8, and a weight straight too.
// Split:  a block takes 128 x 128, and a thread 16 rows of 8 columns, which it turns in registers.
// Bytes:  3 for each element of x; 6 for a weight, whose largest element is found first.
// Floor:  memory bandwidth.
#include "kernels/cuda/fp8/rows.cuh"
#include "kernels/cuda/runtime/device.cuh"

namespace {

constexpr int SIDE = 128, THREAD_ROWS = 16, SCALE_THREADS = 1024, MOST_PARTS = 1024;

// Each block leaves the scale that its share of the weight's rows would need.
__global__ void __launch_bounds__(SCALE_THREADS)
    part_scales_kernel(const pm_quantize_weight op, float *scales) {
    await_turn();
    __shared__ uint32_t shared[1][WARP];
    Largest part;
    for (int row = blockIdx.x; row < op.outputs; row += gridDim.x)
        for (int column = 8 * threadIdx.x; column < op.inputs; column += 8 * blockDim.x)
            part.see(*Rows(op.from).at<Pairs4>(row, column));
    uint32_t largest[1] = {part.bits()};
    across_block(largest, 0u, LargerBits(), shared);
    if (threadIdx.x == 0) scales[blockIdx.x] = scale_for(largest[0]);
}

// *scale = ratio times the largest scales[i] factors[i]. Without `factors` they are 1.
__global__ void __launch_bounds__(SCALE_THREADS)
    scale_kernel(const float *scales, const float *factors, int count, float ratio, float *scale) {
    await_turn();
    __shared__ uint32_t shared[1][WARP];
    uint32_t largest[1] = {};
#pragma unroll 8
    for (int i = threadIdx.x; i < count; i += SCALE_THREADS)
        largest[0] =
            LargerBits()(largest[0], __float_as_uint(scales[i] * (factors ? factors[i] : 1)));
    across_block(largest, 0u, LargerBits(), shared);
    if (threadIdx.x == 0) *scale = floored_scale(__uint_as_float(largest[0]) * ratio);
}

struct Transposition {
    int rows, columns;
    Rows from;
    const float *factors, *scale;
    pm_rows transposed, straight;
};

// A warp reads 64 bytes of each of 8 rows at a time, and writes 128 bytes of each of 4.
template <bool WEIGHT> __global__ void __launch_bounds__(SIDE) transpose_kernel(Transposition t) {
    await_turn();
    __shared__ Floats4 factors[SIDE / 4];
    const int across = (t.columns + SIDE - 1) / SIDE, first_row = blockIdx.x / across * SIDE;
    const int place = threadIdx.x % WARP / 4 * THREAD_ROWS, row = first_row + place;
    const int column = blockIdx.x % across * SIDE + threadIdx.x / WARP * 32 + threadIdx.x % 4 * 8;
    const int rows = column < t.columns ? t.rows - row : 0;
    Pairs4 held[THREAD_ROWS];
    UNROLLED(r, THREAD_ROWS) held[r] = r < rows ? *t.from.at<Pairs4>(row + r, column) : Pairs4{};
    const float own = WEIGHT ? 1 : t.factors[min(first_row + int(threadIdx.x), t.rows - 1)];
    factors[threadIdx.x / 4][threadIdx.x % 4] = own / *t.scale;
    __syncthreads();
    if (rows <= 0) return;
    UNROLLED(c, 8) {
        Array<uint32_t, THREAD_ROWS / 4> turned;
        UNROLLED(i, THREAD_ROWS / 4) {
            Floats4 values = factors[place / 4 + i];
            UNROLLED(r, 4) values[r] *= unpack(held[4 * i + r][c / 2], c % 2);
            turned[i] = WEIGHT ? pack_e4m3(values) : pack_e5m2(values);
        }
        char *to = static_cast<char *>(t.transposed.data) + (column + c) * t.transposed.pitch + row;
        *reinterpret_cast<decltype(turned) *>(to) = turned;
    }
    UNROLLED(r, THREAD_ROWS)
        if (WEIGHT && r < rows) store_fp8(t.straight, row + r, column, held[r], factors[0][0]);
}

template <bool WEIGHT> void transpose(Device &device, const Transposition &t) {
    launch(device, "transposing", transpose_kernel<WEIGHT>,
           pm_ceil_div(t.rows, SIDE) * pm_ceil_div(t.columns, SIDE), SIDE, 0, t);
}

void find_scale(Device &device, const float *scales, const float *factors, int count, float ratio,
                float *scale) {
    launch(device, "a scale", scale_kernel, 1, SCALE_THREADS, 0, scales, factors, count, ratio,
           scale);
}

} // namespace

size_t fp8_work_bytes() {
    return MOST_PARTS * sizeof(float);
}

void quantize_weight(pm_device *base, const pm_quantize_weight *op) {
    Device &device = cuda_device(base);
    float *scales = reinterpret_cast<float *>(device.work);
    const int parts = PM_MIN(op->outputs, MOST_PARTS);
    const int threads = PM_MIN(pm_round_up(op->inputs / 8, WARP), SCALE_THREADS);
    launch(device, "a weight's scale", part_scales_kernel, parts, threads, 0, *op, scales);
    find_scale(device, scales, nullptr, parts, 1, op->scale);
    transpose<true>(device, {int(op->outputs), int(op->inputs), op->from, nullptr, op->scale,
                             op->transposed, op->values});
}

void quantize_transposed(pm_device *base, const pm_quantize_transposed *op) {
    Device &device = cuda_device(base);
    find_scale(device, op->x_scales, op->dy_scales, op->tokens, PM_E4M3_LARGEST / PM_E5M2_LARGEST,
               op->scale);
    transpose<false>(
        device,
        {int(op->tokens), int(op->columns), op->x, op->dy_scales, op->scale, op->transposed, {}});
}
