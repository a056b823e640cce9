// Tests 16 bytes at once. Bit i of a mask answers for byte i.
#pragma once

#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "bytes are read in words, lowest first");

// Signed, so every byte outside ASCII is below 0. A comparison gives -1 in each true lane.
typedef int8_t pm_lanes __attribute__((vector_size(16)));

static inline pm_lanes pm_load_lanes(const uint8_t *bytes) {
    pm_lanes lanes;
    memcpy(&lanes, bytes, sizeof lanes);
    return lanes;
}

// The lanes that are below 0.
static inline uint64_t pm_lane_mask(pm_lanes lanes) {
#ifdef __SSE2__
    return (uint64_t)_mm_movemask_epi8((__m128i)lanes);
#else
    const uint64_t top_bits = 0x8080808080808080, gather = 0x0002040810204081;
    uint64_t halves[2];
    memcpy(halves, &lanes, sizeof halves);
    return ((halves[0] & top_bits) * gather >> 56) | ((halves[1] & top_bits) * gather >> 56) << 8;
#endif
}

// The lanes from `first` to `last`: those that one addition brings to the top of the signed range.
static inline uint64_t pm_range_mask(pm_lanes lanes, uint8_t first, uint8_t last) {
    typedef uint8_t wrapping __attribute__((vector_size(16)));
    pm_lanes moved = (pm_lanes)((wrapping)lanes + (uint8_t)(INT8_MAX - last));
    return pm_lane_mask(moved > (int8_t)(INT8_MAX - (last - first) - 1));
}

static inline unsigned pm_lowest_bit(uint64_t mask) {
    return (unsigned)__builtin_ctzll(mask);
}
