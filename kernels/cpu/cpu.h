// What the CPU operators share. Calls run at once, in fp32.
//
// Work is cut into parts by its shape alone, and parts are summed in order, so the number of
// threads changes no bit.
#pragma once

#include "common/memory.h"
#include "kernels/cpu/blas.h"
#include "kernels/cpu/spinning.h"
#include "kernels/kernels.h"

enum {
    PM_CPU_TILE = PM_WIDTH_UNIT, // channels that are worked on side by side
    PM_CPU_PARTS = 32,           // the most partial sums that one result is made from
    PM_CPU_SCAN_CHUNK = 16,      // tokens between the scan's saved states
};

typedef struct {
    pm_device device;
    pm_blas blas;
    pm_spinning spinning;
    bool failed;
    pm_error failure;
    pm_limits limits;

    int64_t tokens, segments; // of the loaded batch
    int32_t *ids, *targets;
    int32_t *positions; // of each token in its segment
    void *partial_sums;

    pm_mark marks;
    double mark_seconds[PM_LIVE_MARKS];
} pm_cpu;

// NULL once a call has failed.
pm_cpu *pm_cpu_if_sound(pm_device *device);
// Likewise, and fails the device unless it has a batch and `columns` are whole tiles within what it
// was prepared for.
pm_cpu *pm_cpu_for_batch(pm_device *device, const char *operator_name, int64_t columns);
// Likewise, and fails the device unless it was prepared for this shape.
pm_cpu *pm_cpu_for_ssd(pm_device *device, const pm_ssd_shape *shape);

static inline float *pm_cpu_row(pm_rows rows, int64_t row) {
    return (float *)rows.data + row * rows.pitch;
}

static inline uint8_t *pm_cpu_fp8_row(pm_rows rows, int64_t row) {
    return (uint8_t *)rows.data + row * rows.pitch;
}

// Fills an operator's `fp8` member, if that is wanted.
void pm_cpu_fill_fp8(pm_device *device, pm_fp8_rows to, pm_rows from, int64_t tokens,
                     int64_t columns);

// Whether `token` starts a segment other than the first, which continues the incoming state.
static inline bool pm_cpu_resets(const pm_cpu *cpu, int64_t token) {
    return token > 0 && cpu->positions[token] == 0;
}

static inline void pm_cpu_put_sum(float *total, double sum, bool accumulate) {
    *total = (float)(accumulate ? *total + sum : sum);
}

size_t pm_cpu_norm_scratch_bytes(const pm_limits *limits);
size_t pm_cpu_scan_scratch_bytes(const pm_limits *limits);
size_t pm_cpu_ssd_scratch_bytes(const pm_limits *limits);
size_t pm_cpu_ssd_saved_bytes(const pm_device *device, int64_t tokens, const pm_ssd_shape *shape);
size_t pm_cpu_scan_saved_bytes(const pm_device *device, int64_t tokens, int64_t channels);

#define PM_DECLARE(name, ...) void pm_cpu_##name(pm_device *device, __VA_ARGS__);
PM_OPERATORS(PM_DECLARE)
#undef PM_DECLARE
