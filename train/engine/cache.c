// The keys and values of the document that pm_engine_feed reads. No one knows how long that will
// get, so they lie outside the memory plan, and move to twice the room when it runs out.
#include "common/memory.h"
#include "common/progress.h"
#include "train/engine/engine_private.h"

enum { MOST_CACHED_TOKENS = 1 << 30 };

static size_t row_bytes(const pm_engine *engine, const pm_stage *stage) {
    const int64_t columns =
        stage->kind->cached_columns ? stage->kind->cached_columns(&engine->model) : 0;
    return (size_t)columns * engine->device->activation_bytes;
}

static void move_cache(pm_engine *engine, char *memory, int64_t room_tokens) {
    pm_cache *cache = &engine->cache;
    char *next = memory;
    for (pm_stage *stage = engine->stages; stage->kind; stage++) {
        const size_t bytes = row_bytes(engine, stage);
        if (bytes > 0 && cache->tokens > 0)
            engine->kernels->copy(engine->device, next, stage->block.cache.data,
                                  (size_t)cache->tokens * bytes);
        stage->block.cache = (pm_rows){next, (int64_t)(bytes / engine->device->activation_bytes)};
        next += (size_t)room_tokens * bytes;
    }
    engine->kernels->release(engine->device, PM_DEVICE_MEMORY, cache->memory);
    *cache = (pm_cache){memory, cache->tokens, room_tokens};
}

bool pm_reserve_cache(pm_engine *engine, int64_t more_tokens, pm_error *err) {
    const int64_t tokens = engine->cache.tokens + more_tokens;
    if (tokens <= engine->cache.room_tokens || !pm_model_needs_whole_documents(&engine->model))
        return true;
    if (tokens > MOST_CACHED_TOKENS)
        return pm_fail(err, "a model with attention reads at most %s tokens. Shorten the text.",
                       pm_show_count(MOST_CACHED_TOKENS).text);
    const int64_t room_tokens = PM_MAX(tokens, 2 * engine->cache.room_tokens);
    size_t bytes = 0;
    for (const pm_stage *stage = engine->stages; stage->kind; stage++)
        bytes += (size_t)room_tokens * row_bytes(engine, stage);
    char *memory = engine->kernels->allocate(engine->device, PM_DEVICE_MEMORY, bytes, err);
    if (!memory)
        return pm_fail_at(err, "the keys and values of %s tokens", pm_show_count(tokens).text);
    move_cache(engine, memory, room_tokens);
    return true;
}
