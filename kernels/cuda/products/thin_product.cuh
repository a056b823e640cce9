// The product of thin rows [tokens, depth] and factors [depth, channels], for kernels that go on to
// work on its result. A block of four warps has 128 channels, with their factors in registers.
//
// It is taken transposed, as [channels x tokens], and its rows are dealt out so that no value has
// to change lanes (see ptx.cuh for the layouts): lane 4g + q gets channels 4g to 4g + 3 of its warp
// from two mma tiles, for rows 2q and 2q + 1 of every eight.
#pragma once

#include "kernels/cuda/primitives/shared_rows.cuh"
#include "kernels/cuda/runtime/device.cuh"
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/cuda/primitives/hopper.cuh"
#endif

constexpr int THIN_THREADS = 128, THIN_CHANNELS = 128, THIN_ROWS = 32;
constexpr int STEP_DEPTH = 16; // of one mma

template <int STEPS> using ThinRows = SharedRows<2 * STEPS, THIN_ROWS>;

// Between await_copies and the block's barrier.
DEV void publish_thin_rows() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    publish_shared();
#endif
}

struct ThinSums {
    Floats4 tiles[2][THIN_ROWS / 8];

    // Channel c of the thread's row i, which is row i / 2 * 8 + 2q + i % 2 of the block's.
    DEV float &at(int i, int c) {
        return tiles[c / 2][i / 2][c % 2 * 2 + i % 2];
    }
    DEV Floats4 row(int i) {
        return {at(i, 0), at(i, 1), at(i, 2), at(i, 3)};
    }
    DEV void set_row(int i, const Floats4 &values) {
        UNROLLED(c, 4) at(i, c) = values[c];
    }
};

// The `a` operands: tile j has the thread's channels 2j and 2j + 1 as its rows g and g + 8.
template <int STEPS> struct Factors {
    Pairs4 tiles[STEPS][2];

    // With `transposed`, they are stored as [channels, depth].
    DEV Factors(Rows factors, int channel, bool transposed) {
        UNROLLED(step, STEPS)
            UNROLLED(half, 2) {
                const int k = STEP_DEPTH * step + 8 * half + 2 * (threadIdx.x % 4);
                Pairs4 pairs;
                if (transposed) {
                    UNROLLED(c, 4) pairs[c] = *factors.at<Pair>(channel + c, k);
                } else {
                    const Floats4 even = unpack(*factors.at<Pairs2>(k, channel));
                    const Floats4 odd = unpack(*factors.at<Pairs2>(k + 1, channel));
                    UNROLLED(c, 4) pairs[c] = pack(even[c], odd[c]);
                }
                UNROLLED(c, 4) tiles[step][c / 2][2 * half + c % 2] = pairs[c];
            }
    }
    // These kernels are bound by reading registers, of which a warpgroup's product reads half.
    DEV void add_product(ThinSums &sums, const ThinRows<STEPS> &rows) const {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        const uint64_t first = describe_boxes(shared_address(&rows));
        UNROLLED(j, 2) pin(sums.tiles[j]);
        begin_products();
        UNROLLED(step, STEPS)
            UNROLLED(j, 2)
                multiply(sums.tiles[j], tiles[step][j],
                         first + step / 4 * sizeof rows.boxes[0] / 16 + step % 4 * 2);
        commit_products();
        await_products<0>();
        UNROLLED(j, 2) pin(sums.tiles[j]);
#else
        const unsigned lane = threadIdx.x % WARP;
        UNROLLED(pair, THIN_ROWS / 16)
            UNROLLED(step, STEPS) {
                const Pairs4 b = load_matrices(
                    rows.unit(16 * pair + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
                UNROLLED(i, 2)
                    UNROLLED(j, 2)
                        mma(sums.tiles[j][2 * pair + i], tiles[step][j], b[2 * i], b[2 * i + 1]);
            }
#endif
    }
};

// Kernels exist for the depths of the published sizes.
template <class Arguments> struct ThinKernel {
    int64_t depth;
    void (*kernel)(Arguments);
    size_t shared_bytes;
};

// NULL if none suits the product.
template <class Kernel, size_t COUNT>
const Kernel *find_thin_kernel(const Kernel (&kernels)[COUNT], const pm_matmul &product) {
    if (product.n % THIN_CHANNELS != 0 || product.transpose_a ||
        !is_aligned(product.a, sizeof(bf16)) || !is_aligned(product.b, sizeof(bf16)))
        return nullptr;
    for (const Kernel &each : kernels)
        if (each.depth == product.k) return &each;
    return nullptr;
}

// The tokens for a block, such that all blocks start at once and load their factors once. The
// places that are left over share the ends of all columns, each a shorter block.
inline int thin_block_tokens(int tokens, int across, int places) {
    constexpr int START_TOKENS = 96; // what starting a block costs
    const int rows = PM_MAX(places / across, 1), spare = places - rows * across;
    const int even = pm_ceil_div(tokens, rows);
    const int turns = spare > 0 ? pm_ceil_div(across, spare) : 0;
    const int shared =
        turns > 0 ? int64_t(tokens + START_TOKENS) * turns / (rows * turns + 1) : even;
    return pm_round_up(PM_MIN(even, shared), THIN_ROWS);
}
