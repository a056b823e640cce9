// The CPU device: memory, marks, the loaded batch and the table of operators.
#include <inttypes.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/back_ends.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/host_memory.h"

enum { ALIGNMENT = 256 };

pm_cpu *pm_cpu_if_sound(pm_device *device) {
    pm_cpu *cpu = (pm_cpu *)device;
    return cpu->failed ? NULL : cpu;
}

pm_cpu *pm_cpu_for_batch(pm_device *device, const char *operator_name, int64_t columns) {
    pm_cpu *cpu = pm_cpu_if_sound(device);
    if (!cpu) return NULL;
    int64_t most = PM_MAX(cpu->limits.width, cpu->limits.channels);
    if (cpu->tokens > 0 && columns > 0 && columns <= most && columns % PM_CPU_TILE == 0) return cpu;
    cpu->failed = true;
    pm_fail(&cpu->failure,
            "%s: got %" PRId64 " tokens of %" PRId64 " columns, but needs a loaded batch and a "
            "multiple of %d columns up to %" PRId64,
            operator_name, cpu->tokens, columns, PM_CPU_TILE, most);
    return NULL;
}

pm_cpu *pm_cpu_for_ssd(pm_device *device, const pm_ssd_shape *shape) {
    pm_cpu *cpu = pm_cpu_for_batch(device, "SSD", PM_CPU_TILE);
    if (!cpu || (pm_ssd_takes(shape) && !memcmp(shape, &cpu->limits.ssd, sizeof *shape)))
        return cpu;
    cpu->failed = true;
    pm_fail(&cpu->failure, "SSD: the shape is not supported, or not the one that was planned");
    return NULL;
}

static void close_device(pm_device *device) {
    free(device);
}

static void report_memory(pm_device *device, size_t *free_bytes, size_t *total_bytes) {
    (void)device;
    pm_host_memory("", free_bytes, total_bytes);
}

static void *allocate(pm_device *device, pm_memory_kind kind, size_t bytes, pm_error *err) {
    (void)kind;
    void *memory = NULL;
    if (posix_memalign(&memory, ALIGNMENT, PM_MAX(bytes, 1)) == 0) return memory;
    size_t free_bytes = 0, total_bytes = 0;
    report_memory(device, &free_bytes, &total_bytes);
    pm_fail(err, "out of memory: %zu bytes are needed and %zu are free", bytes, free_bytes);
    return NULL;
}

static void release(pm_device *device, pm_memory_kind kind, void *memory) {
    (void)device;
    (void)kind;
    free(memory);
}

static void copy(pm_device *device, void *to, const void *from, size_t bytes) {
    if (pm_cpu_if_sound(device) && bytes > 0) memmove(to, from, bytes);
}

static void zero(pm_device *device, void *memory, size_t bytes) {
    if (pm_cpu_if_sound(device) && bytes > 0) memset(memory, 0, bytes);
}

void pm_cpu_split(pm_device *device, pm_halves to, const float *from, int64_t count) {
    copy(device, to.rounded, from, (size_t)count * sizeof(float));
}

void pm_cpu_join(pm_device *device, const pm_join *op) {
    for (int64_t run = 0; run < op->runs; run++)
        copy(device, op->to + run * op->count, (float *)op->from.rounded + run * op->stride,
             (size_t)op->count * sizeof(float));
}

static pm_mark set_mark(pm_device *device) {
    pm_cpu *cpu = (pm_cpu *)device;
    cpu->mark_seconds[cpu->marks % PM_LIVE_MARKS] = omp_get_wtime();
    return cpu->marks++;
}

static bool is_sound(pm_device *device, pm_error *err) {
    const pm_cpu *cpu = (pm_cpu *)device;
    if (cpu->failed) *err = cpu->failure;
    return !cpu->failed;
}

static bool wait_for_mark(pm_device *device, pm_mark mark, pm_error *err) {
    (void)mark;
    return is_sound(device, err);
}

static double seconds_between(pm_device *device, pm_mark from, pm_mark to) {
    const pm_cpu *cpu = (pm_cpu *)device;
    return cpu->mark_seconds[to % PM_LIVE_MARKS] - cpu->mark_seconds[from % PM_LIVE_MARKS];
}

static void ignore_phase(pm_device *device, const char *name) {
    (void)device;
    (void)name;
}

// Scratch holds the batch's ids, targets and positions, then the operators' partial sums.
static size_t batch_bytes(const pm_limits *limits) {
    return (size_t)pm_round_up(3 * limits->tokens * (int64_t)sizeof(int32_t), ALIGNMENT);
}

static size_t scratch_bytes(const pm_device *device, const pm_limits *limits) {
    (void)device;
    size_t norm = pm_cpu_norm_scratch_bytes(limits), scan = pm_cpu_scan_scratch_bytes(limits);
    return batch_bytes(limits) + PM_MAX(PM_MAX(norm, scan), pm_cpu_ssd_scratch_bytes(limits));
}

static bool prepare(pm_device *device, const pm_limits *limits, void *scratch, pm_error *err) {
    if (limits->tokens < 1 || limits->tokens > INT32_MAX)
        return pm_fail(err, "a micro-batch holds 1 to %d tokens, not %" PRId64, INT32_MAX,
                       limits->tokens);
    pm_cpu *cpu = (pm_cpu *)device;
    cpu->limits = *limits;
    cpu->tokens = cpu->segments = 0;
    cpu->ids = scratch;
    cpu->targets = cpu->ids + limits->tokens;
    cpu->positions = cpu->targets + limits->tokens;
    cpu->partial_sums = (char *)scratch + batch_bytes(limits);
    return true;
}

static bool check_batch(const pm_batch *batch, int64_t most_tokens, pm_error *err) {
    if (batch->tokens < 1 || batch->tokens > most_tokens)
        return pm_fail(err, "a micro-batch of %" PRId64 " tokens is outside 1 to %" PRId64,
                       batch->tokens, most_tokens);
    bool rising = batch->offsets[0] == 0 && batch->offsets[batch->segments] == batch->tokens;
    for (int64_t i = 0; i < batch->segments; i++)
        rising = rising && batch->offsets[i] < batch->offsets[i + 1];
    return rising || pm_fail(err, "a micro-batch's offsets must rise from 0 to its tokens");
}

static void load_batch(pm_device *device, const pm_batch *batch) {
    pm_cpu *cpu = pm_cpu_if_sound(device);
    if (!cpu) return;
    cpu->failed = !check_batch(batch, cpu->limits.tokens, &cpu->failure);
    if (cpu->failed) return;
    pm_spinning_review(&cpu->spinning);
    cpu->tokens = batch->tokens;
    cpu->segments = batch->segments;
    if (batch->ids) {
        memcpy(cpu->ids, batch->ids, (size_t)batch->tokens * sizeof(int32_t));
        memcpy(cpu->targets, batch->targets, (size_t)batch->tokens * sizeof(int32_t));
    }
    for (int64_t i = 0; i < batch->segments; i++)
        for (int32_t token = batch->offsets[i]; token < batch->offsets[i + 1]; token++)
            cpu->positions[token] = token - batch->offsets[i];
}

#define ENTRY(name, ...) .name = pm_cpu_##name,
static const pm_kernels cpu_kernels = {
    .close = close_device,
    .memory = report_memory,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .zero = zero,
    .mark = set_mark,
    .wait = wait_for_mark,
    .is_sound = is_sound,
    .seconds_between = seconds_between,
    .phase = ignore_phase,
    .scratch_bytes = scratch_bytes,
    .scan_saved_bytes = pm_cpu_scan_saved_bytes,
    .ssd_saved_bytes = pm_cpu_ssd_saved_bytes,
    .prepare = prepare,
    .load_batch = load_batch,
    PM_OPERATORS(ENTRY) // brings its own commas
};

pm_device *pm_cpu_open(bool borrowed, pm_error *err) {
    pm_cpu *cpu = pm_allocate(1, sizeof *cpu, err);
    if (!cpu) return NULL;
    if (!pm_blas_open(&cpu->blas, borrowed, err)) {
        free(cpu);
        return NULL;
    }
    cpu->device =
        (pm_device){.kernels = &cpu_kernels, .has_fp8 = true, .activation_bytes = sizeof(float)};
    cpu->spinning.settled = borrowed;
    int threads = omp_get_max_threads();
    snprintf(cpu->device.name, sizeof cpu->device.name, "CPU, %d thread%s", threads,
             threads == 1 ? "" : "s");
    return &cpu->device;
}
