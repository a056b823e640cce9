// Everything that only a GPU can do: single instructions, and launching a kernel.
// The emulator in tests/kernels/emulator/ replaces this file and leaves out hopper.cuh, so keep
// all other inline PTX here.
#pragma once

#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include "kernels/cuda/primitives/values.cuh"

// From sm_90 on, a kernel is started while the one before still runs, which hides the launch. So
// every kernel begins with this: it waits for the earlier results, and lets the next kernel start.
DEV void await_turn() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Asks the compiled code, not the card: code built for sm_80 has no wait, wherever it runs.
template <class Kernel> bool awaits_turn(Kernel kernel) {
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess && attributes.ptxVersion >= 90;
}

// A kernel with this bound tells, by it, whether the code that this card runs is for sm_90a.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int PROBE_THREADS = 2 * WARP;
#else
constexpr int PROBE_THREADS = WARP;
#endif

template <class Kernel> bool is_90a(Kernel kernel) {
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess &&
           attributes.maxThreadsPerBlock == 2 * WARP;
}

template <class... Parameters, class... Arguments>
cudaError_t start_kernel(void (*kernel)(Parameters...), unsigned blocks, unsigned threads,
                         size_t shared_bytes, cudaStream_t stream, bool early,
                         Arguments... arguments) {
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{blocks, threads, shared_bytes, stream, &overlap, early};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// Tells the tensor copy engine of sm_90 about a tensor of FP8, bf16 or fp32, and the boxes in which
// it is moved: see SharedRows. The innermost dimension comes first, and has no entry in
// `stride_bytes`.
using TensorMap = CUtensorMap;
inline bool describe_tensor(TensorMap &map, void *data, int element_bytes, int rank,
                            const uint64_t *sizes, const uint64_t *stride_bytes,
                            const uint32_t *box) {
    static const auto encode = [] {
        void *found = nullptr;
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000,
                                         cudaEnableDefault);
        return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(found);
    }();
    const uint32_t steps[] = {1, 1, 1, 1, 1};
    const bool whole_rows = rank == 2; // the next box along them will be wanted too
    const CUtensorMapDataType type = element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                     : element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16
                                                          : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    return encode && encode(&map, type, rank, data, sizes, stride_bytes, box, steps,
                            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                            whole_rows ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                                       : CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

template <class X> DEV X *dynamic_shared() {
    extern __shared__ __align__(1024) uint4 dynamic_shared_memory[];
    return reinterpret_cast<X *>(dynamic_shared_memory);
}

// As __syncthreads, for THREADS threads whose warps may be at different places in the code.
template <int BARRIER, int THREADS> DEV void meet() {
    asm volatile("barrier.sync %0, %1;" ::"n"(BARRIER), "n"(THREADS) : "memory");
}

DEV float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEV float fast_log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEV float fast_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

DEV float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// base + count * bytes with a 64-bit product, in one instruction.
DEV char *advance_bytes(char *base, int count, int bytes) {
    asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(base) : "r"(count), "r"(bytes));
    __builtin_assume(__isGlobal(base));
    return base;
}

// Arithmetic on pairs of bf16.

DEV Pair bits_of(__nv_bfloat162 value) {
    return reinterpret_cast<Pair &>(value);
}

DEV __nv_bfloat162 pair_of(Pair bits) {
    return reinterpret_cast<__nv_bfloat162 &>(bits);
}

DEV Pair pack(float low, float high) {
    return bits_of(__floats2bfloat162_rn(low, high));
}

// As `unpack`, but never moved out of a loop, where the result would take up another register.
DEV float unpack_afresh(Pair pair, int half) {
    float value;
    if (half)
        asm volatile("and.b32 %0, %1, 0xffff0000;" : "=f"(value) : "r"(pair));
    else
        asm volatile("shl.b32 %0, %1, 16;" : "=f"(value) : "r"(pair));
    return value;
}

// Fills each half with its top bit.
DEV Pair spread_signs(Pair pair) {
    asm("prmt.b32 %0, %0, 0, 0xbb99;" : "+r"(pair));
    return pair;
}

// One half of the pair, in both places.
DEV Pair twice(Pair pair, int half) {
    return bits_of(half ? __high2bfloat162(pair_of(pair)) : __low2bfloat162(pair_of(pair)));
}

DEV Pair mul2(Pair a, Pair b) {
    return bits_of(__hmul2(pair_of(a), pair_of(b)));
}

DEV Pair fma2(Pair a, Pair b, Pair c) {
    return bits_of(__hfma2(pair_of(a), pair_of(b), pair_of(c)));
}

DEV Pair max2(Pair a, Pair b) {
    return bits_of(__hmax2(pair_of(a), pair_of(b)));
}

// Compares the halves as unsigned integers.
DEV Pair larger_halves(Pair a, Pair b) {
    return __vmaxu2(a, b);
}

// Four values as FP8, the first in the lowest byte. No older card is given FP8 to do.
#if __CUDA_ARCH__ >= 890
#define PACK_FP8(format)                                                                           \
    "{.reg .b16 low, high; cvt.rn.satfinite." format                                               \
    "x2.f32 low, %2, %1; cvt.rn.satfinite." format                                                 \
    "x2.f32 high, %4, %3; mov.b32 %0, {low, high};}"
#else
#define PACK_FP8(format) "mov.b32 %0, 0x7f7f7f7f;" // NaN
#endif

DEV uint32_t pack_e4m3(const Floats4 &v) {
    uint32_t packed;
    asm(PACK_FP8("e4m3") : "=r"(packed) : "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]));
    return packed;
}

DEV uint32_t pack_e5m2(const Floats4 &v) {
    uint32_t packed;
    asm(PACK_FP8("e5m2") : "=r"(packed) : "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]));
    return packed;
}

// Copies from global to shared memory that run beside the thread.

DEV uint32_t shared_address(const void *pointer) {
    return __cvta_generic_to_shared(pointer);
}

// If not `valid`, it writes zeros and reads nothing.
template <int BYTES> DEV void copy_async(void *to, const void *from, bool valid) {
    const int size = valid ? BYTES : 0;
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                     "l"(from), "r"(size)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(shared_address(to)),
                     "l"(from), "r"(size), "n"(BYTES)
                     : "memory");
}

DEV void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits until at most PENDING of this thread's committed groups are unfinished.
template <int PENDING> DEV void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Predicated global stores. A plain `if` becomes a branch, which stops scheduling across it.

#define STORE_IF(rest) "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global" rest ";}"

DEV void store_if(int on, void *to, Pair value) {
    asm volatile(STORE_IF(".b32 [%1], %2")::"r"(on), "l"(to), "r"(value));
}

DEV void store_if(int on, void *to, Pairs2 value) {
    asm volatile(STORE_IF(".v2.b32 [%1], {%2, %3}")::"r"(on), "l"(to), "r"(value[0]),
                 "r"(value[1]));
}

DEV void store_if(int on, void *to, Pairs4 value) {
    asm volatile(STORE_IF(".v4.b32 [%1], {%2, %3, %4, %5}")::"r"(on), "l"(to), "r"(value[0]),
                 "r"(value[1]), "r"(value[2]), "r"(value[3]));
}

// Warp-wide products, d[16 x 8] += a[16 x k] b[k x 8], built from 8 x 8 matrices of bf16.
// Lane 4g + q holds columns 2q and 2q + 1 of row g in each matrix of `a` and `d`, and rows 2q and
// 2q + 1 of column g in each matrix of `b`. The matrices of `a` go down first, then across.

DEV void mma(Floats4 &d, Pair a0, Pair a1, Pair b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 "
        "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a0), "r"(a1), "r"(b));
}

DEV void mma(Floats4 &d, const Pairs4 &a, Pair b0, Pair b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Load four 8 x 8 matrices from shared memory; lane 8m + r names row r of matrix m.

#define LOAD_MATRICES(how)                                                                         \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0,%1,%2,%3}, [%4];"            \
                 : "=r"(loaded[0]), "=r"(loaded[1]), "=r"(loaded[2]), "=r"(loaded[3])              \
                 : "r"(shared_address(&row))                                                       \
                 : "memory")

DEV Pairs4 load_matrices(const Pairs4 &row) {
    Pairs4 loaded;
    LOAD_MATRICES("");
    return loaded;
}

DEV Pairs4 load_transposed(const Pairs4 &row) {
    Pairs4 loaded;
    LOAD_MATRICES(".trans");
    return loaded;
}
