// cuBLASLt is column-major, so it is asked for the transposed product: out' = b' a'.
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

#include "kernels/cuda/products/cublas.cuh"

namespace {

constexpr size_t WORKSPACE_BYTES = 32 << 20; // what cuBLAS recommends for Hopper

// PM_CUDA_ROOT is the toolkit that built this; a job often runs without its module loaded.
void *load_library() {
    const char *const folders[] = {"", PM_CUDA_ROOT "/lib64/", PM_CUDA_ROOT "/lib/",
                                   "/usr/local/cuda/lib64/"};
    for (const char *folder : folders) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%slibcublasLt.so.%d", folder, CUBLAS_VER_MAJOR);
        if (void *library = dlopen(path, RTLD_NOW)) return library;
    }
    return nullptr;
}

// cuBLASLt has no use for more than 16 bytes.
uint32_t alignment_of(pm_rows rows, size_t element_bytes) {
    const uintptr_t bits = reinterpret_cast<uintptr_t>(rows.data) | rows.pitch * element_bytes | 16;
    return bits & -bits;
}

template <class X>
void prefer(const Cublas &cublas, cublasLtMatmulPreferenceOpaque_t &preference,
            cublasLtMatmulPreferenceAttributes_t attribute, X value) {
    cublas.MatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value);
}

} // namespace

size_t matmul_work_bytes() {
    return WORKSPACE_BYTES;
}

bool open_cublas(Cublas &cublas, pm_error *err) {
    void *library = load_library(); // stays loaded for the life of the process
    if (!library)
        return pm_fail(err, "cannot load cuBLASLt (%s). Add its folder to LD_LIBRARY_PATH.",
                       dlerror());
#define LOAD(name)                                                                                 \
    cublas.name = reinterpret_cast<decltype(cublas.name)>(dlsym(library, "cublasLt" #name));       \
    if (!cublas.name)                                                                              \
        return pm_fail(err, "cuBLASLt lacks cublasLt" #name ". Install a newer CUDA.");
    CUBLAS_FUNCTIONS(LOAD)
#undef LOAD
    const cublasStatus_t status = cublas.Create(&cublas.handle);
    return status == CUBLAS_STATUS_SUCCESS ||
           pm_fail(err, "cannot start cuBLASLt: %s", cublas.GetStatusString(status));
}

ProductShape shape_of(const pm_matmul &op) {
    return {op.m,
            op.n,
            op.k,
            {op.a.pitch, op.b.pitch, op.out.pitch},
            {alignment_of(op.a, sizeof(bf16)), alignment_of(op.b, sizeof(bf16)),
             alignment_of(op.out, op.fp32_out ? sizeof(float) : sizeof(bf16))},
            op.transpose_a,
            op.transpose_b,
            op.fp32_out,
            op.accumulate};
}

// A fault in these calls leaves a description for which no algorithm is found.
void describe(const Cublas &cublas, const ProductShape &shape, ProductDescription &description) {
    description = {};
    cublas.MatmulDescInit_internal(&description.operation, sizeof description.operation,
                                   CUBLAS_COMPUTE_32F, CUDA_R_32F);
    const auto turn = [&](cublasLtMatmulDescAttributes_t operand, bool transpose) {
        const cublasOperation_t how = transpose ? CUBLAS_OP_T : CUBLAS_OP_N;
        cublas.MatmulDescSetAttribute(&description.operation, operand, &how, sizeof how);
    };
    turn(CUBLASLT_MATMUL_DESC_TRANSA, shape.transpose_b);
    turn(CUBLASLT_MATMUL_DESC_TRANSB, shape.transpose_a);
    const auto lay_out = [&](cublasLtMatrixLayoutOpaque_t &layout, cudaDataType type, int64_t rows,
                             int64_t columns, bool transpose, int64_t pitch) {
        cublas.MatrixLayoutInit_internal(&layout, sizeof layout, type, transpose ? rows : columns,
                                         transpose ? columns : rows, pitch);
    };
    lay_out(description.a, CUDA_R_16BF, shape.m, shape.k, shape.transpose_a, shape.pitches[0]);
    lay_out(description.b, CUDA_R_16BF, shape.k, shape.n, shape.transpose_b, shape.pitches[1]);
    lay_out(description.out, shape.fp32_out ? CUDA_R_32F : CUDA_R_16BF, shape.m, shape.n, false,
            shape.pitches[2]);
}

int list_algorithms(const Cublas &cublas, const ProductShape &shape, int most,
                    cublasLtMatmulHeuristicResult_t *results) {
    ProductDescription description;
    describe(cublas, shape, description);
    cublasLtMatmulPreferenceOpaque_t preference;
    cublas.MatmulPreferenceInit_internal(&preference, sizeof preference);
    prefer(cublas, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t(WORKSPACE_BYTES));
    // Where k is split, the parts are added in fp32 by a second kernel, in a fixed order.
    prefer(cublas, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE |
                    (shape.fp32_out ? CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE : 0)));
    prefer(cublas, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, shape.alignments[1]);
    prefer(cublas, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, shape.alignments[0]);
    prefer(cublas, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, shape.alignments[2]);
    prefer(cublas, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, shape.alignments[2]);
    int count = 0;
    cublas.MatmulAlgoGetHeuristic(cublas.handle, &description.operation, &description.b,
                                  &description.a, &description.out, &description.out, &preference,
                                  most, results, &count);
    return count;
}

cublasStatus_t run_product(const Cublas &cublas, Device &device, const pm_matmul &op,
                           ProductDescription &description, const cublasLtMatmulAlgo_t &algorithm) {
    const float scale = pm_scale_of(&op), kept = op.accumulate;
    return cublas.Matmul(cublas.handle, &description.operation, &scale, op.b.data, &description.b,
                         op.a.data, &description.a, &kept, op.out.data, &description.out,
                         op.out.data, &description.out, &algorithm, device.work, WORKSPACE_BYTES,
                         device.stream);
}
