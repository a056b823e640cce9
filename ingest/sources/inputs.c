#include "ingest/sources/inputs.h"

#include <stdlib.h>
#include <xxhash.h>

#include "ingest/sources/names.h"
#include "ingest/sources/walk.h"
#include "schema/blobs.h"

static bool is_surely_data(const pm_input *input) {
    return !input->stray && (input->named || pm_name_says_data(pm_base_name(input->path)));
}

// Files go round-robin; where there are fewer than shards, several shards share a file's
// records. Files that may not be data go by their name alone, so that a job's log which appears in
// the folder cannot change the assignment between one shard's start and another's.
static void deal(pm_input_files *inputs, int64_t shard, int64_t shards) {
    int64_t files = 0, file = 0;
    for (size_t i = 0; i < inputs->count; i++) files += is_surely_data(&inputs->items[i]);
    for (size_t i = 0; i < inputs->count; i++) {
        pm_input *input = &inputs->items[i];
        if (!is_surely_data(input)) {
            pm_view name = pm_base_name(input->path);
            uint64_t owner = XXH3_64bits(name.data, name.size) % (uint64_t)shards;
            input->share.count = input->stray || owner == (uint64_t)shard;
        } else if (files >= shards) {
            input->share.count = file++ % shards == shard;
        } else {
            int64_t sharers = pm_ceil_div(shards - file, files);
            input->share = (pm_share){shard / files, shard % files == file++ ? sharers : 0};
        }
    }
}

// Stray files come last, so that one which appears between two runs moves no data file.
static bool put_strays_last(pm_input_files *inputs, pm_error *err) {
    pm_input *sorted = pm_allocate(inputs->count, sizeof *sorted, err), *next = sorted;
    if (!sorted) return false;
    for (int strays = 0; strays <= 1; strays++) {
        for (size_t i = 0; i < inputs->count; i++) {
            if ((inputs->items[i].stray != NULL) == strays) *next++ = inputs->items[i];
        }
    }
    free(inputs->items);
    inputs->items = sorted;
    inputs->capacity = inputs->count;
    return true;
}

bool pm_list_inputs(const pm_ingest_settings *settings, pm_input_files *inputs, pm_error *err) {
    if (!pm_walk_inputs(settings, inputs, err)) return false;
    if (settings->shard_count > 1) deal(inputs, settings->shard_index, settings->shard_count);
    return put_strays_last(inputs, err);
}

void pm_inputs_free(pm_input_files *inputs) {
    for (size_t i = 0; i < inputs->count; i++) free(inputs->items[i].path);
    free(inputs->items);
    *inputs = (pm_input_files){0};
}

int64_t pm_inputs_bytes(const pm_input_files *inputs, int64_t end) {
    int64_t bytes = 0;
    for (size_t i = 0; i < inputs->count && (int64_t)i < end; i++) {
        const pm_input *input = &inputs->items[i];
        if (input->share.count > 0 && input->size > 0) bytes += input->size;
    }
    return bytes;
}

static XXH128_hash_t extend(XXH128_hash_t digest, uint64_t first, uint64_t second) {
    const uint64_t link[] = {digest.high64, digest.low64, first, second};
    return XXH3_128bits(link, sizeof link);
}

void pm_inputs_digest(const pm_input_files *inputs, uint64_t salt, pm_corpus_recipe *recipe) {
    XXH128_hash_t sizes = {0}, stamps = {.low64 = salt};
    for (size_t i = 0; i < inputs->count; i++) {
        const pm_input *input = &inputs->items[i];
        if (input->stray || input->share.count == 0) continue;
        uint64_t path = XXH3_64bits_withSeed(input->path, strlen(input->path), i);
        uint64_t part = (uint64_t)input->share.count + ((uint64_t)input->validation << 32);
        // A log that grows beside the data is no reason to refuse, only to look again.
        if (is_surely_data(input)) sizes = extend(sizes, (uint64_t)input->size, part);
        stamps = extend(stamps, input->stamp + (uint64_t)input->size, path + input->validation);
    }
    pm_format_digest(sizes.high64, sizes.low64, recipe->input_sizes);
    pm_format_digest(stamps.high64, stamps.low64, recipe->input_stamps);
}
