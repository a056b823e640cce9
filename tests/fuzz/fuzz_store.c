// No file makes a store's readers crash, and what they hand out is within bounds.
#include "pack/shards.h"
#include "schema/packs_inspect.h"
#include "schema/packs_origins.h"
#include "tests/fuzz/folder.h"

static void check_tokens(const pm_tokenizer_record *tokenizer, const int32_t *tokens, int64_t count,
                         int32_t lowest) {
    for (int64_t i = 0; i < count; i++) {
        if (tokens[i] < lowest || tokens[i] >= tokenizer->vocab_size) abort();
    }
}

static bool check_document(void *tokenizer, const pm_corpus_document *document, pm_error *err) {
    (void)err;
    check_tokens(tokenizer, document->tokens, document->length, 0);
    return true;
}

static void read_chains(pm_packs *packs, pm_split split) {
    const pm_packs_info *about = pm_packs_about(packs);
    pm_error err;
    pm_chain_data data = {0};
    pm_chain *chains = pm_packs_chains(packs, split, &err);
    for (int64_t i = 0; chains && i < about->splits[split].chains; i++) {
        if (!pm_packs_read_chain(packs, &chains[i], &data, &err)) continue;
        check_tokens(&about->tokenizer, data.tokens, data.token_count, 0);
        check_tokens(&about->tokenizer, data.targets, data.token_count, -1);
        if (data.starts[data.document_count] != chains[i].tokens) abort();
    }
    pm_chain_data_free(&data);
    free(chains);
}

static void read_origins(pm_packs *packs) {
    pm_error err;
    pm_origins origins;
    pm_origin origin;
    if (!pm_origins_start(packs, PM_SPLIT_TRAIN, &origins, &err)) return;
    while (pm_origins_next(&origins, &origin, &err)) {
        if (origin.source_id < 1 || origin.source_id > origins.sources || !origin.source) abort();
    }
}

static void read_packs(pm_packs *packs) {
    pm_error err;
    pm_tokenizer_record tokenizer = pm_packs_about(packs)->tokenizer;
    read_chains(packs, PM_SPLIT_TRAIN);
    read_chains(packs, PM_SPLIT_VAL);
    read_origins(packs);
    (void)pm_packs_read_summary(packs, &(pm_packs_summary){0}, &err);
    (void)pm_packs_scan_documents(packs, ~0U, check_document, &tokenizer, &err);
    (void)pm_packs_verify(packs, &err);
}

// Given twice, as two shards are, so that it is compared with another store.
static void read_corpus(pm_corpus *corpus, const char *path) {
    pm_error err;
    pm_tokenizer_record tokenizer = pm_corpus_describe(corpus)->tokenizer;
    pm_corpus_shard shards[2];
    (void)pm_corpus_scan(corpus, PM_SCAN_TOKENS, check_document, &tokenizer, &err);
    if (!pm_read_shard(corpus, path, &shards[0], &err)) return;
    shards[1] = shards[0];
    if (!pm_find_shard_gaps(shards, 2, &(int64_t){0}, &err)) abort();
    (void)pm_check_shard_overlaps(shards, 2, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pm_error err;
    const pm_path folder = in_scratch("stores"), path = pm_path_in(folder.text, "store.db");
    place_file(folder.text, "store.db", (pm_view){(const char *)data, size});
    pm_packs *packs = pm_packs_open(path.text, &err);
    pm_corpus *corpus = packs ? NULL : pm_corpus_open(path.text, &err);
    if (packs) read_packs(packs);
    if (corpus) read_corpus(corpus, path.text);
    pm_packs_close(packs);
    pm_corpus_close(corpus);
    return 0;
}
