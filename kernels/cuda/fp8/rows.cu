// Maths:  each row over a scale of its own, for rows that no kernel has whole as it writes them.
// Shapes: from [tokens, columns] bf16; values [tokens, columns] E4M3; scales [tokens] fp32.
// Split:  a block takes a token, and a thread four units of 8 columns.
// Bytes:  3 for each element. A row too wide for a block's registers is read twice.
// Floor:  memory bandwidth.
#include "kernels/cuda/fp8/rows.cuh"
#include "kernels/cuda/runtime/device.cuh"

namespace {

constexpr int UNITS = 4, MOST_THREADS = 1024;

DEV int column_of(const pm_quantize &op, int unit) {
    const int column = 8 * (threadIdx.x + unit * blockDim.x);
    return column < op.columns ? column : -1;
}

DEV Pairs4 load_unit(const pm_quantize &op, int column) {
    return column < 0 ? Pairs4{} : *Rows(op.from).at<Pairs4>(blockIdx.x, column);
}

DEV Pairs4 without_scratch(const pm_quantize &op, int column, Pairs4 unit) {
    const int left = int(op.columns) - column;
    if (left < 8)
        UNROLLED(i, 4) unit[i] &= left > 2 * i + 1 ? ~0u : left > 2 * i ? 0xffffu : 0;
    return unit;
}

__global__ void __launch_bounds__(MOST_THREADS) rows_kernel(const pm_quantize op) {
    await_turn();
    Pairs4 held[UNITS][1];
    UNROLLED(i, UNITS) held[i][0] = load_unit(op, column_of(op, i));
    UNROLLED(i, UNITS) held[i][0] = without_scratch(op, column_of(op, i), held[i][0]);
    quantize_rows(op.to, blockIdx.x, 1, held, [&](int i) { return column_of(op, i); });
}

__global__ void __launch_bounds__(MOST_THREADS) wide_rows_kernel(const pm_quantize op) {
    await_turn();
    __shared__ uint32_t shared[1][WARP];
    const auto unit = [&](int column) {
        return without_scratch(op, column, load_unit(op, column));
    };
    Largest row;
    for (int i = 0; column_of(op, i) >= 0; i++) row.see(unit(column_of(op, i)));
    uint32_t largest[1] = {row.bits()};
    across_block(largest, 0u, LargerBits(), shared);
    const float scale = scale_for(largest[0]);
    if (threadIdx.x == 0) op.to.scales[blockIdx.x] = scale;
    for (int i = 0; column_of(op, i) >= 0; i++)
        store_fp8(op.to.values, blockIdx.x, column_of(op, i), unit(column_of(op, i)), 1 / scale);
}

} // namespace

void quantize(pm_device *device, const pm_quantize *op) {
    const int64_t threads = pm_round_up(pm_ceil_div(op->columns, 8 * UNITS), WARP);
    launch(cuda_device(device), "quantizing",
           threads <= MOST_THREADS ? rows_kernel : wide_rows_kernel, op->tokens,
           PM_MIN(threads, MOST_THREADS), 0, *op);
}
