// Reads a pack store for training. One handle serves one thread at a time; any number of handles
// and processes may read one store. Nothing is handed out before its checksum has been checked.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "schema/tokenizer_record.h"

typedef enum { PM_SPLIT_TRAIN, PM_SPLIT_VAL, PM_SPLIT_COUNT } pm_split;

extern const char *const pm_split_names[]; // "train", "val", NULL

typedef struct {
    int64_t packs, chains, segments, tokens, targets;
    int64_t documents; // of the corpus: one that was split counts once
} pm_split_totals;

typedef struct {
    pm_tokenizer_record tokenizer;
    char fingerprint[33];
    int64_t pack_length;
    int64_t longest_document; // as training sees it: above pack_length only if it is carried
    pm_split_totals splits[PM_SPLIT_COUNT];
} pm_packs_info;

typedef struct pm_packs pm_packs;

pm_packs *pm_packs_open(const char *path, pm_error *err);
// For one of many stores: it keeps a small cache, and its tokenizer lacks `json`.
pm_packs *pm_packs_open_light(const char *path, pm_error *err);
void pm_packs_close(pm_packs *packs);                       // takes NULL
const pm_packs_info *pm_packs_about(const pm_packs *packs); // lasts until the store is closed

// Packs first_pack .. first_pack + packs - 1. More than one only where a document is carried.
typedef struct {
    int64_t first_pack;
    int32_t packs, tokens, targets;
    int32_t documents; // as training sees them; see pm_chain_data
} pm_chain;

// The split's chains in id order, pm_split_totals.chains of them, without reading tokens.
// Release with free(); an empty split still gives a pointer.
pm_chain *pm_packs_chains(pm_packs *packs, pm_split split, pm_error *err);

// A chain as documents, side by side. A carried document is whole, and the chain's first. Each
// piece of a split document is a document of its own, so its last token has no target.
// Start from {0}; reading into it again reuses its memory.
typedef struct {
    int32_t *tokens;  // [token_count], each below the vocabulary's size
    int32_t *targets; // [token_count]: the document's next token; -1 at its end or if masked
    int32_t *starts;  // [document_count + 1], rising from 0 to token_count
    int32_t token_count, document_count;
    size_t token_capacity, target_capacity, start_capacity;
} pm_chain_data;

// On success the counts equal those in `chain`, the number of targets too. An error names the pack.
bool pm_packs_read_chain(pm_packs *packs, const pm_chain *chain, pm_chain_data *data,
                         pm_error *err);
void pm_chain_data_free(pm_chain_data *data);
