// Arithmetic and addressing that several kernels share.
#pragma once

#include <math.h>

#include "kernels/cuda/primitives/ptx.cuh"

constexpr float LOG2E = 1.44269504f;

// A pm_rows of bf16. A row's offset is a 64-bit product, so tokens times pitch may pass 2^31.
struct Rows {
    char *data;
    int pitch_bytes;

    Rows() = default;
    __host__ DEV Rows(pm_rows rows)
        : data(static_cast<char *>(rows.data)), pitch_bytes(rows.pitch * 2) {}
    __host__ DEV Rows(bf16 *first, int pitch)
        : data(reinterpret_cast<char *>(first)), pitch_bytes(pitch * 2) {}
    template <class X> DEV X *at(int token, int column) const {
        return reinterpret_cast<X *>(
            advance_bytes(advance_bytes(data, token, pitch_bytes), column, 2));
    }
    template <class X> DEV X *below(X *place, int rows) const {
        return reinterpret_cast<X *>(
            advance_bytes(reinterpret_cast<char *>(place), rows, pitch_bytes));
    }
};

DEV float unpack(Pair pair, int half) {
    return __uint_as_float(half ? pair & 0xffff0000u : pair << 16);
}

DEV Floats4 unpack(Pairs2 pairs) {
    return {unpack(pairs[0], 0), unpack(pairs[0], 1), unpack(pairs[1], 0), unpack(pairs[1], 1)};
}

DEV Pairs2 pack(const Floats4 &values) {
    return {pack(values[0], values[1]), pack(values[2], values[3])};
}

DEV Floats4 &floats4(float *first) {
    return *reinterpret_cast<Floats4 *>(first);
}

DEV Floats4 floats4(const float *first) {
    return *reinterpret_cast<const Floats4 *>(first);
}

// See pm_halves. A negative `rest` says that rounding went up, and takes that back.
DEV float join_value(bf16 rounded, int16_t rest) {
    return __uint_as_float((uint32_t(rounded) << 16) + rest);
}

DEV void split_value(float value, bf16 &rounded, int16_t &rest) {
    constexpr uint32_t PLAIN_NAN = 0x7fc00000; // others could round to zero or to infinity
    const uint32_t bits = isnan(value) ? PLAIN_NAN : __float_as_uint(value);
    rounded = (bits + 0x8000) >> 16;
    rest = int16_t(bits);
}

// Four values of a pm_halves.
struct Halves4 {
    Array<bf16, 4> *rounded;
    Array<int16_t, 4> *rest;

    DEV Halves4(pm_halves all, int64_t first)
        : rounded(static_cast<Array<bf16, 4> *>(all.rounded) + first / 4),
          rest(all.rest ? reinterpret_cast<Array<int16_t, 4> *>(all.rest) + first / 4 : nullptr) {}
    DEV Floats4 load() const {
        const Array<bf16, 4> high = *rounded;
        const Array<int16_t, 4> low = rest ? *rest : Array<int16_t, 4>{};
        Floats4 values;
        UNROLLED(i, 4) values[i] = join_value(high[i], low[i]);
        return values;
    }
    DEV void store(const Floats4 &values) const {
        Array<bf16, 4> high;
        Array<int16_t, 4> low;
        UNROLLED(i, 4) split_value(values[i], high[i], low[i]);
        *rounded = high;
        *rest = low;
    }
};

DEV float sigmoid(float x) {
    return fmaf(0.5f, fast_tanh(0.5f * x), 0.5f);
}

DEV float silu_of_twice(float half) {
    return fmaf(half, fast_tanh(half), half);
}

// log1p is a polynomial (relative error 6e-5): unlike lg2, it stays accurate for tiny steps.
DEV float softplus(float x) {
    const float e = fast_exp2(-LOG2E * fabsf(x));
    const float series =
        0.999943278f +
        e * (-0.496977794f + e * (0.306300873f + e * (-0.157427118f + e * 0.0413472579f)));
    return fmaf(e, series, fmaxf(x, 0.f));
}

// From the softplus itself: 1 - e^-y. That loses its digits for tiny y, where y is the answer; so
// it is raised by its own error, and the smaller is taken. The relative error is below 7e-4.
DEV float softplus_slope(float y) {
    return fminf(y, 1.00000024f - fast_exp2(-LOG2E * y));
}

struct Add {
    template <class X> DEV X operator()(X a, X b) const {
        return a + b;
    }
};

struct Larger {
    DEV float operator()(float a, float b) const {
        return fmaxf(a, b);
    }
};

template <class X, class Join> DEV X across_warp(X value, Join join) {
    UNROLLED(step, 5) value = join(value, __shfl_xor_sync(ALL_LANES, value, 1 << step));
    return value;
}

// One step of a transposing sum: lanes with `bit` clear get the sum of x, the others that of y.
DEV float fold(float x, float y, int bit) {
    const bool set = threadIdx.x & bit;
    return (set ? y : x) + __shfl_xor_sync(ALL_LANES, set ? x : y, bit);
}

// Joins each of the values over the block, in a fixed order; every thread gets the results.
// `shared` may be written again after the block's next barrier.
template <class X, int COUNT, class Join>
DEV void across_block(X (&values)[COUNT], X neutral, Join join, X (&shared)[COUNT][WARP]) {
    const unsigned lane = threadIdx.x % WARP;
    UNROLLED(i, COUNT) {
        values[i] = across_warp(values[i], join);
        if (lane == 0) shared[i][threadIdx.x / WARP] = values[i];
    }
    __syncthreads();
    UNROLLED(i, COUNT)
        values[i] = across_warp(lane < blockDim.x / WARP ? shared[i][lane] : neutral, join);
}
