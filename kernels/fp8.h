// FP8 operands, and the operators that make them.
//
// Values are E4M3 unless a comment says E5M2. Each is rounded to the nearest, a tie to the even,
// and one beyond the format's largest becomes that. A NaN or an infinity makes its scale one too.
#pragma once

#include <stdbool.h>

#include "kernels/rows.h"

#define PM_E4M3_LARGEST 448.0f
#define PM_E5M2_LARGEST 57344.0f
#define PM_LEAST_SCALE 1e-30f // so that zeros can be divided by theirs

enum {
    PM_FP8_UNIT = 16, // FP8 rows start at multiples of this, and the rest of a pitch is scratch
    // Tensor cores add FP8 products with 14 bits, so a long sum would lose its small terms. A
    // weight's gradient is therefore added to its fp32 total after at most this many tokens.
    PM_FP8_SUM_TOKENS = 12288,
};

// Activations with a scale for each token, so that no token changes another's bits:
//   scales[t] = max(largest |row t| / PM_E4M3_LARGEST, PM_LEAST_SCALE)
//   values[t] = row t * (1 / scales[t])
// An operator that has such a member fills it from one of its outputs as `quantize` would, which
// saves reading that output again. It does not if `values.data` is NULL.
typedef struct {
    pm_rows values;
    float *scales;
    bool alone; // nothing will read that output itself, so the operator need not write it
} pm_fp8_rows;

typedef struct {
    int64_t tokens, columns; // the rest of the last 16 bytes of `from` is read, and ignored
    pm_rows from;
    pm_fp8_rows to;
} pm_quantize;

// A weight with one scale, that of its largest row. In FP8 a product's `b` must lie along the sum,
// so it is written both ways round.
typedef struct {
    int64_t outputs, inputs; // the inputs are a multiple of 8
    pm_rows from;
    pm_rows values, transposed;
    float *scale;
} pm_quantize_weight;

// The second operand of a weight's gradient, the sum of dy[t]' x[t]. Tokens' scales cannot be taken
// out of that sum, so x takes on dy's, and dy's values serve as they are:
//   *scale = max(largest (x_scales[t] dy_scales[t]) * (PM_E4M3_LARGEST / PM_E5M2_LARGEST), least)
//   transposed[c, t] = x[t, c] * (dy_scales[t] / *scale)
// It is E5M2, whose wider range keeps the small tokens and channels beside the large ones.
typedef struct {
    int64_t tokens, columns; // the columns are a multiple of 8
    pm_rows x;
    const float *x_scales, *dy_scales; // [tokens], as in pm_fp8_rows
    pm_rows transposed;
    float *scale;
} pm_quantize_transposed;
