// Several corpus stores read as one. Only one is open at a time, so there may be thousands.
#pragma once

#include "pack/layout.h"
#include "pack/shards.h"

typedef struct {
    char *const *paths;
    size_t count;
    char (*fingerprints)[33];
    pm_corpus_shard *shards;
    pm_tokenizer_record tokenizer;
    int64_t documents, tokens, missing_shards;
} pm_pack_inputs;

// Refuses stores whose ids mean different tokens, and warns of missing shards. Close `inputs` even
// if it fails.
bool pm_inputs_open(pm_pack_inputs *inputs, char *const *paths, size_t count, pm_error *err);
void pm_inputs_close(pm_pack_inputs *inputs);

// Each store's source and document ids go on from the last of the store before.
typedef struct {
    bool (*source)(void *context, int64_t id, const char *path, pm_error *err); // may be NULL
    pm_corpus_visitor *document;
    void *context;
} pm_input_visitor;

// Shows progress, and ends at a stop signal.
bool pm_inputs_scan(const pm_pack_inputs *inputs, pm_scan_depth depth,
                    const pm_input_visitor *visitor, pm_error *err);

// A document goes to validation if its store holds it out, or if its content's hash lies in the
// lowest `val` of the range.
// Refuses shards that overlap. Free `catalog` even if it fails.
bool pm_inputs_catalog(const pm_pack_inputs *inputs, double val, pm_catalog *catalog,
                       pm_error *err);

// Fails if a stop signal has arrived.
bool pm_pack_may_go_on(pm_error *err);
