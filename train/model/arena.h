// Hands out aligned arrays from one allocation. A first pass without memory finds its size.
#pragma once

#include "common/memory.h"

enum { PM_ARENA_ALIGNMENT = 256 };

typedef struct {
    char *memory; // NULL while only counting
    int64_t used_bytes;
} pm_arena;

static inline void *pm_arena_take(pm_arena *arena, int64_t bytes) {
    char *start = arena->memory ? arena->memory + arena->used_bytes : NULL;
    arena->used_bytes += pm_round_up(bytes, PM_ARENA_ALIGNMENT);
    return start;
}
