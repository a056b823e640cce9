// Quantizing by token, for any kernel whose block holds whole rows in registers. See pm_fp8_rows.
#pragma once

#include "kernels/cuda/primitives/maths.cuh"

// Sizes are compared by their bits, in which a NaN is the largest.
struct LargerBits {
    DEV uint32_t operator()(uint32_t a, uint32_t b) const {
        return a > b ? a : b;
    }
};

struct Largest {
    Pair halves = 0;

    template <int PAIRS> DEV void see(const Array<Pair, PAIRS> &unit) {
        UNROLLED(i, PAIRS) halves = larger_halves(halves, unit[i] & 0x7fff7fff);
    }
    DEV uint32_t bits() const {
        return LargerBits()(halves << 16, halves & 0xffff0000u);
    }
};

DEV float floored_scale(float scale) {
    return scale < PM_LEAST_SCALE ? PM_LEAST_SCALE : scale; // passes NaN on
}

DEV float scale_for(uint32_t largest_bits) {
    return floored_scale(__uint_as_float(largest_bits) / PM_E4M3_LARGEST);
}

template <int PAIRS>
DEV void store_fp8(pm_rows to, int row, int column, const Array<Pair, PAIRS> &unit, float factor) {
    Array<uint32_t, PAIRS / 2> packed;
    UNROLLED(i, PAIRS / 2) {
        Floats4 values = unpack(Pairs2{unit[2 * i], unit[2 * i + 1]});
        UNROLLED(c, 4) values[c] *= factor;
        packed[i] = pack_e4m3(values);
    }
    char *first = static_cast<char *>(to.data) + row * to.pitch + column;
    *reinterpret_cast<Array<uint32_t, PAIRS / 2> *>(first) = packed;
}

// The rows from `token` on, of which `rows` exist. `column_of` says where each of the thread's
// units lies, or that it does not, by a negative number. A barrier must lie between two calls.
template <int UNITS, int ROWS, class Unit, class Columns>
DEV void quantize_rows(const pm_fp8_rows &to, int token, int rows, const Unit (&held)[UNITS][ROWS],
                       Columns column_of) {
    __shared__ uint32_t shared[ROWS][WARP];
    uint32_t largest[ROWS];
    UNROLLED(t, ROWS) {
        Largest row;
        UNROLLED(i, UNITS)
            if (column_of(i) >= 0) row.see(held[i][t]);
        largest[t] = row.bits();
    }
    across_block(largest, 0u, LargerBits(), shared);
    UNROLLED(t, ROWS) {
        if (t >= rows) return;
        const float scale = scale_for(largest[t]), factor = 1 / scale;
        if (threadIdx.x == 0) to.scales[token + t] = scale;
        UNROLLED(i, UNITS)
            if (column_of(i) >= 0)
                store_fp8(to.values, token + t, column_of(i), held[i][t], factor);
    }
}
