// kernels/cuda/primitives/ptx.cuh in plain C++, written from the PTX manual's fragment layouts.
#pragma once

#include <algorithm>

#include "kernels/cuda/primitives/values.cuh"
#include "kernels/fp8_values.h"

using emulator::await_turn;

template <class Kernel> bool awaits_turn(Kernel) {
    return true;
}

template <class Kernel> bool is_90a(Kernel) {
    return false;
}

template <class... Parameters, class... Arguments>
cudaError_t start_kernel(void (*kernel)(Parameters...), unsigned blocks, unsigned threads,
                         size_t shared_bytes, cudaStream_t, bool, Arguments... arguments) {
    emulator::run_grid(blocks, threads, shared_bytes, [&] { kernel(arguments...); });
    return cudaSuccess;
}

struct TensorMap {};

template <class... Arguments> bool describe_tensor(TensorMap &, Arguments...) {
    return true;
}

template <class X> X *dynamic_shared() {
    return static_cast<X *>(emulator::dynamic_shared());
}

inline char *advance_bytes(char *base, int count, int bytes) {
    return base + int64_t(count) * bytes;
}

// Without sm_90a's warpgroup for chores, that is always the whole block.
template <int BARRIER, int THREADS> void meet() {
    __syncthreads();
}

inline float fast_exp2(float x) {
    return exp2f(x);
}

inline float fast_log2(float x) {
    return log2f(x);
}

inline float fast_tanh(float x) {
    return tanhf(x);
}

inline float fast_reciprocal(float x) {
    return 1 / x;
}

namespace emulator {

inline Pair round_to_bf16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline Pair half_bits(Pair pair, int half) {
    return pair >> 16 * half & 0xffff;
}

inline float half_of(Pair pair, int half) {
    return __uint_as_float(half_bits(pair, half) << 16);
}

template <class Function> Pair each_half(Function function) {
    return round_to_bf16(function(0)) | round_to_bf16(function(1)) << 16;
}

inline void multiply(Floats4 &d, const Array<Pair, 6> &a_then_b, int depth) {
    const Message *lanes = meet_warp(&a_then_b, sizeof a_then_b);
    const int g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
    for (int k = 0; k < depth; k += 2)
#pragma GCC unroll 4
        for (int e = 0; e < 4; e++) {
            const Pair a = lanes[4 * g + k % 8 / 2].words[e / 2 + k / 8 * 2];
            const Pair b = lanes[4 * (2 * q + e % 2) + k % 8 / 2].words[4 + k / 8];
            d[e] += half_of(a, 0) * half_of(b, 0) + half_of(a, 1) * half_of(b, 1);
        }
}

} // namespace emulator

inline Pair pack(float low, float high) {
    return emulator::each_half([&](int half) { return half ? high : low; });
}

inline float unpack_afresh(Pair pair, int half) {
    return emulator::half_of(pair, half);
}

inline Pair spread_signs(Pair pair) {
    return (pair >> 15 & 0x10001) * 0xffff;
}

inline Pair twice(Pair pair, int half) {
    return emulator::half_bits(pair, half) * 0x10001;
}

inline Pair fma2(Pair a, Pair b, Pair c) {
    using emulator::half_of;
    return emulator::each_half(
        [&](int h) { return half_of(a, h) * half_of(b, h) + half_of(c, h); });
}

inline Pair mul2(Pair a, Pair b) {
    return fma2(a, b, 0x80008000);
}

inline Pair max2(Pair a, Pair b) {
    using emulator::half_of;
    return emulator::each_half([&](int h) { return fmaxf(half_of(a, h), half_of(b, h)); });
}

inline Pair larger_halves(Pair a, Pair b) {
    return std::max(a & 0xffff, b & 0xffff) | std::max(a >> 16, b >> 16) << 16;
}

inline uint32_t pack_e4m3(const Floats4 &values) {
    uint32_t packed = 0;
    for (int i = 0; i < 4; i++) packed |= uint32_t(pm_round_e4m3(values[i])) << 8 * i;
    return packed;
}

inline uint32_t pack_e5m2(const Floats4 &values) {
    uint32_t packed = 0;
    for (int i = 0; i < 4; i++) packed |= uint32_t(pm_round_e5m2(values[i])) << 8 * i;
    return packed;
}

template <int BYTES> void copy_async(void *to, const void *from, bool valid) {
    emulator::start_copy(to, from, BYTES, valid);
}

using emulator::commit_copies;

template <int PENDING> void await_copies() {
    emulator::await_copies(PENDING);
}

template <class X> void store_if(int on, void *to, X value) {
    if (on) *static_cast<X *>(to) = value;
}

inline void mma(Floats4 &d, Pair a0, Pair a1, Pair b) {
    emulator::multiply(d, {a0, a1, 0, 0, b}, 8);
}

inline void mma(Floats4 &d, const Pairs4 &a, Pair b0, Pair b1) {
    emulator::multiply(d, {a[0], a[1], a[2], a[3], b0, b1}, 16);
}

inline Pairs4 load_matrices(const Pairs4 &row) {
    const emulator::Message *rows = emulator::meet_warp(&row, sizeof row);
    const int g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
    Pairs4 loaded;
    for (int m = 0; m < 4; m++) loaded[m] = rows[8 * m + g].words[q];
    return loaded;
}

inline Pairs4 load_transposed(const Pairs4 &row) {
    const emulator::Message *rows = emulator::meet_warp(&row, sizeof row);
    const int g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
    Pairs4 loaded{};
    for (int m = 0; m < 4; m++)
        for (int i = 0; i < 2; i++) {
            const Pair pair = rows[8 * m + 2 * q + i].words[g / 2];
            loaded[m] |= emulator::half_bits(pair, g % 2) << 16 * i;
        }
    return loaded;
}
