// Operators on plain vectors: sums in a fixed order, halves of fp32 and multiply-add.
// Each reads and writes its elements once, and its floor is memory bandwidth.
#include "kernels/cuda/primitives/maths.cuh"
#include "kernels/cuda/runtime/device.cuh"

namespace {

constexpr int THREADS = 256;
constexpr int MOST_SLICES = 32, SLICE_PARTS = 4;
constexpr int SUM_THREADS = 1024, SUM_DEPTH = 8;

DEV void add_to(Floats4 &total, const Floats4 &term) {
    UNROLLED(c, 4) total[c] += term[c];
}

// A block takes 128 columns, and each of its warps a slice of the parts.
__global__ void __launch_bounds__(MOST_SLICES *WARP)
    add_parts_kernel(const PartSums sums, int columns) {
    await_turn();
    __shared__ Floats4 totals[MOST_SLICES][WARP];
    const int lane = threadIdx.x % WARP, slice = threadIdx.x / WARP, slices = blockDim.x / WARP;
    int column = 4 * (blockIdx.x * WARP + lane);
    Floats4 total{};
    if (column < columns) {
#pragma unroll 8
        for (int part = slice; part < sums.part_count; part += slices)
            add_to(total, floats4(sums.parts + int64_t(part) * columns + column));
    }
    totals[slice][lane] = total;
    __syncthreads();
    if (slice != 0) return;
    for (int other = 1; other < slices; other++) add_to(total, totals[other][lane]);
    UNROLLED(i, 3) {
        if (column >= 0 && column < sums.sizes[i]) {
            if (sums.accumulate) add_to(total, floats4(sums.to[i] + column));
            floats4(sums.to[i] + column) = total;
        }
        column -= sums.sizes[i];
    }
}

template <class X>
__global__ void __launch_bounds__(SUM_THREADS)
    sum_kernel(const X *values, int64_t count, bool squares, double *totals, bool accumulate) {
    await_turn();
    __shared__ double shared[1][WARP];
    constexpr int64_t SPAN = SUM_THREADS * SUM_DEPTH;
    double total[1] = {};
    for (int64_t first = blockIdx.x * SPAN + threadIdx.x; first < count;
         first += gridDim.x * SPAN) {
        X loaded[SUM_DEPTH];
        UNROLLED(i, SUM_DEPTH)
            loaded[i] = first + i * SUM_THREADS < count ? values[first + i * SUM_THREADS] : 0;
        UNROLLED(i, SUM_DEPTH) total[0] += squares ? double(loaded[i]) * loaded[i] : loaded[i];
    }
    across_block(total, 0.0, Add(), shared);
    if (threadIdx.x == 0)
        totals[blockIdx.x] = accumulate ? totals[blockIdx.x] + total[0] : total[0];
}

template <class Step> __global__ void each_kernel(int64_t count, Step step) {
    await_turn();
    UNROLLED(i, 4) {
        const int64_t index = (blockIdx.x * int64_t(4) + i) * THREADS + threadIdx.x;
        if (index < count) step(index);
    }
}

template <class Step> void each(pm_device *device, const char *name, int64_t count, Step step) {
    launch(cuda_device(device), name, each_kernel<Step>, pm_ceil_div(count, 4 * THREADS), THREADS,
           0, count, step);
}

struct MultiplyAdd {
    float *to;
    const float *factors, *terms;
    DEV void operator()(int64_t i) const {
        to[i] = factors[i] * to[i] + terms[i];
    }
};

struct Split {
    pm_halves to;
    const float *from;
    DEV void operator()(int64_t i) const {
        int16_t rest;
        split_value(from[i], static_cast<bf16 *>(to.rounded)[i], rest);
        if (to.rest) to.rest[i] = rest;
    }
};

struct Join {
    pm_join op;
    DEV void operator()(int64_t i) const {
        const int64_t at = i / op.count * op.stride + i % op.count;
        op.to[i] = join_value(static_cast<const bf16 *>(op.from.rounded)[at],
                              op.from.rest ? op.from.rest[at] : 0);
    }
};

} // namespace

void add_parts(Device &device, const PartSums &sums) {
    const int columns = sums.sizes[0] + sums.sizes[1] + sums.sizes[2];
    const int slices = PM_MIN(pm_ceil_div(sums.part_count, SLICE_PARTS), MOST_SLICES);
    launch(device, "adding partial sums", add_parts_kernel, pm_ceil_div(columns, 4 * WARP),
           slices * WARP, 0, sums, columns);
}

void sum(pm_device *base, const float *values, int64_t count, bool squares, double *total) {
    Device &device = cuda_device(base);
    const int64_t blocks =
        PM_MIN(pm_ceil_div(count, SUM_THREADS * SUM_DEPTH), 2 * device.multiprocessors);
    double *parts = blocks == 1 ? total : reinterpret_cast<double *>(device.work);
    launch(device, "sum", sum_kernel<float>, blocks, SUM_THREADS, 0, values, count, squares, parts,
           blocks == 1);
    if (blocks > 1)
        launch(device, "sum", sum_kernel<double>, 1, SUM_THREADS, 0, parts, blocks, false, total,
               true);
}

void multiply_add(pm_device *device, float *to, const float *factors, const float *terms,
                  int64_t count) {
    each(device, "multiply-add", count, MultiplyAdd{to, factors, terms});
}

void split(pm_device *device, pm_halves to, const float *from, int64_t count) {
    each(device, "splitting fp32", count, Split{to, from});
}

void join(pm_device *device, const pm_join *op) {
    each(device, "joining fp32", op->runs * op->count, Join{*op});
}
