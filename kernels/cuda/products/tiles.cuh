// A group of products as one list of tiles, which the clusters of a GPU take in turn.
//
// A cluster is two blocks, and a wave is one tile for each cluster. The clusters go through k at
// the same pace, so that the operands which a wave shares are read from memory once.
#pragma once

#include "kernels/cuda/runtime/device.cuh"

constexpr int BOX = 64; // the side of what one copy brings, in bf16
constexpr int TILE_BOXES = 4, TILE_SIDE = TILE_BOXES * BOX;

// The k of one step.
__host__ __device__ constexpr int step_depth(bool fp8) {
    return fp8 ? 2 * BOX : BOX;
}

inline int operand_bytes(const pm_matmul &op) {
    return op.b_scale ? 1 : sizeof(bf16);
}

inline int result_bytes(const pm_matmul &op) {
    return op.fp32_out ? sizeof(float) : sizeof(bf16);
}

// TILE_SIDE rows of one product's result, and up to as many columns. It may reach past the edges.
struct alignas(4) Tile {
    uint8_t product, row_tile, first_box, boxes;
};

struct Tiles {
    static constexpr int MOST = 1792; // enough for the widest model's weight gradients
    int count, steps;
    int sum_steps; // of an FP8 weight gradient, between two additions to its result
    Tile each[MOST];
};

constexpr int64_t LISTED_ROWS = 256 * TILE_SIDE, LISTED_COLUMNS = 256 * BOX; // see Tile

inline int count_tiles(const pm_matmul &op) {
    return pm_ceil_div(op.m, TILE_SIDE) * pm_ceil_div(op.n, TILE_SIDE);
}

inline bool fits_list(const pm_matmul &op, int room) {
    return op.m <= LISTED_ROWS && op.n <= LISTED_COLUMNS && count_tiles(op) <= room;
}

// Whether the kernel takes `op` in a group with `first`, whatever their sizes.
bool suits(const pm_matmul &op, const pm_matmul &first);

// Covers each result once. False if the products do not suit the kernel, or cuBLASLt is faster.
// Only shapes count, so runs repeat bit for bit.
bool plan_tiles(const pm_products &products, Grouping grouping, int clusters, Tiles &tiles);

// FP8 products all run in this kernel.
void start_fp8(Device &device, const pm_matmul &op);
