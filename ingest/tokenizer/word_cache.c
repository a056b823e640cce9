#include "ingest/tokenizer/word_cache.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <xxhash.h>

#include "common/byte_masks.h"
#include "ingest/tokenizer/splitter.h"

enum {
    BUCKET_BITS = 17,
    SPILL_IDS = 1 << 19,
    HUGE_PAGE = 2 << 20,
    FLUSH_AT = 256,
    KEY_BYTES = 15,     // a word up to this size is its own key
    LONGEST_WORD = 255, // longer ones are not remembered
    INLINE_IDS = 3,
    TAG_TOKEN = 0x10,
    TAG_HASH = 0x20,
    TAG_SPILLED = 0x40,
};

// The word's bytes, then zeros, then its size in the last byte; or a tag there. Never all zeros.
typedef uint64_t word_key __attribute__((vector_size(16)));

// In a spilled entry ids[0] is a place in `spill`: there lie the ids, and after them the word
// itself if its key is a hash. Its key has the bit TAG_SPILLED, so the usual hit needs just one
// test.
typedef struct {
    word_key key;
    int32_t ids[INLINE_IDS];
    uint32_t count;
} entry;

// One cache line. The word that was used last is `first`.
typedef struct {
    entry first, second;
} bucket;

typedef struct {
    bucket buckets[1 << BUCKET_BITS];
    int32_t spill[SPILL_IDS];
} table;

struct pm_word_cache {
    pm_merger *merger;
    void *memory;
    table *table;
    size_t spill_used;
    word_key masks[KEY_BYTES + 1], sizes[KEY_BYTES + 1]; // what turns 16 bytes into a key, by size
    size_t waiting;
    word_key keys[FLUSH_AT + PM_SPLIT_BATCH];
    bucket *homes[FLUSH_AT + PM_SPLIT_BATCH];
};

static inline word_key tagged(uint64_t tag) {
    return (word_key){0, tag << 56};
}

pm_word_cache *pm_word_cache_new(pm_merger *merger, pm_error *err) {
    pm_word_cache *cache = pm_allocate(1, sizeof *cache, err);
    char *memory = cache ? pm_allocate(sizeof(table) + HUGE_PAGE, 1, err) : NULL;
    if (!memory) {
        free(cache);
        return NULL;
    }
    cache->merger = merger;
    cache->memory = memory;
    cache->table = (table *)(memory + -(uintptr_t)memory % HUGE_PAGE);
    madvise(cache->table, sizeof(table), MADV_HUGEPAGE); // only advice: lookups are scattered
    for (size_t size = 0; size <= KEY_BYTES; size++) {
        memset(&cache->masks[size], 0xFF, size);
        cache->sizes[size] = tagged(size);
    }
    return cache;
}

void pm_word_cache_free(pm_word_cache *cache) {
    if (cache) free(cache->memory);
    free(cache);
}

static inline bucket *home_of(table *words, word_key key) {
    uint64_t hash = (key[0] ^ key[1] * 0xD6E8FEB86659FD93) * 0x9E3779B97F4A7C15;
    return &words->buckets[hash >> (64 - BUCKET_BITS)];
}

static inline bool same_key(word_key a, word_key b) {
    return pm_lane_mask((pm_lanes)a == (pm_lanes)b) == 0xFFFF;
}

static bool holds(const entry *known, word_key key) {
    return same_key(known->key & ~tagged(TAG_SPILLED), key);
}

static const entry *find(bucket *home, word_key key) {
    if (holds(&home->first, key)) return &home->first;
    if (!holds(&home->second, key)) return NULL;
    entry promoted = home->second;
    home->second = home->first;
    home->first = promoted;
    return &home->first;
}

// `word` is NULL if the key holds it; then `ids` has at least INLINE_IDS to read.
// When the spill is full, everything is forgotten.
static void remember(pm_word_cache *cache, word_key key, const int32_t *ids, size_t count,
                     const uint8_t *word, size_t size) {
    entry fresh = {.key = key, .count = (uint32_t)count};
    if (!word && count <= INLINE_IDS) {
        memcpy(fresh.ids, ids, sizeof fresh.ids);
    } else {
        size_t needed = count + (word ? (size + sizeof *ids - 1) / sizeof *ids : 0);
        if (cache->spill_used + needed > SPILL_IDS) {
            memset(cache->table->buckets, 0, sizeof cache->table->buckets);
            cache->spill_used = 0;
        }
        int32_t *place = cache->table->spill + cache->spill_used;
        memcpy(place, ids, count * sizeof *ids);
        if (word) memcpy(place + count, word, size);
        fresh.key |= tagged(TAG_SPILLED);
        fresh.ids[0] = (int32_t)cache->spill_used;
        cache->spill_used += needed;
    }
    bucket *home = home_of(cache->table, key);
    home->second = home->first;
    home->first = fresh;
}

static void append_ids(pm_tokens *tokens, const int32_t *ids, size_t count) {
    memcpy(tokens->ids + tokens->count, ids, count * sizeof *ids);
    tokens->count += count;
}

// Learns the waiting word at `index`, and with it the next ones that are unknown too.
// That word is remembered last, so none of the others can push it out.
static bool learn(pm_word_cache *cache, size_t index, size_t end, pm_error *err) {
    if (cache->keys[index][1] >> 56 == TAG_TOKEN) {
        remember(cache, cache->keys[index], (int32_t[INLINE_IDS]){(int32_t)cache->keys[index][0]},
                 1, NULL, 0);
        return true;
    }
    pm_short_word words[PM_SHORT_WORDS];
    const word_key *keys[PM_SHORT_WORDS];
    size_t count = 0;
    for (; index < end && count < PM_SHORT_WORDS; index++) {
        const word_key *key = &cache->keys[index];
        const bucket *home = cache->homes[index];
        if (holds(&home->first, *key) || holds(&home->second, *key)) continue;
        size_t size = (*key)[1] >> 56, twin = 0;
        while (twin < count && !same_key(*keys[twin], *key)) twin++;
        if (size == TAG_TOKEN || twin < count) continue;
        if (!pm_start_short_word(cache->merger, (const uint8_t *)key, size, &words[count], err))
            return false;
        keys[count++] = key;
    }
    pm_short_words_merge(words, count, cache->merger->bpe);
    while (count--) {
        int32_t ids[KEY_BYTES] = {0};
        remember(cache, *keys[count], ids, pm_short_word_ids(&words[count], ids), NULL, 0);
    }
    return true;
}

// Everything but a hit on a bucket's first entry with inline ids. `tokens` has room.
static bool resolve(pm_word_cache *cache, size_t index, size_t end, pm_tokens *tokens,
                    pm_error *err) {
    const entry *known = NULL;
    while (!(known = find(cache->homes[index], cache->keys[index])))
        if (!learn(cache, index, end, err)) return false;
    if (known->count > INLINE_IDS) {
        append_ids(tokens, cache->table->spill + known->ids[0], known->count);
    } else {
        memcpy(tokens->ids + tokens->count, known->ids, sizeof known->ids);
        tokens->count += known->count;
    }
    return true;
}

// Answers the waiting words from `index` on, up to the first that needs more than a copy.
static size_t copy_hits(const pm_word_cache *cache, size_t index, size_t end, pm_tokens *tokens) {
    int32_t *out = tokens->ids + tokens->count;
#pragma GCC unroll 2
    for (; index < end; index++) {
        const entry *first = &cache->homes[index]->first;
        if (!same_key(first->key, cache->keys[index])) break;
        memcpy(out, (const char *)first + offsetof(entry, ids), (INLINE_IDS + 1) * sizeof *out);
        out += first->count;
    }
    tokens->count = (size_t)(out - tokens->ids);
    return index;
}

bool pm_flush_words(pm_word_cache *cache, pm_tokens *tokens, pm_error *err) {
    size_t end = cache->waiting;
    if (end == 0) return true;
    if (!pm_tokens_reserve(tokens, end * KEY_BYTES, err)) return false;
    cache->waiting = 0;
    for (size_t index = 0; (index = copy_hits(cache, index, end, tokens)) < end; index++)
        if (!resolve(cache, index, end, tokens, err)) return false;
    return true;
}

void pm_drop_words(pm_word_cache *cache) {
    cache->waiting = 0;
}

static bool encode_long_word(pm_word_cache *cache, const uint8_t *word, size_t size,
                             pm_tokens *tokens, pm_error *err) {
    if (!pm_flush_words(cache, tokens, err)) return false;
    if (size > LONGEST_WORD) return pm_merge_word(cache->merger, word, size, tokens, err);
    if (!pm_tokens_reserve(tokens, size, err)) return false;
    word_key key = {XXH3_64bits(word, size), (uint64_t)TAG_HASH << 56 | size};
    const entry *known = find(home_of(cache->table, key), key);
    const int32_t *ids = known ? cache->table->spill + known->ids[0] : NULL;
    if (known && memcmp(ids + known->count, word, size) == 0) {
        append_ids(tokens, ids, known->count);
        return true;
    }
    size_t first = tokens->count;
    if (!pm_merge_word(cache->merger, word, size, tokens, err)) return false;
    remember(cache, key, tokens->ids + first, tokens->count - first, word, size);
    return true;
}

static inline void enqueue(pm_word_cache *cache, table *words, size_t place, word_key key) {
    cache->keys[place] = key;
    cache->homes[place] = home_of(words, key);
    __builtin_prefetch(cache->homes[place]);
}

// Queues words up to the first that is too long for a key, and returns how many.
// A whole key's bytes can be read at each word.
static inline size_t enqueue_short_words(pm_word_cache *cache, const uint8_t *text, size_t start,
                                         const uint32_t *ends, size_t count) {
    table *words = cache->table;
    size_t waiting = cache->waiting, i = 0;
    for (; i < count; i++) {
        size_t end = ends[i], size = end - start;
        if (size > KEY_BYTES) break;
        word_key bytes = (word_key)pm_load_lanes(text + start);
        enqueue(cache, words, waiting + i, (bytes & cache->masks[size]) | cache->sizes[size]);
        start = end;
    }
    cache->waiting = waiting + i;
    return i;
}

// For a word that is long, or near the end of what can be read.
static __attribute__((noinline)) bool enqueue_with_care(pm_word_cache *cache, const uint8_t *word,
                                                        size_t size, pm_tokens *tokens,
                                                        pm_error *err) {
    if (size > KEY_BYTES) return encode_long_word(cache, word, size, tokens, err);
    word_key key = tagged(size);
    memcpy(&key, word, size);
    enqueue(cache, cache->table, cache->waiting++, key);
    return true;
}

bool pm_queue_words(pm_word_cache *cache, const pm_text_piece *piece, size_t start,
                    const uint32_t *ends, size_t count, pm_tokens *tokens, pm_error *err) {
    size_t safe = count;
    while (safe && ends[safe - 1] + sizeof(word_key) > piece->readable) safe--;
    for (size_t i = 0; i < count; start = ends[i++]) {
        if (i < safe) i += enqueue_short_words(cache, piece->text, start, ends + i, safe - i);
        if (i == count) break;
        if (i) start = ends[i - 1];
        if (!enqueue_with_care(cache, piece->text + start, ends[i] - start, tokens, err))
            return false;
    }
    return cache->waiting < FLUSH_AT || pm_flush_words(cache, tokens, err);
}

bool pm_queue_token(pm_word_cache *cache, int32_t id, pm_tokens *tokens, pm_error *err) {
    enqueue(cache, cache->table, cache->waiting++, tagged(TAG_TOKEN) | (word_key){(uint64_t)id, 0});
    return cache->waiting < FLUSH_AT || pm_flush_words(cache, tokens, err);
}
