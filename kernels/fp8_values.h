// FP8 values on the host, rounded as a GPU's cvt.rn.satfinite rounds them: to the nearest, a tie to
// the even. What is too large, an infinity too, becomes the largest value, and a NaN stays one.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "kernels/fp8.h"

// Both formats have a sign and seven more bits, of which `digits` follow the binary point.
static inline uint32_t pm_fp8_exponent_gap(int digits) { // between fp32's bias and the format's
    return 128 - (64U >> digits);
}

// The format's smallest step, times 2^23: floats of this size have the same step.
static inline float pm_fp8_rounder(int digits) {
    return (float)(1 << (25 - digits - (64 >> digits)));
}

static inline uint8_t pm_round_fp8(float value, int digits, float largest) {
    const int dropped = 23 - digits;
    const float size = fabsf(value) < largest ? fabsf(value) : largest;
    const float shifted = size + pm_fp8_rounder(digits);
    uint32_t bits, subnormal;
    memcpy(&bits, &size, sizeof bits);
    memcpy(&subnormal, &shifted, sizeof subnormal);
    const uint32_t nearest = (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    const uint32_t gap = pm_fp8_exponent_gap(digits);
    const uint32_t code = bits >> 23 > gap ? nearest - (gap << digits) : subnormal;
    return (uint8_t)(isnan(value) ? 0x7f : code | (signbit(value) ? 0x80 : 0));
}

static inline float pm_widen_finite_fp8(uint8_t value, int digits) {
    const uint32_t code = value & 0x7f;
    const uint32_t bits = (code + (pm_fp8_exponent_gap(digits) << digits)) << (23 - digits);
    float size;
    memcpy(&size, &bits, sizeof size);
    if (code >> digits == 0) size = (float)code * pm_fp8_rounder(digits) / (1 << 23);
    return value & 0x80 ? -size : size;
}

static inline uint8_t pm_round_e4m3(float value) {
    return pm_round_fp8(value, 3, PM_E4M3_LARGEST);
}

static inline uint8_t pm_round_e5m2(float value) {
    return pm_round_fp8(value, 2, PM_E5M2_LARGEST);
}

static inline float pm_widen_e4m3(uint8_t value) {
    return (value & 0x7f) == 0x7f ? NAN : pm_widen_finite_fp8(value, 3);
}

static inline float pm_widen_e5m2(uint8_t value) {
    if ((value & 0x7f) == 0x7c) return value & 0x80 ? -INFINITY : INFINITY;
    return (value & 0x7f) > 0x7c ? NAN : pm_widen_finite_fp8(value, 2);
}
