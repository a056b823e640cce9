// What profile.c, which times calls, shares with profile_operators.c, which says what they cost.
#pragma once

#include "kernels/profile.h"

// Calls are timed long before their marks expire, and half at a time, so the queue stays full.
enum { MOST_MARK_AGE = PM_LIVE_MARKS / 2, MOST_PENDING = MOST_MARK_AGE };

typedef struct {
    pm_profile_row *row;
    pm_mark start, end;
} timed_call;

typedef struct {
    pm_device device;
    pm_device *inner;
    bool recording;
    double tokens, pairs; // of the loaded batch; a pair is a token and one that it attends to
    pm_profile profile;
    pm_mark newest;
    int64_t started, settled; // calls
    timed_call pending[MOST_PENDING];
} profiler;

static inline const profiler *profiler_of(const pm_device *device) {
    return (const profiler *)device;
}

typedef struct {
    const char *name;
    double bytes, flops, fp8_flops;
} cost;

timed_call pm_profile_begin(pm_device *device, cost all);
void pm_profile_end(pm_device *device, timed_call call);

// These take `device` from the function that uses them.
#define PASS(function, ...)                                                                        \
    profiler_of(device)->inner->kernels->function(profiler_of(device)->inner, __VA_ARGS__)
#define TIME_COST(all, call)                                                                       \
    do {                                                                                           \
        timed_call timed = pm_profile_begin(device, all);                                          \
        call;                                                                                      \
        pm_profile_end(device, timed);                                                             \
    } while (0)
#define TIME(name, bytes, flops, call) TIME_COST(((cost){name, bytes, flops, 0}), call)

#define PM_DECLARE(name, ...) void pm_profiled_##name(pm_device *device, __VA_ARGS__);
PM_OPERATORS(PM_DECLARE)
#undef PM_DECLARE
