// Products in FP8, each with its tensors and what the rig should expect of its result.
#pragma once

#include "tests/kernels/fp8_copies.h"

typedef enum {
    TO_ACTIVATIONS,
    TO_FP32,
    WEIGHT_GRADIENT,
    BF16_GRADIENT, // not in FP8: a thin weight's, which shares a group with the others
} product_form;

typedef enum {
    WHOLE_NUMBERS, // so small that even tensor cores add them exactly
    ANY_NUMBERS,   // from the subnormal to the largest
    POSITIVE_NUMBERS,
} product_numbers;

typedef struct {
    product_form form;
    int64_t m, n, k;
    bool accumulate;
    product_numbers numbers;
    int64_t gap; // between the result's rows, beyond their last 16 bytes
} product_shape;

// Rows of `a` and columns of `b` repeat after these, so that the reference can keep up.
enum { PRODUCT_ROWS = 67, PRODUCT_COLUMNS = 71 };

typedef struct {
    pm_matmul op;
    tensor *a, *b, *a_scales, *b_scale, *out;
    double tolerance; // as a share of a sum's size plus the root of its squared terms
    double sums[PRODUCT_ROWS][PRODUCT_COLUMNS], sizes[PRODUCT_ROWS][PRODUCT_COLUMNS];
    char name[120];
} fp8_product;

// The rig keeps the address of `product`.
void declare_product(rig *r, fp8_product *product, product_shape shape);
