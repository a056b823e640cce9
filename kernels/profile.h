// A device that wraps another, times each operator, and counts its bytes and FLOPs.
//
// Results keep every bit. Marks between the operators cost a little time, so take a whole step's
// speed with recording off.
#pragma once

#include "kernels/kernels.h"

typedef struct {
    const char *name; // a product's own name, or the operator's: "scan_forward"
    bool is_matmul;   // or has one fused into it
    int64_t calls;
    double seconds;
    double bytes;     // that the operator must read and write, once each
    double flops;     // of products only
    double fp8_flops; // those of them in FP8, whose peak is twice that of bf16
} pm_profile_row;

enum { PM_PROFILE_MAX_ROWS = 64 };

typedef struct {
    pm_profile_row rows[PM_PROFILE_MAX_ROWS]; // the slowest first
    size_t count;
    double seconds; // of all rows
} pm_profile;

// Takes `inner` over: it is closed with the result, or at once on failure. Recording starts on.
pm_device *pm_profile_open(pm_device *inner, pm_error *err);

// These take a device that pm_profile_open returned.
void pm_profile_record(pm_device *device, bool on);
// Waits for all that is queued, and hands over what was recorded since the last call.
bool pm_profile_take(pm_device *device, pm_profile *profile, pm_error *err);
