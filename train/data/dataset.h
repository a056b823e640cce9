// One split of a pack store, as the documents that the engine takes.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "schema/packs.h"
#include "train/engine/engine.h"

// Documents and the memory behind them; start from {0}. Reading may move them all.
typedef struct {
    pm_document *items;
    size_t count;
    int64_t tokens, targets;

    int32_t *id_memory, *target_memory;
    size_t item_capacity, id_capacity, target_capacity;
    pm_chain_data last_chain;
} pm_documents;

void pm_documents_clear(pm_documents *documents); // keeps the memory
void pm_documents_free(pm_documents *documents);

typedef struct {
    const char *path, *fingerprint;
    const pm_tokenizer_record *tokenizer;
    int64_t chains, tokens, targets; // of this split; all 0 if the store lacks it
    int64_t longest_chain;           // tokens; no document is longer
} pm_dataset_facts;

// For one thread at a time.
typedef struct pm_dataset pm_dataset;

pm_dataset *pm_dataset_open(const char *path, bool validation, pm_error *err);
// For one of many: its tokenizer lacks `json`. Unless it `stays_open`, it holds no file
// between reads, and a read fails if another store has taken its name.
pm_dataset *pm_dataset_open_light(const char *path, bool validation, bool stays_open,
                                  pm_error *err);
void pm_dataset_close(pm_dataset *dataset); // takes NULL
const pm_dataset_facts *pm_dataset_describe(const pm_dataset *dataset);

// Chains are numbered from 0. Their sizes may be asked for from any thread.
int64_t pm_dataset_chain_tokens(const pm_dataset *dataset, int64_t chain);

// Appends a chain's documents, a carried one whole. Checksums and ids are checked.
bool pm_dataset_read_chain(pm_dataset *dataset, int64_t chain, pm_documents *documents,
                           pm_error *err);

// Replaces `documents` by the chains from `*chain` on, until they hold `tokens` or none is left,
// and advances `*chain`. They hold less than `tokens` + `longest_chain`.
bool pm_dataset_read_next(pm_dataset *dataset, int64_t *chain, int64_t tokens,
                          pm_documents *documents, pm_error *err);
