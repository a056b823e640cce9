#include "pack/shards.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/json.h"
#include "common/memory.h"
#include "common/progress.h"
#include "pack/inputs.h"

enum { MOST_SHARDS = 1000000, MOST_LISTED = 8 };

bool pm_read_shard(pm_corpus *corpus, const char *path, pm_corpus_shard *shard, pm_error *err) {
    *shard = (pm_corpus_shard){.count = 1, .path = path};
    char *text = pm_corpus_options(corpus, err);
    json_object *options = text ? pm_json_parse(text, strlen(text), path, err) : NULL;
    free(text);
    if (!options) return false;
    const int64_t index = pm_json_int(options, "shard_index", 0);
    const int64_t count = pm_json_int(options, "shard_count", 1);
    if (count > 1 && count <= MOST_SHARDS && index >= 0 && index < count) {
        *shard = (pm_corpus_shard){.index = index, .count = count, .path = path};
        json_object_object_foreach(options, key, value) {
            const char *spelling = value ? json_object_get_string(value) : NULL;
            if (spelling && strcmp(key, "shard_index") != 0)
                shard->set +=
                    XXH3_64bits_withSeed(spelling, strlen(spelling), XXH3_64bits(key, strlen(key)));
        }
    }
    json_object_put(options);
    return true;
}

// ---- Gaps

static int by_set(const void *left, const void *right) {
    const pm_corpus_shard *a = left, *b = right;
    if (a->set != b->set) return a->set < b->set ? -1 : 1;
    return a->count != b->count ? (a->count < b->count ? -1 : 1) : 0;
}

// Several data sets may have been cut alike, and then each index should come as often as any.
static bool find_gaps_in_set(const pm_corpus_shard *set, size_t size, int64_t *missing,
                             pm_error *err) {
    int64_t *copies = pm_allocate((size_t)set->count, sizeof *copies, err), most = 0, absent = 0;
    if (!copies) return false;
    for (size_t i = 0; i < size; i++) copies[set[i].index]++;
    for (int64_t index = 0; index < set->count; index++) most = PM_MAX(most, copies[index]);
    pm_buffer list = {0};
    bool ok = true;
    for (int64_t index = 0, listed = 0; ok && index < set->count; index++) {
        absent += most - copies[index];
        if (copies[index] < most && listed++ < MOST_LISTED)
            ok = pm_buffer_printf(&list, err, " %" PRId64 "/%" PRId64, index, set->count);
    }
    if (ok && absent > 0)
        pm_note(
            "WARNING: documents are missing: of the shards that were ingested like %s, %s %s not "
            "among the inputs:%s%s. Add %s, unless %s packed elsewhere.",
            set->path, pm_show_count(absent).text, absent == 1 ? "is" : "are", list.data,
            absent > MOST_LISTED ? " ..." : "", absent == 1 ? "it" : "them",
            absent == 1 ? "it is" : "they are");
    *missing += absent;
    pm_buffer_free(&list);
    free(copies);
    return ok;
}

bool pm_find_shard_gaps(const pm_corpus_shard *shards, size_t count, int64_t *missing,
                        pm_error *err) {
    pm_corpus_shard *sorted = pm_allocate(count, sizeof *sorted, err);
    if (!sorted) return false;
    memcpy(sorted, shards, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, by_set);
    bool ok = true;
    *missing = 0;
    for (size_t first = 0, end = 0; ok && first < count; first = end) {
        while (end < count && by_set(&sorted[first], &sorted[end]) == 0) end++;
        ok = find_gaps_in_set(sorted + first, end - first, missing, err);
    }
    free(sorted);
    return ok;
}

// ---- Overlaps
//
// Shards that take every c-th and every d-th record of a file meet within c times d records, if at
// all. So a store's first few documents from each file are enough to compare. A store with many
// files has them whole, and needs fewer from each.

enum { SPARE_SAMPLES = 8, SAMPLES_A_STORE = 4096 };

typedef struct {
    uint64_t key; // of the file's name, the line and the content
    size_t store;
    int64_t source_id, line;
} sample;

typedef struct {
    sample *items;
    size_t count, capacity;
    int64_t finest; // the largest number of shards

    size_t store;
    pm_corpus *corpus;
    int64_t source_id, wanted;
    uint64_t name_hash;
} sampler;

static bool begin_source(sampler *self, int64_t source_id, pm_error *err) {
    char *path = pm_corpus_source_path(self->corpus, source_id, err);
    if (!path) return false;
    const char *name = basename(path);
    self->name_hash = XXH3_64bits(name, strlen(name));
    self->source_id = source_id;
    self->wanted = PM_MIN(self->finest + SPARE_SAMPLES,
                          1 + SAMPLES_A_STORE / pm_corpus_describe(self->corpus)->sources);
    free(path);
    return true;
}

static bool take_sample(void *context, const pm_corpus_document *document, pm_error *err) {
    sampler *self = context;
    if (document->source_id != self->source_id && !begin_source(self, document->source_id, err))
        return false;
    if (self->wanted-- <= 0) return true;
    if (!pm_reserve(&self->items, &self->capacity, self->count + 1, sizeof(sample), err))
        return false;
    const uint64_t parts[] = {self->name_hash, (uint64_t)document->line, document->hash.high,
                              document->hash.low};
    self->items[self->count++] = (sample){XXH3_64bits(parts, sizeof parts), self->store,
                                          document->source_id, document->line};
    return true;
}

static bool sample_store(sampler *self, const pm_corpus_shard *shards, size_t store,
                         pm_error *err) {
    self->store = store;
    self->source_id = 0;
    self->corpus = pm_corpus_open(shards[store].path, err);
    const bool ok =
        self->corpus && pm_corpus_scan(self->corpus, PM_SCAN_LENGTHS, take_sample, self, err);
    pm_corpus_close(self->corpus);
    return ok && pm_pack_may_go_on(err);
}

static int by_key(const void *left, const void *right) {
    const sample *a = left, *b = right;
    if (a->key != b->key) return a->key < b->key ? -1 : 1;
    return (a->store > b->store) - (a->store < b->store);
}

static char *source_of(const pm_corpus_shard *shards, const sample *at, pm_error *err) {
    pm_corpus *corpus = pm_corpus_open(shards[at->store].path, err);
    char *path = corpus ? pm_corpus_source_path(corpus, at->source_id, err) : NULL;
    pm_corpus_close(corpus);
    return path;
}

// One path may be relative and the other not, so it is enough that one ends the other.
static bool is_same_file(const char *one, const char *other) {
    const char *a = one + strlen(one), *b = other + strlen(other);
    while (a > one && b > other && a[-1] == b[-1]) a--, b--;
    return strspn(one, "./") >= (size_t)(a - one) || strspn(other, "./") >= (size_t)(b - other);
}

static bool check_pair(const pm_corpus_shard *shards, const sample *one, const sample *other,
                       pm_error *err) {
    const pm_corpus_shard *a = &shards[one->store], *b = &shards[other->store];
    if (a == b || (a->count == 1 && b->count == 1)) return true;
    char *path = source_of(shards, one, err),
         *other_path = path ? source_of(shards, other, err) : NULL;
    const bool ok =
        other_path &&
        (!is_same_file(path, other_path) ||
         pm_fail(
             err,
             "%s (shard %" PRId64 "/%" PRId64 ") overlaps %s (shard %" PRId64 "/%" PRId64
             "): both hold %s:%" PRId64
             ", so documents would be doubled. Pack each shard of one cut once; to repeat data, "
             "see pm-train --weights.",
             b->path, b->index, b->count, a->path, a->index, a->count, path, one->line));
    free(path);
    free(other_path);
    return ok;
}

bool pm_check_shard_overlaps(const pm_corpus_shard *shards, size_t count, pm_error *err) {
    int64_t finest = 1;
    for (size_t i = 0; i < count; i++) finest = PM_MAX(finest, shards[i].count);
    if (finest == 1 || count == 1) return true;
    sampler self = {.finest = finest};
    bool ok = true;
    for (size_t store = 0; ok && store < count; store++)
        ok = sample_store(&self, shards, store, err);
    if (ok && self.count > 0) qsort(self.items, self.count, sizeof(sample), by_key);
    for (size_t i = 1; ok && i < self.count; i++)
        if (self.items[i].key == self.items[i - 1].key)
            ok = check_pair(shards, &self.items[i - 1], &self.items[i], err);
    free(self.items);
    return ok;
}
