// cuBLASLt, loaded when a GPU is opened, so that the same program also runs where CUDA is absent.
#pragma once

#include <cublasLt.h>

#include "kernels/cuda/runtime/device.cuh"

#define CUBLAS_FUNCTIONS(X)                                                                        \
    X(Create)                                                                                      \
    X(Destroy)                                                                                     \
    X(GetStatusString)                                                                             \
    X(Matmul)                                                                                      \
    X(MatmulAlgoGetHeuristic)                                                                      \
    X(MatmulDescInit_internal)                                                                     \
    X(MatmulDescSetAttribute)                                                                      \
    X(MatmulPreferenceInit_internal)                                                               \
    X(MatmulPreferenceSetAttribute)                                                                \
    X(MatrixLayoutInit_internal)

struct Cublas {
#define DECLARE(name) decltype(&cublasLt##name) name;
    CUBLAS_FUNCTIONS(DECLARE)
#undef DECLARE
    cublasLtHandle_t handle;
};

bool open_cublas(Cublas &cublas, pm_error *err);

// All that decides how a product is run. It has no padding, so it is compared as bytes.
struct ProductShape {
    int64_t m, n, k;
    int64_t pitches[3];     // of a, b and out
    uint32_t alignments[3]; // likewise, in bytes
    bool transpose_a, transpose_b, fp32_out, accumulate;
};

ProductShape shape_of(const pm_matmul &op);

// A shape as cuBLASLt wants it.
struct ProductDescription {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a, b, out;
};

void describe(const Cublas &cublas, const ProductShape &shape, ProductDescription &description);

// Up to `most` algorithms in cuBLASLt's order of preference, each repeatable and summing in fp32.
int list_algorithms(const Cublas &cublas, const ProductShape &shape, int most,
                    cublasLtMatmulHeuristicResult_t *results);

cublasStatus_t run_product(const Cublas &cublas, Device &device, const pm_matmul &op,
                           ProductDescription &description, const cublasLtMatmulAlgo_t &algorithm);
