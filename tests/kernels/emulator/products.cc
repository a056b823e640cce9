// Stands in for cuBLASLt and for the kernel of grouped products: bf16 operands, fp32 sums.
#include <vector>

#include "kernels/cuda/primitives/maths.cuh"
#include "kernels/cuda/products/tiles.cuh"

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

static std::vector<float> widen(pm_rows from, int64_t rows, int64_t columns, bool transposed) {
    std::vector<float> values(rows * columns);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++) {
            const int64_t at = transposed ? j * from.pitch + i : i * from.pitch + j;
            values[i * columns + j] = unpack(static_cast<const bf16 *>(from.data)[at], 0);
        }
    return values;
}

void matmul(pm_device *, const pm_matmul *op) {
    const std::vector<float> a = widen(op->a, op->m, op->k, op->transpose_a);
    const std::vector<float> b = widen(op->b, op->k, op->n, op->transpose_b);
    for (int64_t i = 0; i < op->m; i++) {
        std::vector<float> row(op->n);
        for (int64_t k = 0; k < op->k; k++)
            for (int64_t j = 0; j < op->n; j++) row[j] += a[i * op->k + k] * b[k * op->n + j];
        for (int64_t j = 0; j < op->n; j++) {
            const int64_t at = i * op->out.pitch + j;
            row[j] *= pm_scale_of(op);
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

static pm_rows from(pm_rows rows, int64_t elements, size_t element_bytes) {
    return {static_cast<char *>(rows.data) + elements * element_bytes, rows.pitch};
}

int count_clusters() {
    return 66; // as on an H100
}

// Follows the real plan, so that a tile which it misses or repeats shows.
bool start_group(Device &device, const pm_products &products, bool alone) {
    Tiles tiles;
    if (!plan_tiles(products, alone, device.clusters, tiles)) return false;
    for (const Tile *tile = tiles.each; tile < tiles.each + tiles.count; tile++) {
        pm_matmul part = products.each[tile->product];
        const int64_t row = tile->row_tile * TILE_SIDE, column = tile->first_box * BOX;
        part.m = PM_MIN(part.m - row, TILE_SIDE);
        part.n = PM_MIN(part.n - column, PM_MIN(tile->boxes, TILE_BOXES) * BOX);
        part.a = from(part.a, part.transpose_a ? row : row * part.a.pitch, sizeof(bf16));
        part.b = from(part.b, part.transpose_b ? column * part.b.pitch : column, sizeof(bf16));
        part.out = from(part.out, row * part.out.pitch + column,
                        part.fp32_out ? sizeof(float) : sizeof(bf16));
        matmul(&device, &part);
    }
    return true;
}
