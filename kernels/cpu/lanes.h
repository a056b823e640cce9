// Arithmetic without branches or library calls, so that a loop over it becomes vector code.
// Each function passes NaN on.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "kernels/cpu/cpu.h"

// A VECTORISED function is compiled for each vector width, and picked when the program starts.
// ThreadSanitizer is not yet running at that point.
#if defined(__x86_64__) && __GNUC__ >= 12 && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("avx512f", "arch=x86-64-v3", "default")))
#define MULTIPLY_ADD fmaf
#else
#define VECTORISED
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif
#define INLINED static inline __attribute__((always_inline))
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is declared
#define EACH_LANE(lane) _Pragma("omp simd") for (int lane = 0; lane < PM_CPU_TILE; lane++)

typedef float lanes[PM_CPU_TILE];

typedef union {
    float value;
    uint32_t bits;
} float_bits;

INLINED uint32_t bits_of(float value) {
    return (float_bits){.value = value}.bits;
}

INLINED float float_of(uint32_t bits) {
    return (float_bits){.bits = bits}.value;
}

INLINED float choose(bool condition, float yes, float no) {
    uint32_t mask = -(uint32_t)condition;
    return float_of((bits_of(yes) & mask) | (bits_of(no) & ~mask));
}

// For x <= 0, within 3e-7 of the result. Below e^-80 it gives 0, since subnormal numbers are slow.
INLINED float exp_nonpositive(float x) {
    const float rounder = 0x1.8p23F; // adding it leaves the nearest integer in the lowest bits
    const float ln2_high = 0x1.63p-1F, ln2_low = -2.12194440e-4F;
    float shifted = MULTIPLY_ADD(x, (float)M_LOG2E, rounder);
    float power = shifted - rounder;
    float r = MULTIPLY_ADD(power, -ln2_low, MULTIPLY_ADD(power, -ln2_high, x)), square = r * r;
    float high = MULTIPLY_ADD(square, 1.0F / 720, MULTIPLY_ADD(r, 1.0F / 120, 1.0F / 24));
    float tail = MULTIPLY_ADD(square, high, MULTIPLY_ADD(r, 1.0F / 6, 1.0F / 2));
    float scale = float_of((bits_of(shifted) + 127) << 23);
    return choose(x < -80, 0, MULTIPLY_ADD(MULTIPLY_ADD(square, tail, r), scale, scale));
}

INLINED float sigmoid(float x) {
    float small = exp_nonpositive(-fabsf(x));
    return choose(x < 0, small, 1) / (1 + small);
}

// max(x, 0) + log(1 + e^-|x|), with log(1 + e) = 2 atanh(e / (2 + e)) by its series.
INLINED float softplus(float x) {
    float small = exp_nonpositive(-fabsf(x));
    float s = small / (2 + small), q = s * s;
    float tail = 1.0F / 7 + q * (1.0F / 9 + q * (1.0F / 11 + q * (1.0F / 13)));
    return choose(x < 0, 0, x) + 2 * s * (1 + q * (1.0F / 3 + q * (1.0F / 5 + q * tail)));
}

// From the softplus itself: 1 - e^-y, by its series where the difference would lose digits.
INLINED float softplus_slope(float y) {
    float tail = 1.0F / 24 - y * (1.0F / 120 - y * (1.0F / 720));
    float series = y * (1 - y * (1.0F / 2 - y * (1.0F / 6 - y * tail)));
    return choose(y < 0.25F, series, 1 - exp_nonpositive(-y));
}

INLINED float silu_slope(float x, float sigmoid_of_x) {
    return sigmoid_of_x * (1 + x * (1 - sigmoid_of_x));
}

INLINED float sum_lanes(const lanes values) {
    float total = 0;
    for (int lane = 0; lane < PM_CPU_TILE; lane++) total += values[lane];
    return total;
}

INLINED float dot(const float *a, const float *b, int64_t count) {
    lanes sums = {0};
    int64_t first = 0;
    for (; first + PM_CPU_TILE <= count; first += PM_CPU_TILE)
        EACH_LANE(i) sums[i] += a[first + i] * b[first + i];
    for (int64_t i = first; i < count; i++) sums[i - first] += a[i] * b[i];
    return sum_lanes(sums);
}

// A tile's rows lie too far apart for the processor to see the pattern.
INLINED void prefetch_tile(pm_rows rows, int64_t row, int64_t first) {
    const float *tile = pm_cpu_row(rows, row) + first;
    __builtin_prefetch(tile);
    __builtin_prefetch(tile + PM_CPU_TILE / 2);
}
