// Maths:  part /= rms(part) for each part of a row, and its gradient; both in place.
// Shapes: rows [tokens, a few hundred] bf16, at any alignment.
// Split:  a warp takes one token.
// Bytes:  few beside the products that make and use these rows.
// Floor:  the launch.
#include "kernels/cuda/norm/norm.cuh"
#include "kernels/cuda/runtime/device.cuh"

namespace {

constexpr int WARPS = 8;

// Forward changes `values` itself, which it is also given as `changed`.
template <bool BACKWARD>
__global__ void __launch_bounds__(WARPS *WARP)
    parts_kernel(const pm_part_norm op, int tokens, Rows value_rows, Rows changed_rows) {
    await_turn();
    const int token = blockIdx.x * WARPS + threadIdx.x / WARP, lane = threadIdx.x % WARP;
    if (token >= tokens) return;
    const bf16 *values = value_rows.at<bf16>(token, 0);
    bf16 *changed = changed_rows.at<bf16>(token, 0);
    UNROLLED(part, PM_NORM_PARTS) {
        const int width = op.widths[part];
        float sum = 0;
        for (int i = lane; i < width; i += WARP)
            sum += unpack(values[i], 0) * unpack(changed[i], 0);
        sum = across_warp(sum, Add());
        float &kept = op.inverse_rms[int64_t(token) * PM_NORM_PARTS + part];
        const float inverse_rms = BACKWARD ? kept : inverse_rms_of(sum, width, op.epsilon);
        if (!BACKWARD && lane == 0) kept = inverse_rms;
        for (int i = lane; i < width; i += WARP) {
            const float along = BACKWARD ? unpack(values[i], 0) * sum / width : 0;
            changed[i] = pack(inverse_rms * (unpack(changed[i], 0) - along), 0);
        }
        values += width;
        changed += width;
    }
}

template <bool BACKWARD> void run(Device &device, const pm_part_norm &op, pm_rows changed) {
    launch(device, "norm of parts", parts_kernel<BACKWARD>, pm_ceil_div(device.batch.tokens, WARPS),
           WARPS * WARP, 0, op, device.batch.tokens, Rows(op.rows), Rows(changed));
}

} // namespace

void part_norm_forward(pm_device *device, const pm_part_norm *op) {
    run<false>(cuda_device(device), *op, op->rows);
}

void part_norm_backward(pm_device *device, const pm_part_norm *op, pm_rows gradient) {
    run<true>(cuda_device(device), *op, gradient);
}
