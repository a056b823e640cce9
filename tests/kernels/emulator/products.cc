// Stands in for cuBLASLt and for the kernel of grouped products: bf16 or FP8 operands, fp32 sums.
#include <vector>

#include "kernels/cuda/primitives/maths.cuh"
#include "kernels/cuda/products/tiles.cuh"
#include "kernels/fp8_values.h"

struct Products {};

size_t matmul_work_bytes() {
    return 1 << 20;
}

Products *open_products(pm_error *) {
    return new Products;
}

void close_products(Products *products) {
    delete products;
}

static float element_of(const pm_matmul &op, const pm_rows &operand, int64_t at) {
    if (!op.b_scale) return unpack(static_cast<const bf16 *>(operand.data)[at], 0);
    const uint8_t byte = static_cast<const uint8_t *>(operand.data)[at];
    return op.transpose_a && &operand == &op.b ? pm_widen_e5m2(byte) : pm_widen_e4m3(byte);
}

static std::vector<float> widen(const pm_matmul &op, const pm_rows &from, int64_t rows,
                                int64_t columns, bool transposed) {
    std::vector<float> values(rows * columns);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++) {
            const int64_t at = transposed ? j * from.pitch + i : i * from.pitch + j;
            values[i * columns + j] = element_of(op, from, at);
        }
    return values;
}

static void multiply(const pm_matmul *op) {
    const std::vector<float> a = widen(*op, op->a, op->m, op->k, op->transpose_a);
    const std::vector<float> b = widen(*op, op->b, op->k, op->n, op->transpose_b);
    for (int64_t i = 0; i < op->m; i++) {
        std::vector<float> row(op->n);
        for (int64_t k = 0; k < op->k; k++)
            for (int64_t j = 0; j < op->n; j++) row[j] += a[i * op->k + k] * b[k * op->n + j];
        const float scale =
            (op->a_scales ? op->a_scales[i] : 1) * (op->b_scale ? *op->b_scale : pm_scale_of(op));
        for (int64_t j = 0; j < op->n; j++) {
            const int64_t at = i * op->out.pitch + j;
            row[j] *= scale;
            if (op->fp32_out) {
                float &out = static_cast<float *>(op->out.data)[at];
                out = row[j] + (op->accumulate ? out : 0);
            } else {
                bf16 &out = static_cast<bf16 *>(op->out.data)[at];
                out = pack(row[j] + (op->accumulate ? unpack(out, 0) : 0), 0);
            }
        }
    }
}

void matmul(pm_device *device, const pm_matmul *op) {
    if (op->b_scale) return start_fp8(cuda_device(device), *op);
    multiply(op);
}

static pm_rows from(pm_rows rows, int64_t elements, size_t element_bytes) {
    return {static_cast<char *>(rows.data) + elements * element_bytes, rows.pitch};
}

int count_clusters() {
    return 66; // as on an H100
}

static pm_matmul part_of(pm_matmul part, Tile tile) {
    const int64_t row = tile.row_tile * TILE_SIDE, column = tile.first_box * BOX;
    part.m = PM_MIN(part.m - row, TILE_SIDE);
    part.n = PM_MIN(part.n - column, PM_MIN(tile.boxes, TILE_BOXES) * BOX);
    part.a = from(part.a, part.transpose_a ? row : row * part.a.pitch, operand_bytes(part));
    part.b = from(part.b, part.transpose_b ? column * part.b.pitch : column, operand_bytes(part));
    if (part.a_scales) part.a_scales += row;
    part.out = from(part.out, row * part.out.pitch + column, result_bytes(part));
    return part;
}

// Follows the real plan, so that a tile which it misses or repeats shows.
bool start_group(Device &device, const pm_products &products, Grouping grouping) {
    Tiles tiles;
    if (!plan_tiles(products, grouping, device.clusters, tiles)) return false;
    for (const Tile *tile = tiles.each; tile < tiles.each + tiles.count; tile++) {
        pm_matmul part = part_of(products.each[tile->product], *tile);
        multiply(&part);
        if (grouping != SUMMED) continue;
        part = part_of(products.each[1], *tile);
        part.accumulate = true;
        multiply(&part);
    }
    return true;
}
