// A group of products as one list of tiles, which the clusters of a GPU take in turn.
//
// A cluster is two blocks, and a wave is one tile for each cluster. The clusters go through k at
// the same pace, so that the operands which a wave shares are read from memory once.
#pragma once

#include "kernels/cuda/runtime/device.cuh"

constexpr int BOX = 64; // the side of what one copy brings, and the k of one step
constexpr int TILE_BOXES = 4, TILE_SIDE = TILE_BOXES * BOX;

// TILE_SIDE rows of one product's result, and up to as many columns. It may reach past the edges.
struct alignas(4) Tile {
    uint8_t product, row_tile, first_box, boxes;
};

struct Tiles {
    static constexpr int MOST = 1792; // enough for the widest model's weight gradients
    int count, steps;
    Tile each[MOST];
};

// Covers each result once. False if the products do not suit the kernel, or cuBLASLt is faster;
// `alone` is for one product with nothing beside it. Only shapes count, so runs repeat bit for bit.
bool plan_tiles(const pm_products &products, bool alone, int clusters, Tiles &tiles);
