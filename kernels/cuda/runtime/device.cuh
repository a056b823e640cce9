// The CUDA back end's state, and what its files call in each other.
#pragma once

#include <utility>

#include "kernels/cuda/primitives/ptx.cuh"
#include "kernels/cuda/runtime/batch.cuh"

extern "C" {
#include "common/carver.h"
}

// All that the smallest of the supported GPUs gives a block.
constexpr size_t LEAST_SHARED_BYTES = 99 << 10;

struct Products;

struct Device : pm_device {
    cudaStream_t stream; // every operator runs on it
    bool owns_stream;
    int multiprocessors;
    int clusters;        // see count_clusters
    unsigned *next_turn; // on the GPU: the counter that start_group's clusters take tiles from
    bool runs_90a;       // code with the instructions that only sm_90a has
    bool starts_early;   // see await_turn
    int shared_bytes_limit;

    bool failed;
    pm_error failure;

    cudaEvent_t marks[PM_LIVE_MARKS];
    pm_mark mark_count;

    pm_limits limits;
    char *work; // the scratch that one operator at a time may use
    Staging staging;
    Batch batch;
    Products *products;
};

inline Device &cuda_device(pm_device *device) {
    return *static_cast<Device *>(device);
}

// Both keep the device's first failure, and return whether it is still sound.
bool check(Device &device, cudaError_t status, const char *what);
bool require(Device &device, bool holds, const char *what);

template <class... Parameters, class... Arguments>
void launch(Device &device, const char *name, void (*kernel)(Parameters...), int64_t blocks,
            int threads, size_t shared_bytes, Arguments... arguments) {
    constexpr size_t SHARED_BYTES_UNASKED = 32 << 10; // leaves room for the static ones
    if (device.failed || blocks == 0) return;
    if (shared_bytes > SHARED_BYTES_UNASKED)
        check(
            device,
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
            name);
    check(device,
          start_kernel(kernel, blocks, threads, shared_bytes, device.stream, device.starts_early,
                       arguments...),
          name);
}

// For a kernel whose first blocks are its longest. Started early, they go wherever the kernel
// before ends first, often several to one multiprocessor. Started late, they are dealt out evenly.
template <class... Arguments> void launch_late(Device &device, const Arguments &...arguments) {
    const bool starts_early = std::exchange(device.starts_early, false);
    launch(device, arguments...);
    device.starts_early = starts_early;
}

// Whether every row starts on a 16-byte boundary.
inline bool is_aligned(pm_rows rows, size_t element_bytes) {
    return (reinterpret_cast<uintptr_t>(rows.data) | rows.pitch * element_bytes) % 16 == 0;
}

struct Carver : pm_carver {
    explicit Carver(char *from) : pm_carver{from, 0} {}

    template <class X> X *take(int64_t count) {
        return static_cast<X *>(pm_carve(this, count * sizeof(X)));
    }
};

// Adds `part_count` rows of partial sums in a fixed order. A row is up to three arrays end to end,
// each aligned and of a multiple of 4 values.
struct PartSums {
    const float *parts;
    int part_count;
    bool accumulate;
    float *to[3];
    int sizes[3];
};
void add_parts(Device &device, const PartSums &sums);

// What each operator needs of `work`.
size_t matmul_work_bytes();
size_t fp8_work_bytes();
size_t embedding_work_bytes(const pm_limits &limits);
size_t norm_work_bytes(const Device &device);
size_t gated_norm_work_bytes(const Device &device, const pm_limits &limits);
size_t conv_work_bytes(const pm_limits &limits);
size_t scan_work_bytes(const pm_limits &limits);
size_t attention_work_bytes(const pm_limits &limits);
size_t ssd_work_bytes(const Device &device, const pm_limits &limits);

Products *open_products(pm_error *err);
void close_products(Products *products);

// Queues the products as one kernel, or returns false if they do not suit; see tiles.cuh. For
// weight gradients, that kernel leaves each multiprocessor room for one block of this size, with
// under 1.5 KB of shared memory.
constexpr int BESIDE_THREADS = 128, BESIDE_REGISTERS = 96;
enum Grouping {
    TOGETHER,
    ALONE,  // one product, with nothing beside it
    SUMMED, // two products with the first's result: a tile's k runs through one and then the other
};
bool start_group(Device &device, const pm_products &products, Grouping grouping);
// Queues them one way or the other, and returns whether that kernel came last.
bool start_beside(Device &device, const pm_products &products);
int count_clusters(); // of that kernel, that run at once; 0 if this card cannot run it
// A thin weight's two gradients in one pass over dy, or false if the products are not those.
bool start_thin_gradients(Device &device, const pm_matmul &dx, const pm_matmul &dw);

// With this many tokens for each multiprocessor, tiles make whole waves at widths of 512 n.
constexpr int WAVE_TOKENS_EACH = 64;

constexpr int MAX_WIDTH = 8192; // the norm gives a row to one block

// The entries of the pm_kernels table.
size_t scan_saved_bytes(const pm_device *device, int64_t tokens, int64_t channels);
size_t ssd_saved_bytes(const pm_device *device, int64_t tokens, const pm_ssd_shape *shape);
void load_batch(pm_device *device, const pm_batch *batch);
#define DECLARE(name, ...) void name(pm_device *device, __VA_ARGS__);
PM_OPERATORS(DECLARE)
#undef DECLARE
