// A corpus store or a pack store, whichever a path holds.
#pragma once

#include "schema/packs_inspect.h"

enum { PM_ALL_SPLITS = (1 << PM_SPLIT_COUNT) - 1 };

// Exactly one of `corpus` and `packs` is set.
typedef struct {
    const char *path;
    pm_corpus *corpus;
    pm_packs *packs;
    const pm_tokenizer_record *tokenizer;
    const char *fingerprint;
    int64_t documents, tokens;
} pm_store;

// `path` must outlive the store. Close it even if this fails.
bool pm_store_open(pm_store *store, const char *path, pm_error *err);
void pm_store_close(pm_store *store);

// `splits` has a bit for each pm_split.
bool pm_store_scan(const pm_store *store, unsigned splits, pm_corpus_visitor *visit, void *context,
                   pm_error *err);

// The commands of pm-store. Each prints its result on stdout.

bool pm_store_stats(const pm_store *store, bool json, pm_error *err);
bool pm_store_verify(const pm_store *store, bool json, pm_error *err);

typedef struct {
    unsigned splits;
    bool text;
    int64_t pack; // 0 for all documents
} pm_dump_options;

bool pm_store_dump(const pm_store *store, const pm_dump_options *options, pm_error *err);

typedef enum { PM_EXPORT_MEGATRON, PM_EXPORT_JSONL } pm_export_format;

typedef struct {
    const char *output;
    pm_export_format format;
    unsigned splits;
    bool force, json;
} pm_export_options;

bool pm_store_export(const pm_store *store, const pm_export_options *options, pm_error *err);
