// CUDA's memory and event calls, on the host's memory and clock.
#include <cuda_runtime.h>

extern "C" {
#include "tests/kernels/emulator/faults.h"
}

int pm_emulated_fault;

const char *cudaGetErrorString(cudaError_t status) {
    return status == cudaErrorMemoryAllocation ? "out of memory" : "an emulated fault";
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = pm_emulated_fault == PM_NO_DRIVER ? 0 : 12040;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 1;
    if (pm_emulated_fault == PM_NO_DRIVER || pm_emulated_fault == PM_OLD_DRIVER)
        return cudaErrorInsufficientDriver;
    return pm_emulated_fault == PM_NO_CARD ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *, void (*)()) {
    return pm_emulated_fault == PM_NO_KERNELS ? cudaErrorUnsupportedPtxVersion : cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    *free_bytes = *total_bytes = size_t(4) << 30;
    return cudaSuccess;
}

// New memory holds NaN, so that reading what nothing wrote shows.
cudaError_t cudaMalloc(void **block, size_t bytes) {
    if (posix_memalign(block, 256, bytes)) return cudaErrorMemoryAllocation;
    memset(*block, 0xff, bytes);
    return cudaSuccess;
}

cudaError_t cudaFree(void *block) {
    free(block);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, int, cudaStream_t) {
    memcpy(to, from, bytes);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *block, int value, size_t bytes, cudaStream_t) {
    memset(block, value, bytes);
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event, int) {
    *event = new std::chrono::steady_clock::time_point;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
    *event = std::chrono::steady_clock::now();
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t from, cudaEvent_t to) {
    *milliseconds = std::chrono::duration<float, std::milli>(*to - *from).count();
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}

extern "C" void cmocka_set_skip_filter(const char *pattern);

// The programs that link the emulator test it alone, on the cases that it runs quickly.
__attribute__((constructor)) static void choose_cases() {
    setenv("PM_TEST_DEVICE", "cuda", 1);
    cmocka_set_skip_filter("* (cpu)");
    setenv("PM_TEST_SMALL", "1", 1);
}
