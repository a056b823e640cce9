// Hands out aligned arrays from one allocation. A first pass without memory finds its size.
#pragma once

#include "common/memory.h"

enum { PM_CARVER_ALIGNMENT = 256 };

typedef struct {
    char *memory; // NULL while only counting
    int64_t used_bytes;
} pm_carver;

static inline void *pm_carve(pm_carver *carver, int64_t bytes) {
    char *start = carver->memory ? carver->memory + carver->used_bytes : NULL;
    carver->used_bytes += pm_round_up(bytes, PM_CARVER_ALIGNMENT);
    return start;
}
