#include "train/data/dataset.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

struct pm_dataset {
    pm_packs *packs; // NULL between reads, unless it stays open
    bool stays_open;
    pm_chain *chains;
    pm_tokenizer_record tokenizer;
    char fingerprint[33];
    pm_dataset_facts facts;
    char path[];
};

void pm_documents_clear(pm_documents *documents) {
    documents->count = 0;
    documents->tokens = documents->targets = 0;
}

void pm_documents_free(pm_documents *documents) {
    free(documents->items);
    free(documents->id_memory);
    free(documents->target_memory);
    pm_chain_data_free(&documents->last_chain);
    *documents = (pm_documents){0};
}

// The documents lie end to end, so their lengths give their places.
static void point_at_memory(pm_documents *documents, size_t first, int64_t first_token) {
    for (size_t i = first; i < documents->count; i++) {
        documents->items[i].ids = documents->id_memory + first_token;
        documents->items[i].targets = documents->target_memory + first_token;
        first_token += documents->items[i].length;
    }
}

static bool make_room(pm_documents *documents, const pm_chain *chain, pm_error *err) {
    size_t tokens = (size_t)(documents->tokens + chain->tokens);
    bool moves = tokens > PM_MIN(documents->id_capacity, documents->target_capacity);
    bool ok = pm_reserve((void *)&documents->items, &documents->item_capacity,
                         documents->count + (size_t)chain->documents, sizeof(pm_document), err) &&
              pm_reserve((void *)&documents->id_memory, &documents->id_capacity, tokens,
                         sizeof(int32_t), err) &&
              pm_reserve((void *)&documents->target_memory, &documents->target_capacity, tokens,
                         sizeof(int32_t), err);
    if (moves) point_at_memory(documents, 0, 0);
    return ok;
}

static bool take_file(pm_dataset *dataset, pm_error *err) {
    if (dataset->packs) return true;
    if (!(dataset->packs = pm_packs_open_light(dataset->path, err))) return false;
    return strcmp(pm_packs_about(dataset->packs)->fingerprint, dataset->fingerprint) == 0 ||
           pm_fail(err, "%s: it was replaced while the run read it. Put the first store back.",
                   dataset->path);
}

static void release_file(pm_dataset *dataset) {
    if (dataset->stays_open) return;
    pm_packs_close(dataset->packs);
    dataset->packs = NULL;
}

static bool append_chain(pm_dataset *dataset, int64_t chain, pm_documents *documents,
                         pm_error *err) {
    const pm_chain *wanted = &dataset->chains[chain];
    pm_chain_data *data = &documents->last_chain;
    if (!pm_packs_read_chain(dataset->packs, wanted, data, err)) return false;
    if (!make_room(documents, wanted, err)) return false;

    size_t first = documents->count, bytes = (size_t)data->token_count * sizeof(int32_t);
    memcpy(documents->id_memory + documents->tokens, data->tokens, bytes);
    memcpy(documents->target_memory + documents->tokens, data->targets, bytes);
    for (int32_t i = 0; i < data->document_count; i++)
        documents->items[documents->count++].length = data->starts[i + 1] - data->starts[i];
    point_at_memory(documents, first, documents->tokens);
    documents->tokens += wanted->tokens;
    documents->targets += wanted->targets;
    return true;
}

bool pm_dataset_read_chain(pm_dataset *dataset, int64_t chain, pm_documents *documents,
                           pm_error *err) {
    bool ok = take_file(dataset, err) && append_chain(dataset, chain, documents, err);
    release_file(dataset);
    return ok;
}

bool pm_dataset_read_next(pm_dataset *dataset, int64_t *chain, int64_t tokens,
                          pm_documents *documents, pm_error *err) {
    pm_documents_clear(documents);
    bool ok = take_file(dataset, err);
    while (ok && *chain < dataset->facts.chains && documents->tokens < tokens)
        ok = append_chain(dataset, (*chain)++, documents, err);
    release_file(dataset);
    return ok;
}

static bool gather_facts(pm_dataset *dataset, pm_split split, pm_error *err) {
    const pm_packs_info *info = pm_packs_about(dataset->packs);
    pm_dataset_facts *facts = &dataset->facts;
    if (!(dataset->chains = pm_packs_chains(dataset->packs, split, err))) return false;
    memcpy(dataset->fingerprint, info->fingerprint, sizeof dataset->fingerprint);
    *facts = (pm_dataset_facts){.path = dataset->path,
                                .fingerprint = dataset->fingerprint,
                                .tokenizer = &dataset->tokenizer,
                                .chains = info->splits[split].chains};
    for (int64_t i = 0; i < facts->chains; i++) {
        facts->tokens += dataset->chains[i].tokens;
        facts->targets += dataset->chains[i].targets;
        facts->longest_chain = PM_MAX(facts->longest_chain, dataset->chains[i].tokens);
    }
    return pm_tokenizer_record_copy(&dataset->tokenizer, &info->tokenizer, err);
}

// Takes over `packs`, or the NULL of a store that did not open.
static pm_dataset *make_dataset(pm_packs *packs, const char *path, bool validation, bool stays_open,
                                pm_error *err) {
    size_t path_bytes = strlen(path) + 1;
    pm_dataset *dataset = packs ? pm_allocate(1, sizeof *dataset + path_bytes, err) : NULL;
    if (!dataset) {
        pm_packs_close(packs);
        return NULL;
    }
    *dataset = (pm_dataset){.packs = packs, .stays_open = stays_open};
    memcpy(dataset->path, path, path_bytes);
    if (!gather_facts(dataset, validation ? PM_SPLIT_VAL : PM_SPLIT_TRAIN, err)) {
        pm_dataset_close(dataset);
        return NULL;
    }
    release_file(dataset);
    return dataset;
}

pm_dataset *pm_dataset_open(const char *path, bool validation, pm_error *err) {
    return make_dataset(pm_packs_open(path, err), path, validation, true, err);
}

pm_dataset *pm_dataset_open_light(const char *path, bool validation, bool stays_open,
                                  pm_error *err) {
    return make_dataset(pm_packs_open_light(path, err), path, validation, stays_open, err);
}

void pm_dataset_close(pm_dataset *dataset) {
    if (!dataset) return;
    pm_tokenizer_record_free(&dataset->tokenizer);
    free(dataset->chains);
    pm_packs_close(dataset->packs);
    free(dataset);
}

const pm_dataset_facts *pm_dataset_describe(const pm_dataset *dataset) {
    return &dataset->facts;
}

int64_t pm_dataset_chain_tokens(const pm_dataset *dataset, int64_t chain) {
    return dataset->chains[chain].tokens;
}
