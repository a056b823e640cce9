#include "train/hub/formats/numbers.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

const char *const pm_number_type_choices[] = {"fp32", "bf16", "fp16", NULL};

size_t pm_number_bytes(pm_number_type type) {
    return type == PM_FP32 ? 4 : 2;
}

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint16_t narrow_bf16(float value) {
    uint32_t bits = bits_of(value);
    uint32_t rounded = bits + 0x7fff + ((bits >> 16) & 1);
    return (uint16_t)((isnan(value) ? bits | 0x400000 : rounded) >> 16);
}

// Multiplying by 2^112 moves the exponent's bias from 15 to 127, for subnormal numbers too.
static inline float widen_fp16(uint16_t half) {
    uint32_t magnitude = (uint32_t)(half & 0x7fff) << 13;
    uint32_t bits = bits_of(float_of(magnitude) * 0x1p112f);
    uint32_t not_finite = (half & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
    return float_of(bits | not_finite | (uint32_t)(half & 0x8000) << 16);
}

static inline uint16_t narrow_fp16(float value) {
    uint32_t sign = (bits_of(value) >> 16) & 0x8000;
    float size = fabsf(value);
    if (isnan(value)) return (uint16_t)(sign | 0x7e00);
    if (size >= 65520.0f) return (uint16_t)(sign | 0x7c00);
    // Floats next to 0.5 are 2^-24 apart, as subnormal halves are, so the addition rounds.
    if (size < 0x1p-14f) return (uint16_t)(sign | (bits_of(size + 0.5f) - bits_of(0.5f)));
    uint32_t bits = bits_of(size) - (112U << 23);
    return (uint16_t)(sign | (bits + 0xfff + ((bits >> 13) & 1)) >> 13);
}

void pm_widen_numbers(pm_number_type type, const void *stored, size_t count, float *values) {
    const uint16_t *halves = stored;
    if (type == PM_FP32) {
        memcpy(values, stored, count * sizeof *values);
    } else if (type == PM_BF16) {
#pragma omp simd
        for (size_t i = 0; i < count; i++) values[i] = float_of((uint32_t)halves[i] << 16);
    } else {
#pragma omp simd
        for (size_t i = 0; i < count; i++) values[i] = widen_fp16(halves[i]);
    }
}

void pm_narrow_numbers(pm_number_type type, const float *values, size_t count, void *stored) {
    uint16_t *halves = stored;
    if (type == PM_FP32) {
        memcpy(stored, values, count * sizeof *values);
    } else if (type == PM_BF16) {
#pragma omp simd
        for (size_t i = 0; i < count; i++) halves[i] = narrow_bf16(values[i]);
    } else {
        for (size_t i = 0; i < count; i++) halves[i] = narrow_fp16(values[i]);
    }
}

bool pm_numbers_finite(pm_number_type type, const void *stored, size_t count) {
    const uint16_t *halves = stored;
    const float *values = stored;
    uint32_t exponent = type == PM_FP32 ? 0x7f800000 : type == PM_BF16 ? 0x7f80 : 0x7c00;
    int found = 0;
    if (type == PM_FP32) {
#pragma omp simd reduction(| : found)
        for (size_t i = 0; i < count; i++) found |= (bits_of(values[i]) & exponent) == exponent;
    } else {
#pragma omp simd reduction(| : found)
        for (size_t i = 0; i < count; i++) found |= (halves[i] & exponent) == exponent;
    }
    return !found;
}
