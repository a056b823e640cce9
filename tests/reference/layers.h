// The reference's values and plain layers, for the files of its blocks.
#pragma once

#include <math.h>

#include "train/model/tensors.h"

// Values, and the loss's derivatives with respect to them.
typedef struct {
    double *value, *gradient;
    int64_t columns;
} matrix;

#define AT(m, row, column) ((m).value[(row) * (m).columns + (column)])
#define GRADIENT(m, row, column) ((m).gradient[(row) * (m).columns + (column)])

// One document's trip through one model.
typedef struct {
    const pm_model *model;
    int64_t length;
    double *weights, *gradients;
    void **owned;
    size_t owned_count;
} context;

void *keep(context *c, size_t bytes); // zeroed, until release_all
void release_all(context *c);
matrix zeros(context *c, int64_t rows, int64_t columns);
matrix columns_from(matrix whole, int64_t first);

// By its name inside the block, which only a PM_IN_BLOCK tensor needs.
matrix find_tensor(const context *c, pm_tensor_role role, int64_t block, const char *name);

static inline double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static inline double silu(double x) {
    return x * sigmoid(x);
}

static inline double silu_slope(double x) {
    return sigmoid(x) * (1 + x * (1 - sigmoid(x)));
}

static inline double softplus(double x) {
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

// Each `_back` adds to the gradients of what its layer read.
matrix linear(context *c, matrix x, matrix w, int64_t outputs);
void linear_back(const context *c, matrix x, matrix w, matrix y);
matrix norm(context *c, matrix x, matrix gain);
void norm_back(const context *c, matrix x, matrix gain, matrix y);

// The norm of some columns of `x`, into the same of `y`. A `gain` of {0} is none.
typedef struct {
    matrix x, y, gain;
    int64_t first, count;
    double epsilon;
} norm_part;

void part_norm(const context *c, norm_part p);
void part_norm_back(const context *c, norm_part p);

// The causal convolution of the first `channels` columns of `x`, then SiLU.
typedef struct {
    matrix x, taps, bias, summed, u;
} convolution;

convolution convolve(context *c, int64_t block, matrix x, int64_t channels);
void convolve_back(const context *c, const convolution *k);

// LoRA, by its definition: makes the context's base weights those that the adapters give, and
// afterwards takes their gradients back to the adapters' in `gradients`.
void apply_adapters(const context *c);
void adapters_back(const context *c, double *gradients);

// A kind of block. `run` gives the output, and returns what `back` needs.
typedef struct {
    const pm_block_kind *kind;
    void *(*run)(context *c, int64_t block, matrix normed, matrix *output);
    void (*back)(const context *c, const void *kept);
} reference_block;

extern const reference_block reference_mamba1, reference_mamba2, reference_mlp, reference_attention;
