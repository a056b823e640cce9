// What attention's three kernels share. In each, a block owns some tokens of one segment in one
// head, and walks over the tokens on the other side of the scores, a step at a time. A warp owns
// BANDS bands of 16 rows, and keeps their scores and sums in registers.
//
// Rows past a segment's end are never read: zeros take their place in shared memory.
#pragma once

#include "kernels/cuda/primitives/shared_rows.cuh"
#include "kernels/cuda/runtime/device.cuh"

namespace attention {

constexpr int WARPS = 4, THREADS = WARPS * WARP, BAND = 16;

struct Problem {
    const Span *spans;
    int tokens, heads, group, past;
    float scale;
    Rows q, k, v, out, dq, dk, dv, dout;
    float *log_sums;
    Floats2 *row_terms; // [heads, tokens]: the log sum in base 2, and out . dout
};

Problem problem_of(Device &device, const pm_attention &op, const pm_attention_gradients &gradients);

// One head of one segment in a matrix.
struct Head {
    Rows rows;
    int start, length, column;
};

template <int SIZE, int ROWS> using Tile = SharedRows<SIZE / 8, ROWS>;

// A warp's [BANDS x 16, COLUMNS] values, as `mma` leaves them.
template <int BANDS, int COLUMNS> using Sums = Floats4[BANDS][COLUMNS / 8];

DEV unsigned lane() {
    return threadIdx.x % WARP;
}

// Where element `e` of a lane's Floats4 lies among the warp's values.
DEV int row_of(int band, int e) {
    return BAND * band + 8 * (e / 2) + lane() / 4;
}

DEV int column_of(int eighth, int e) {
    return 8 * eighth + 2 * (lane() % 4) + e % 2;
}

// Over the four lanes that share a row.
template <class Join> DEV float across_row(float value, Join join) {
    value = join(value, __shfl_xor_sync(ALL_LANES, value, 1));
    return join(value, __shfl_xor_sync(ALL_LANES, value, 2));
}

template <int UNITS, int ROWS>
DEV void fetch(SharedRows<UNITS, ROWS> &tile, const Head &from, int first) {
    UNROLLED(turn, ROWS / (THREADS / 8)) {
        const int row = turn * (THREADS / 8) + threadIdx.x / 8;
        tile.fetch(row, threadIdx.x % 8, from.rows,
                   from.start + PM_MIN(first + row, from.length - 1), from.column,
                   first + row < from.length);
    }
}

// Also tells each thread that all others have finished with the step before.
DEV void await_tiles() {
    await_copies<0>();
    __syncthreads();
}

// A unit of a tile's square of 16 x 16 values. So written, all squares' addresses are constant
// offsets from four registers.
template <int UNITS, int ROWS>
DEV const Pairs4 &unit_in(const SharedRows<UNITS, ROWS> &tile, int down, int across, unsigned row,
                          unsigned half) {
    return (&tile.unit(row, across % 4 * 2 + half))[8 * (across / 4 * ROWS + BAND * down)];
}

// products += own[first_row...] other'
template <int BANDS, int UNITS, int ROWS, int STEP>
DEV void multiply_rows(Floats4 (&products)[BANDS][STEP / 8], const SharedRows<UNITS, ROWS> &own,
                       int first_row, const SharedRows<UNITS, STEP> &other) {
    UNROLLED(k, UNITS / 2) {
        Pairs4 a[BANDS];
        UNROLLED(band, BANDS)
            a[band] = load_matrices(unit_in(own, band, k, first_row + lane() % 16, lane() / 16));
        UNROLLED(n, STEP / 16) {
            const Pairs4 b =
                load_matrices(unit_in(other, n, k, lane() / 16 * 8 + lane() % 8, lane() / 8 % 2));
            UNROLLED(band, BANDS) {
                mma(products[band][2 * n], a[band], b[0], b[1]);
                mma(products[band][2 * n + 1], a[band], b[2], b[3]);
            }
        }
    }
}

// sums += weights terms, with the weights rounded to bf16
template <int BANDS, int UNITS, int STEP>
DEV void add_weighted(Floats4 (&sums)[BANDS][UNITS], const Floats4 (&weights)[BANDS][STEP / 8],
                      const SharedRows<UNITS, STEP> &terms) {
    UNROLLED(k, STEP / 16) {
        Pairs4 a[BANDS];
        UNROLLED(band, BANDS) {
            const Pairs2 left = pack(weights[band][2 * k]), right = pack(weights[band][2 * k + 1]);
            a[band] = {left[0], left[1], right[0], right[1]};
        }
        UNROLLED(n, UNITS / 2) {
            const Pairs4 b = load_transposed(unit_in(terms, k, n, lane() % 16, lane() / 16));
            UNROLLED(band, BANDS) {
                mma(sums[band][2 * n], a[band], b[0], b[1]);
                mma(sums[band][2 * n + 1], a[band], b[2], b[3]);
            }
        }
    }
}

// Sets to minus infinity each score whose key comes after its query. `ahead` is the first column's
// position less the first row's.
template <bool ROWS_ARE_QUERIES, int BANDS, int EIGHTHS>
DEV void hide_future(Floats4 (&scores)[BANDS][EIGHTHS], int ahead) {
    if (ROWS_ARE_QUERIES ? ahead + 8 * EIGHTHS <= 1 : ahead >= BAND * BANDS - 1) return;
    UNROLLED(band, BANDS)
        UNROLLED(n, EIGHTHS)
            UNROLLED(e, 4) {
                const int distance = ahead + column_of(n, e) - row_of(band, e);
                if (ROWS_ARE_QUERIES ? distance > 0 : distance < 0) scores[band][n][e] = -INFINITY;
            }
}

// Writes `factor` times the warp's rows, which start at `first_row` of a tile that starts at
// `first`. They pass through their places in that tile, so that whole lines are stored.
template <int BANDS, int UNITS, int ROWS>
DEV void store(const Head &to, int first, const Floats4 (&sums)[BANDS][UNITS], float factor,
               SharedRows<UNITS, ROWS> &tile, int first_row) {
    __syncwarp();
    UNROLLED(band, BANDS)
        UNROLLED(n, UNITS)
            UNROLLED(half, 2)
                tile.unit(first_row + row_of(band, 2 * half), n)[lane() % 4] =
                    pack(factor * sums[band][n][2 * half], factor * sums[band][n][2 * half + 1]);
    __syncwarp();
    UNROLLED(turn, BANDS * BAND * UNITS / WARP) {
        const int row = first_row + (turn * WARP + lane()) / UNITS, unit = lane() % UNITS;
        if (first + row < to.length)
            *to.rows.at<Pairs4>(to.start + first + row, to.column + 8 * unit) =
                tile.unit(row, unit);
    }
}

} // namespace attention
