// The part of CUDA that our kernels use, on the CPU, so that they are tested where there is no GPU.
// Blocks run one after another; a block's threads are fibers that take turns at each barrier.
// It shows wrong indexing, wrong maths and missing barriers. It says nothing about speed.
#pragma once

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <algorithm>
#include <chrono>
#include <functional>

#define __host__
#define __device__
#define __grid_constant__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

using std::max;
using std::min;

namespace emulator {

struct Index {
    unsigned x;
};

struct alignas(32) Message {
    uint32_t words[8];
};

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes,
              const std::function<void()> &kernel);
void *dynamic_shared();
void await_turn(); // a thread that ends without having called it fails
void meet_block();
// Waits for the warp, and returns what each of its lanes brought.
const Message *meet_warp(const void *bytes, size_t size);

// The target holds NaN from the start of a copy until the thread has waited for it.
void start_copy(void *to, const void *from, int bytes, bool valid);
void commit_copies();
void await_copies(size_t pending);

template <class X> X read(const Message &message) {
    static_assert(sizeof(X) <= sizeof(Message));
    X value;
    memcpy(&value, message.words, sizeof value);
    return value;
}

} // namespace emulator

extern emulator::Index threadIdx, blockIdx, blockDim, gridDim;

inline void __syncthreads() {
    emulator::meet_block();
}

inline void __syncwarp() {
    emulator::meet_warp("", 0);
}

template <class X> X __shfl_sync(unsigned, X value, int lane) {
    return emulator::read<X>(emulator::meet_warp(&value, sizeof value)[lane]);
}

template <class X> X __shfl_xor_sync(unsigned lanes, X value, int mask) {
    return __shfl_sync(lanes, value, threadIdx.x % 32 ^ mask);
}

#define __builtin_assume(holds)

inline uint32_t __float_as_uint(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

inline float __uint_as_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

inline float rsqrtf(float x) {
    return 1 / sqrtf(x);
}

#define CUDART_VERSION 0

enum cudaError_t {
    cudaSuccess,
    cudaErrorMemoryAllocation,
    cudaErrorInsufficientDriver,
    cudaErrorNoDevice,
    cudaErrorStubLibrary,
    cudaErrorUnsupportedPtxVersion,
};
enum {
    cudaMemcpyDefault,
    cudaStreamNonBlocking,
    cudaEventDisableTiming,
    cudaFuncAttributeMaxDynamicSharedMemorySize,
};
using cudaStream_t = void *;
using cudaEvent_t = std::chrono::steady_clock::time_point *;

struct cudaDeviceProp {
    char name[256] = "emulated GPU";
    int major = 9, minor = 0, multiProcessorCount = 4;
    size_t sharedMemPerBlockOptin = (getenv("PM_TEST_SMALLEST_CARD") ? 99 : 227) << 10;
};

struct cudaFuncAttributes {};

// Work is done when it is queued, so these have nothing to do.
#define SUCCEEDS(name)                                                                             \
    template <class... Arguments> cudaError_t name(Arguments...) {                                 \
        return cudaSuccess;                                                                        \
    }
SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaGetDevice)
SUCCEEDS(cudaSetDevice)
SUCCEEDS(cudaGetDeviceProperties)
SUCCEEDS(cudaFuncSetAttribute)
SUCCEEDS(cudaStreamCreateWithFlags)
SUCCEEDS(cudaStreamSynchronize)
SUCCEEDS(cudaStreamWaitEvent)
SUCCEEDS(cudaStreamDestroy)
SUCCEEDS(cudaEventSynchronize)

const char *cudaGetErrorString(cudaError_t status);
cudaError_t cudaDriverGetVersion(int *version);
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, void (*kernel)());
cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes);
cudaError_t cudaMalloc(void **block, size_t bytes);
cudaError_t cudaFree(void *block);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, int kind, cudaStream_t);
cudaError_t cudaMemsetAsync(void *block, int value, size_t bytes, cudaStream_t);
cudaError_t cudaEventCreate(cudaEvent_t *event, int flags = 0);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t);
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t from, cudaEvent_t to);
cudaError_t cudaEventDestroy(cudaEvent_t event);
#define cudaMallocHost cudaMalloc
#define cudaFreeHost cudaFree
#define cudaEventCreateWithFlags cudaEventCreate
