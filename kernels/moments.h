// AdamW's moments in bf16, the same on every back end.
//
// Rounding to nearest would drop every change below 1/512 of a moment, which is most of them. Here
// a value rounds up with a chance equal to its distance from the bf16 below, so no change is lost
// in the mean. The chance comes from the seed, the step and the parameter's index alone.
#pragma once

#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define PM_ON_ANY_DEVICE __host__ __device__ inline
#else
#define PM_ON_ANY_DEVICE static inline
#endif

// 16 random bits for a parameter's momentum, and above them 16 for its variance.
PM_ON_ANY_DEVICE uint32_t pm_rounding_noise(uint32_t step_key, int64_t index) {
    uint32_t bits = ((uint32_t)index ^ step_key) + (uint32_t)(index >> 32) * 0x9e3779b9U;
    bits = (bits ^ bits >> 16) * 0x21f0aaadU;
    bits = (bits ^ bits >> 15) * 0x735a2d97U;
    return bits ^ bits >> 15;
}

PM_ON_ANY_DEVICE uint16_t pm_round_moment(float value, uint32_t noise) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)((bits + (noise & 0xffff)) >> 16);
}

PM_ON_ANY_DEVICE float pm_widen_moment(uint16_t moment) {
    const uint32_t bits = (uint32_t)moment << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
