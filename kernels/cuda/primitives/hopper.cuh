// Single instructions that only sm_90a has: barriers in shared memory, the tensor copy engine and
// products by a warpgroup, which is four warps. Shared memory is named by 32-bit addresses.
#pragma once

#include <cuda.h>

#include "kernels/cuda/primitives/ptx.cuh"

// True in one lane of the warp. Unlike a test of the lane, it lets the compiler know that.
DEV bool is_elected() {
    int elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}"
                 : "=r"(elected));
    return elected;
}

// ---- Barriers. One completes a phase when all have arrived and the expected bytes have come.

DEV void start_barrier(uint32_t barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEV void await_phase(uint32_t barrier, int parity) {
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], "
                 "%1, 10000000; @!done bra again;}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

DEV void arrive_expecting(uint32_t barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

// At the barrier of the same address in one block of the cluster.
DEV void arrive_if(int on, uint32_t barrier, int block) {
    asm volatile("{.reg .pred p; .reg .b32 at; setp.ne.b32 p, %0, 0; @p mapa.shared::cluster.u32 "
                 "at, %1, %2; @p mbarrier.arrive.shared::cluster.b64 _, [at];}" ::"r"(on),
                 "r"(barrier), "r"(block)
                 : "memory");
}

DEV void sync_cluster() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// ---- Copies of one box of a tensor. What lies outside the tensor is read as 0, and not written.

#define LOAD_BOX "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"

DEV void load_box(uint32_t to, const CUtensorMap &from, int row, int column, uint32_t barrier) {
    asm volatile(LOAD_BOX " [%0], [%1, {%2, %3}], [%4];" ::"r"(to), "l"(&from), "r"(column),
                 "r"(row), "r"(barrier)
                 : "memory");
}

// To the same address and barrier in both blocks of a cluster.
DEV void load_box_for_both(uint32_t to, const CUtensorMap &from, int row, int column,
                           uint32_t barrier) {
    asm volatile(LOAD_BOX ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
                 "l"(&from), "r"(column), "r"(row), "r"(barrier), "h"(uint16_t(3))
                 : "memory");
}

DEV void store_box(const CUtensorMap &to, int row, int column, uint32_t from, bool add) {
    if (add)
        asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group "
                     "[%0, {%1, %2}], [%3];" ::"l"(&to),
                     "r"(column), "r"(row), "r"(from)
                     : "memory");
    else
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group "
                     "[%0, {%1, %2}], [%3];" ::"l"(&to),
                     "r"(column), "r"(row), "r"(from)
                     : "memory");
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// The same for tensors of five dimensions, the innermost first.

DEV void load_box(uint32_t to, const CUtensorMap &from, const Array<int, 5> &at, uint32_t barrier) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(to),
                 "l"(&from), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]),
                 "r"(barrier)
                 : "memory");
}

DEV void store_box(const CUtensorMap &to, const Array<int, 5> &at, uint32_t from) {
    asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group "
                 "[%0, {%1, %2, %3, %4, %5}], [%6];" ::"l"(&to),
                 "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "r"(from)
                 : "memory");
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until at most PENDING of this thread's stores still read shared memory.
template <int PENDING> DEV void await_store_reads() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// Waits until all of them have reached memory.
DEV void await_stores() {
    asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

// Lets the copy engine see what this thread wrote to shared memory.
DEV void publish_shared() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DEV void store_shared(uint32_t to, uint32_t first, uint32_t second) {
    asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(to), "r"(first), "r"(second) : "memory");
}

DEV void store_shared(uint32_t to, uint32_t value) {
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(value) : "memory");
}

// At the same address in one block of the cluster.
DEV void store_in_block(uint32_t to, int block, uint32_t value) {
    asm volatile("{.reg .b32 at; mapa.shared::cluster.u32 at, %0, %1; "
                 "st.relaxed.cluster.shared::cluster.b32 [at], %2;}" ::"r"(to),
                 "r"(block), "r"(value)
                 : "memory");
}

// Waits until the high 16 bits of a word in shared memory are `high`, and returns the word.
DEV uint32_t await_high_half(uint32_t address, uint32_t high) {
    uint32_t word;
    do
        asm volatile("ld.relaxed.cluster.shared::cta.b32 %0, [%1];"
                     : "=r"(word)
                     : "r"(address)
                     : "memory");
    while (word >> 16 != high);
    return word;
}

DEV Pairs4 load_transposed(uint32_t row) {
    return load_transposed(*static_cast<const Pairs4 *>(__cvta_shared_to_generic(row)));
}

// The reverse of load_matrices.
DEV void store_matrices(uint32_t row, const uint32_t *four) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                 "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3])
                 : "memory");
}

// And of load_transposed.
DEV void store_transposed(uint32_t row, const uint32_t *four) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
        "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3])
        : "memory");
}

// ---- Products that run beside the warpgroup. Each warp holds 16 rows of the sums, as mma
// accumulators (see ptx.cuh) side by side.

DEV void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEV void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> DEV void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from reading sums before the wait that precedes this.
template <int COUNT> DEV void pin(float (&sums)[COUNT]) {
    UNROLLED(i, COUNT) asm volatile("" : "+f"(sums[i])::"memory");
}

DEV void pin(Floats4 (&sums)[4]) {
    UNROLLED(i, 16) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

DEV uint32_t bits_of_sum(float sum) {
    uint32_t bits;
    asm volatile("mov.b32 %0, %1;" : "=r"(bits) : "f"(sum));
    return bits;
}

// clang-format off
#define NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_64 NAMES_32 ", " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_128 NAMES_64 ", " \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_192 NAMES_128 ", " \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
    "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_256 NAMES_192 ", " \
    "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
    "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
#define SUMS_32 SIXTEEN(0)
#define SUMS_64 SUMS_32, SIXTEEN(16)
#define SUMS_128 SUMS_64, SIXTEEN(32), SIXTEEN(48)
#define SUMS_192 SUMS_128, SIXTEEN(64), SIXTEEN(80)
#define SUMS_256 SUMS_192, SIXTEEN(96), SIXTEEN(112)
#define PRODUCT_OF(TYPES, n, A, B, ADD, HOW, ...) \
    if constexpr (COLUMNS == n) \
        asm volatile("{.reg .pred add; setp.ne.b32 add, " ADD ", 0; " \
                     "wgmma.mma_async.sync.aligned.m64n" #n TYPES \
                     " {" NAMES_##n "}, " A ", " B ", add, 1, 1" HOW ";}" \
                     : SUMS_##n : __VA_ARGS__)
#define PRODUCT(n, A, B, ADD, HOW, ...) \
    PRODUCT_OF("k16.f32.bf16.bf16", n, A, B, ADD, ", " HOW, __VA_ARGS__)
#define FP8_PRODUCT(n, A, B, ADD) \
    PRODUCT_OF("k32.f32.e4m3.e4m3", n, A, B, ADD, "", "l"(a), "l"(b), "r"(add))
#define MIXED_PRODUCT(n, A, B, ADD) \
    PRODUCT_OF("k32.f32.e4m3.e5m2", n, A, B, ADD, "", A_REGISTERS, "l"(b), "r"(add))
#define BOTH_SHARED "l"(a), "l"(b), "r"(add), "n"(int(A_DOWN)), "n"(int(B_DOWN))
#define A_REGISTERS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])
#define A_HELD A_REGISTERS, "l"(b), "r"(add), "n"(int(B_DOWN))
// clang-format on

// sums[64 x COLUMNS] = a[64 x 16] b[16 x COLUMNS], added to them with `add`. The operands are
// descriptors. In shared memory, k runs along their rows, or with DOWN from row to row.
template <int COLUMNS, bool A_DOWN, bool B_DOWN>
DEV void multiply(float *sums, uint64_t a, uint64_t b, int add) {
    PRODUCT(32, "%16", "%17", "%18", "%19, %20", BOTH_SHARED);
    PRODUCT(64, "%32", "%33", "%34", "%35, %36", BOTH_SHARED);
    PRODUCT(128, "%64", "%65", "%66", "%67, %68", BOTH_SHARED);
    PRODUCT(192, "%96", "%97", "%98", "%99, %100", BOTH_SHARED);
    PRODUCT(256, "%128", "%129", "%130", "%131, %132", BOTH_SHARED);
}

// The same, where each warp holds its rows of `a` as for an mma.
template <int COLUMNS, bool B_DOWN>
DEV void multiply(float *sums, const Pairs4 &a, uint64_t b, int add) {
    PRODUCT(64, "{%32, %33, %34, %35}", "%36", "%37", "%38", A_HELD);
    PRODUCT(128, "{%64, %65, %66, %67}", "%68", "%69", "%70", A_HELD);
}

// In E4M3, with 32 of k, which must run along the rows of both.
template <int COLUMNS> DEV void multiply_fp8(float *sums, uint64_t a, uint64_t b, int add) {
    FP8_PRODUCT(64, "%32", "%33", "%34");
    FP8_PRODUCT(128, "%64", "%65", "%66");
    FP8_PRODUCT(192, "%96", "%97", "%98");
    FP8_PRODUCT(256, "%128", "%129", "%130");
}

// The same with `b` in E5M2. Lane 4g + q holds k = 4q to 4q + 3 of rows g and g + 8 of `a`, and
// then k + 16 of both.
template <int COLUMNS> DEV void multiply_fp8(float *sums, const Pairs4 &a, uint64_t b, int add) {
    MIXED_PRODUCT(128, "{%64, %65, %66, %67}", "%68", "%69");
    MIXED_PRODUCT(256, "{%128, %129, %130, %131}", "%132", "%133");
}

// sums[64 x 32] += a[64 x 16] b[16 x 32], where each warp holds its rows of `a` as for an mma. In
// `b`, k runs along the rows.
DEV void multiply(Floats4 (&sums)[4], const Pairs4 &a, uint64_t b) {
#define BLOCK(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, "
        "%7, %8, %9, %10, %11, %12, %13, %14, %15}, {%16, %17, %18, %19}, %20, 1, 1, 1, 0;"
        : BLOCK(0), BLOCK(1), BLOCK(2), BLOCK(3)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
#undef BLOCK
}

// A descriptor for boxes with rows of 128 bytes, whose 16-byte units are numbered xor the row.
// Where one operand spans several boxes, they have 64 rows. Adding 1 moves a descriptor by 16
// bytes.
DEV uint64_t describe_boxes(uint32_t address) {
    constexpr uint64_t SWIZZLE_128 = 1, EIGHT_ROWS_BYTES = 1024, BOX_BYTES = 8192;
    return SWIZZLE_128 << 62 | EIGHT_ROWS_BYTES / 16 << 32 | BOX_BYTES / 16 << 16 |
           (address & 0x3ffff) / 16;
}
