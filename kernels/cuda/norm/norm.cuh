// What the norms share.
#pragma once

#include "kernels/cuda/primitives/maths.cuh"

DEV float floored(float factor) {
    return fabsf(factor) < PM_NORM_WEIGHT_FLOOR ? PM_NORM_WEIGHT_FLOOR : factor;
}

DEV float inverse_rms_of(float squares, int count, float epsilon) {
    return isinf(squares) ? NAN : rsqrtf(squares / count + epsilon);
}
