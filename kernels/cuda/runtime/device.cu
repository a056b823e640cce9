// Opens a GPU, and fills the table: memory, the queue and failures.
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/runtime/device.cuh"

extern "C" {
#include "common/progress.h"
#include "kernels/back_ends.h"
}

bool check(Device &device, cudaError_t status, const char *what) {
    if (status != cudaSuccess && !device.failed)
        device.failed = !pm_fail(&device.failure, "%s: %s: %s. Check the card with nvidia-smi.",
                                 device.name, what, cudaGetErrorString(status));
    return !device.failed;
}

bool require(Device &device, bool holds, const char *what) {
    if (!holds && !device.failed)
        device.failed = !pm_fail(&device.failure, "%s: %s", device.name, what);
    return !device.failed;
}

namespace {

constexpr int OLDEST_ARCHITECTURE = 80;
constexpr int64_t MAX_TOKENS = 1 << 28; // kernels count tokens, though not elements, in 32 bits

bool is_sound(pm_device *base, pm_error *err) {
    const Device &device = cuda_device(base);
    if (device.failed) *err = device.failure;
    return !device.failed;
}

void close_device(pm_device *base) {
    Device &device = cuda_device(base);
    cudaStreamSynchronize(device.stream);
    close_products(device.products);
    close_staging(device.staging);
    cudaFree(device.next_turn);
    for (cudaEvent_t event : device.marks)
        if (event) cudaEventDestroy(event);
    if (device.owns_stream) cudaStreamDestroy(device.stream);
    free(&device);
}

void memory(pm_device *device, size_t *free_bytes, size_t *total_bytes) {
    *free_bytes = *total_bytes = 0;
    check(cuda_device(device), cudaMemGetInfo(free_bytes, total_bytes), "asking for free memory");
}

void *allocate(pm_device *device, pm_memory_kind kind, size_t bytes, pm_error *err) {
    void *block = nullptr;
    bytes = PM_MAX(bytes, size_t(1));
    const cudaError_t status =
        kind == PM_PINNED_MEMORY ? cudaMallocHost(&block, bytes) : cudaMalloc(&block, bytes);
    if (status == cudaSuccess) return block;
    cudaGetLastError(); // so that no later call is blamed
    pm_fail(err, "%s: cannot allocate %s of %s memory: %s", device->name, pm_show_bytes(bytes).text,
            kind == PM_PINNED_MEMORY ? "pinned host" : "GPU", cudaGetErrorString(status));
    return nullptr;
}

void release(pm_device *device, pm_memory_kind kind, void *block) {
    if (!block) return;
    cudaStreamSynchronize(cuda_device(device).stream);
    check(cuda_device(device), kind == PM_PINNED_MEMORY ? cudaFreeHost(block) : cudaFree(block),
          "releasing memory");
}

void copy(pm_device *base, void *to, const void *from, size_t bytes) {
    Device &device = cuda_device(base);
    if (device.failed || bytes == 0) return;
    check(device, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, device.stream), "copying");
}

void zero(pm_device *base, void *block, size_t bytes) {
    Device &device = cuda_device(base);
    if (device.failed || bytes == 0) return;
    check(device, cudaMemsetAsync(block, 0, bytes, device.stream), "zeroing");
}

cudaEvent_t &event_of(Device &device, pm_mark mark) {
    return device.marks[mark % PM_LIVE_MARKS];
}

pm_mark mark(pm_device *base) {
    Device &device = cuda_device(base);
    cudaEvent_t &event = event_of(device, device.mark_count);
    if (!event) check(device, cudaEventCreate(&event), "making an event");
    if (!device.failed) check(device, cudaEventRecord(event, device.stream), "marking the queue");
    return device.mark_count++;
}

bool wait(pm_device *base, pm_mark mark, pm_error *err) {
    Device &device = cuda_device(base);
    if (!device.failed) check(device, cudaEventSynchronize(event_of(device, mark)), "running");
    return is_sound(base, err);
}

double seconds_between(pm_device *base, pm_mark from, pm_mark to) {
    Device &device = cuda_device(base);
    float milliseconds = 0;
    if (!device.failed)
        check(device,
              cudaEventElapsedTime(&milliseconds, event_of(device, from), event_of(device, to)),
              "timing");
    return milliseconds / 1e3;
}

void phase(pm_device *, const char *name) {
    if (name)
        nvtxRangePushA(name);
    else
        nvtxRangePop();
}

size_t scratch_bytes(const pm_device *device, const pm_limits *limits) {
    const Device &gpu = *static_cast<const Device *>(device);
    const size_t needs[] = {matmul_work_bytes(),
                            embedding_work_bytes(*limits),
                            norm_work_bytes(gpu),
                            gated_norm_work_bytes(gpu, *limits),
                            conv_work_bytes(*limits),
                            scan_work_bytes(*limits),
                            ssd_work_bytes(gpu, *limits),
                            attention_work_bytes(*limits),
                            fp8_work_bytes()};
    size_t most = 0;
    for (size_t need : needs) most = PM_MAX(most, need);
    return batch_bytes(*limits) + most;
}

bool prepare(pm_device *base, const pm_limits *limits, void *scratch, pm_error *err) {
    Device &device = cuda_device(base);
    if (limits->width > MAX_WIDTH)
        return pm_fail(err, "the GPU kernels take widths up to %d, not %lld. Use a narrower model.",
                       MAX_WIDTH, static_cast<long long>(limits->width));
    if (limits->tokens > MAX_TOKENS)
        return pm_fail(err, "a micro-batch holds at most %s tokens. Lower --micro-tokens.",
                       pm_show_count(MAX_TOKENS).text);
    device.limits = *limits;
    device.work = static_cast<char *>(scratch) + batch_bytes(*limits);
    return fit_staging(device, static_cast<char *>(scratch), err) && is_sound(base, err);
}

#define ENTRY(name, ...) .name = name,
const pm_kernels KERNELS = {
    .close = close_device,
    .memory = memory,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .zero = zero,
    .mark = mark,
    .wait = wait,
    .is_sound = is_sound,
    .seconds_between = seconds_between,
    .phase = phase,
    .scratch_bytes = scratch_bytes,
    .scan_saved_bytes = scan_saved_bytes,
    .ssd_saved_bytes = ssd_saved_bytes,
    .prepare = prepare,
    .load_batch = load_batch,
    PM_OPERATORS(ENTRY) // brings its own commas
};

__global__ void __launch_bounds__(PROBE_THREADS) probe_kernel() {}

// As 1000 times the major version of CUDA plus 10 times the minor; 0 without a driver.
int driver_version() {
    int version = 0;
    cudaDriverGetVersion(&version);
    return version;
}

bool fail_for_driver(pm_error *err) {
    const int driver = driver_version();
    return pm_fail(err, "the NVIDIA driver is for CUDA %d.%d, and this build is for %d.%d",
                   driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000,
                   CUDART_VERSION % 1000 / 10);
}

constexpr int CURRENT_GPU = -1;

bool choose_gpu(int local_rank, cudaDeviceProp *properties, pm_error *err) {
    int count = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver && driver_version() == 0)
        return pm_fail(err, "no NVIDIA driver for CUDA %d is installed.", CUDART_VERSION / 1000);
    if (status == cudaErrorInsufficientDriver)
        return fail_for_driver(err) ||
               pm_fail(err, "%s. Update the driver, or build with an older toolkit.", err->message);
    if (status == cudaSuccess && count == 0) status = cudaErrorNoDevice;
    int gpu = local_rank % PM_MAX(count, 1);
    if (status == cudaSuccess)
        status = local_rank == CURRENT_GPU ? cudaGetDevice(&gpu) : cudaSetDevice(gpu);
    if (status == cudaSuccess) status = cudaGetDeviceProperties(properties, gpu);
    if (status != cudaSuccess) return pm_fail(err, "CUDA says: %s.", cudaGetErrorString(status));
    return 10 * properties->major >= OLDEST_ARCHITECTURE ||
           pm_fail(err, "%s is sm_%d%d, and the kernels need sm_%d or newer.", properties->name,
                   properties->major, properties->minor, OLDEST_ARCHITECTURE);
}

// A card that the build has no code for needs a driver that can compile this toolkit's PTX.
bool check_kernels_load(const cudaDeviceProp &properties, pm_error *err) {
    cudaFuncAttributes attributes;
    const cudaError_t status = cudaFuncGetAttributes(&attributes, probe_kernel);
    if (status == cudaSuccess) return true;
    fail_for_driver(err);
    return pm_fail(err,
                   "%s cannot load the kernels (%s): %s. Update the driver, or build for this card "
                   "with make CUDA_ARCHS=%d%d.",
                   properties.name, cudaGetErrorString(status), err->message, properties.major,
                   properties.minor);
}

// All that memory is planned by.
void describe_card(Device &device, const char *name, int multiprocessors) {
    device.is_gpu = true;
    device.activation_bytes = sizeof(bf16);
    snprintf(device.name, sizeof device.name, "%.90s", name);
    device.multiprocessors = multiprocessors;
    device.wave_tokens = WAVE_TOKENS_EACH * multiprocessors;
}

struct ImaginedDevice : Device {
    pm_kernels table;
    size_t memory_bytes;
};

void imagined_memory(pm_device *device, size_t *free_bytes, size_t *total_bytes) {
    constexpr size_t CONTEXT_BYTES = 560 << 20;
    *total_bytes = static_cast<ImaginedDevice *>(device)->memory_bytes;
    *free_bytes = *total_bytes - PM_MIN(*total_bytes, CONTEXT_BYTES);
}

// The current GPU comes with the caller's stream.
pm_device *open_gpu(int local_rank, cudaStream_t stream, pm_error *err) {
    cudaDeviceProp properties;
    if (!choose_gpu(local_rank, &properties, err) || !check_kernels_load(properties, err))
        return nullptr;
    Device *device = static_cast<Device *>(pm_allocate(1, sizeof(Device), err));
    if (!device) return nullptr;
    device->kernels = &KERNELS;
    describe_card(*device, properties.name, properties.multiProcessorCount);
    device->clusters = count_clusters();
    device->has_fp8 = device->clusters > 0; // only that kernel multiplies in FP8
    device->runs_90a = is_90a(probe_kernel);
    device->starts_early = awaits_turn(probe_kernel);
    // A build for sm_80 runs on a newer card as it would on the smallest, so that one card tests
    // all.
    const bool older_code = properties.major >= 9 && !device->starts_early;
    device->shared_bytes_limit =
        older_code ? LEAST_SHARED_BYTES : properties.sharedMemPerBlockOptin;
    device->owns_stream =
        local_rank != CURRENT_GPU &&
        check(*device, cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "starting");
    device->cuda_stream = device->stream = stream;
    check(*device, cudaMalloc(reinterpret_cast<void **>(&device->next_turn), sizeof(unsigned)),
          "starting");
    zero(device, device->next_turn, sizeof(unsigned));
    if (is_sound(device, err)) device->products = open_products(err);
    if (device->products) return device;
    close_device(device);
    return nullptr;
}

} // namespace

pm_device *pm_cuda_open(int local_rank, pm_error *err) {
    return open_gpu(local_rank, nullptr, err);
}

pm_device *pm_cuda_borrow(void *stream, pm_error *err) {
    return open_gpu(CURRENT_GPU, static_cast<cudaStream_t>(stream), err);
}

pm_device *pm_cuda_imagine(const pm_card *card, pm_error *err) {
    auto *device = static_cast<ImaginedDevice *>(pm_allocate(1, sizeof(ImaginedDevice), err));
    if (!device) return nullptr;
    describe_card(*device, card->name, card->multiprocessors);
    device->has_fp8 = card->has_fp8;
    device->memory_bytes = size_t(card->memory_bytes);
    device->table = KERNELS;
    device->table.memory = imagined_memory;
    device->table.close = [](pm_device *imagined) { free(imagined); };
    device->kernels = &device->table;
    device->failed =
        !pm_fail(&device->failure, "%s is only planned for, and runs nothing", card->name);
    return device;
}

bool pm_cuda_has_gpu(void) {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    return driver_version() > 0 && status != cudaErrorNoDevice && status != cudaErrorStubLibrary;
}
