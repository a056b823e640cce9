// Memory that is handed out in small parts and given back all at once.
#pragma once

#include "common/memory.h"

// Start from {0}.
typedef struct {
    struct pm_arena_block *blocks; // the newest first
    char *free;
    size_t free_bytes;
} pm_arena;

void *pm_arena_take(pm_arena *arena, size_t bytes, pm_error *err); // aligned to 8, not zeroed
void pm_arena_clear(pm_arena *arena);                              // keeps a first block for reuse
void pm_arena_free(pm_arena *arena);
