#include "ingest/template/arena.h"

#include <stdlib.h>

enum { BLOCK_BYTES = 256 << 10, ALIGNMENT = 8 };

typedef struct pm_arena_block {
    struct pm_arena_block *older;
    size_t size;
    char bytes[];
} block;

static void open_block(pm_arena *arena, block *newest) {
    *arena = (pm_arena){newest, newest->bytes, newest->size};
}

static bool add_block(pm_arena *arena, size_t bytes, pm_error *err) {
    block *added = NULL;
    size_t size = PM_MAX(bytes, (size_t)BLOCK_BYTES), capacity = 0;
    if (!pm_reserve(&added, &capacity, sizeof *added + size, 1, err)) return false;
    *added = (block){arena->blocks, size};
    open_block(arena, added);
    return true;
}

void *pm_arena_take(pm_arena *arena, size_t bytes, pm_error *err) {
    bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if ((!arena->blocks || bytes > arena->free_bytes) && !add_block(arena, bytes, err)) return NULL;
    arena->free += bytes;
    arena->free_bytes -= bytes;
    return arena->free - bytes;
}

static void drop_newest(pm_arena *arena) {
    block *newest = arena->blocks;
    *arena = (pm_arena){.blocks = newest->older};
    free(newest);
}

void pm_arena_clear(pm_arena *arena) {
    while (arena->blocks && (arena->blocks->older || arena->blocks->size > BLOCK_BYTES))
        drop_newest(arena);
    if (arena->blocks) open_block(arena, arena->blocks);
}

void pm_arena_free(pm_arena *arena) {
    while (arena->blocks) drop_newest(arena);
}
