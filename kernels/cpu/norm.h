// What the norms share.
#pragma once

#include "kernels/cpu/lanes.h"

INLINED float floored(float factor) {
    return choose(fabsf(factor) < PM_NORM_WEIGHT_FLOOR, PM_NORM_WEIGHT_FLOOR, factor);
}

INLINED float inverse_rms_of(const float *values, int64_t count, float epsilon) {
    const float squares = dot(values, values, count);
    return isinf(squares) ? NAN : 1 / sqrtf(squares / (float)count + epsilon);
}

// Adds up the rows of `parts`, in order.
static inline void put_column_sums(const double *parts, int64_t rows, int64_t columns, float *to,
                                   bool accumulate) {
    for (int64_t i = 0; i < columns; i++) {
        double sum = 0;
        for (int64_t row = 0; row < rows; row++) sum += parts[row * columns + i];
        pm_cpu_put_sum(&to[i], sum, accumulate);
    }
}
