// Chooses the kernels for products that come together, and cuts those too large for one launch.
#include <algorithm>

#include "kernels/cuda/products/tiles.cuh"

namespace {

// Leaves `op` the result's first `count` columns or rows, and returns the product for the others.
pm_matmul cut_off(pm_matmul &op, bool columns, int64_t count) {
    pm_matmul rest = op;
    const auto skip = [&](pm_rows rows, bool down, int element_bytes) {
        const int64_t elements = down ? count * rows.pitch : count;
        return pm_rows{static_cast<char *>(rows.data) + elements * element_bytes, rows.pitch};
    };
    rest.out = skip(op.out, !columns, result_bytes(op));
    if (columns) {
        op.n = count;
        rest.n -= count;
        rest.b = skip(op.b, op.transpose_b, operand_bytes(op));
    } else {
        op.m = count;
        rest.m -= count;
        rest.a = skip(op.a, !op.transpose_a, operand_bytes(op));
        if (op.a_scales) rest.a_scales += count;
    }
    return rest;
}

// A few rows past the last whole tile take as long as a whole one. Where they alone would start
// another wave, as dt's rows of Mamba-2's in_proj do at 1.3B, this runs them apart.
void take_off_last_rows(Device &device, pm_matmul *each, int count) {
    int tiles = 0;
    for (int i = 0; i < count; i++) tiles += count_tiles(each[i]);
    for (pm_matmul *op = each; op < each + count; op++) {
        const int64_t last_rows = op->m % TILE_SIDE, kept = op->m - last_rows;
        const bool saves_a_wave = last_rows > 0 && tiles > device.clusters &&
                                  (tiles - 1) % device.clusters < pm_ceil_div(op->n, TILE_SIDE);
        if (!op->transpose_a || !op->fp32_out || op->b_scale || kept == 0 || last_rows > BOX ||
            !saves_a_wave)
            continue;
        const pm_matmul rest = cut_off(*op, false, kept);
        return matmul(&device, &rest);
    }
}

// Returns whether they ran as a group.
bool start_alike(Device &device, const char *name, pm_matmul *each, int count) {
    if (device.clusters > 0) take_off_last_rows(device, each, count);
    if (start_group(device, {name, each, count}, TOGETHER)) return true;
    for (int i = 0; i < count; i++) matmul(&device, &each[i]);
    return false;
}

// One result, of one product or the sum of two. With too many tiles for a list it is halved, at a
// whole wave where it can be.
void start_in_parts(Device &device, const pm_matmul *each, int count) {
    const pm_matmul &op = each[0];
    if (fits_list(op, Tiles::MOST)) {
        require(device, start_group(device, {op.name, each, count}, count > 1 ? SUMMED : ALONE),
                "this card cannot run a product of this kind");
        return;
    }
    const bool columns = op.n > LISTED_COLUMNS;
    const int64_t side = columns ? op.n : op.m;
    const int64_t unit =
        !columns && side >= 2 * device.wave_tokens ? device.wave_tokens : TILE_SIDE;
    pm_matmul first[2], rest[2];
    for (int i = 0; i < count; i++) {
        first[i] = each[i];
        rest[i] = cut_off(first[i], columns, pm_round_up((side - unit) / 2, unit));
    }
    start_in_parts(device, first, count);
    start_in_parts(device, rest, count);
}

// An adapter's product then costs the large one a step of k, and no pass over the result.
bool start_sum(Device &device, const pm_matmul &thin, const pm_matmul &large) {
    constexpr int LEAST_WAVES = 3; // so that an unfilled last one costs little
    pm_matmul both[] = {large, thin};
    both[0].accumulate = thin.accumulate;
    const bool is_sum = thin.out.data == large.out.data && thin.out.pitch == large.out.pitch &&
                        thin.m == large.m && thin.n == large.n && large.accumulate;
    if (!is_sum || large.b_scale || large.transpose_a || !suits(both[0], thin) ||
        !suits(thin, large) || device.clusters == 0 ||
        count_tiles(large) < LEAST_WAVES * device.clusters)
        return false;
    start_in_parts(device, both, 2);
    return true;
}

} // namespace

void matmul_pair(pm_device *base, const pm_matmul *first, const pm_matmul *second) {
    Device &device = cuda_device(base);
    if (start_sum(device, *first, *second) || start_thin_gradients(device, *first, *second)) return;
    matmul(base, first);
    matmul(base, second);
}

bool start_beside(Device &device, const pm_products &products) {
    if (!require(device, products.count <= PM_MOST_PRODUCTS,
                 "too many products beside an operator"))
        return false;
    pm_matmul plain[PM_MOST_PRODUCTS], fp8[PM_MOST_PRODUCTS];
    const auto ends = std::partition_copy(products.each, products.each + products.count, fp8, plain,
                                          [](const pm_matmul &op) { return op.b_scale; });
    const bool grouped = start_alike(device, products.name, plain, ends.second - plain);
    return ends.first == fp8 ? grouped : start_alike(device, products.name, fp8, ends.first - fp8);
}

void start_fp8(Device &device, const pm_matmul &op) {
    start_in_parts(device, &op, 1);
}
