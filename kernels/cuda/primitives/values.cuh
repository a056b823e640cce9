// The small value types that kernels are written in.
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>

extern "C" {
#include "kernels/kernels.h"
}

#define DEV __device__ __forceinline__
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define UNROLLED_DOWN(i, count) _Pragma("unroll") for (int i = (count)-1; i >= 0; i--)

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = ~0u;

using bf16 = uint16_t;
using Pair = uint32_t; // two bf16, the first in the low half

// Aligned so that it moves in the widest loads and stores that its size allows.
template <class X, int COUNT>
struct alignas(sizeof(X) * COUNT < 16 ? sizeof(X) * COUNT : 16) Array {
    X items[COUNT];
    DEV X &operator[](int i) {
        return items[i];
    }
    DEV const X &operator[](int i) const {
        return items[i];
    }
};

using Floats2 = Array<float, 2>;
using Floats4 = Array<float, 4>;
using Pairs2 = Array<Pair, 2>;
using Pairs4 = Array<Pair, 4>;
