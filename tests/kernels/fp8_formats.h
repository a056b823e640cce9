// The two FP8 formats, from their definitions. This shares no code with the product.
#pragma once

#include "tests/kernels/rig.h"

// `type` is E4M3 or E5M2.
double fp8_meaning(tensor_type type, unsigned char byte);
unsigned char fp8_nearest_byte(tensor_type type, double value); // a tie to the even; it saturates

static inline double fp8_nearest(tensor_type type, double value) {
    return fp8_meaning(type, fp8_nearest_byte(type, value));
}

static inline double fp8_largest(tensor_type type) {
    return fp8_nearest(type, 1e9);
}
