#include "tools/store/store.h"

#include <stdio.h>

#include "common/progress.h"
#include "common/terminal.h"
#include "pack/summary.h"
#include "schema/store_kind.h"

static bool open_corpus(pm_store *store, pm_error *err) {
    store->corpus = pm_corpus_open(store->path, err);
    if (!store->corpus) return false;
    const pm_corpus_facts *facts = pm_corpus_describe(store->corpus);
    store->tokenizer = &facts->tokenizer;
    store->fingerprint = facts->fingerprint;
    store->documents = facts->documents;
    store->tokens = facts->tokens;
    return true;
}

static bool open_packs(pm_store *store, pm_error *err) {
    store->packs = pm_packs_open(store->path, err);
    if (!store->packs) return false;
    const pm_packs_info *info = pm_packs_about(store->packs);
    store->tokenizer = &info->tokenizer;
    store->fingerprint = info->fingerprint;
    store->documents = pm_both_splits(info).documents;
    store->tokens = pm_both_splits(info).tokens;
    return true;
}

bool pm_store_open(pm_store *store, const char *path, pm_error *err) {
    pm_store_kind kind = PM_STORE_PACKS;
    *store = (pm_store){.path = path};
    if (!pm_store_kind_of(path, &kind, err)) return false;
    if (kind == PM_STORE_RUN)
        return pm_fail(err,
                       "%s: this is a run store, but a corpus or pack store is needed here. "
                       "pm-report and sqlite3 read a run.",
                       path);
    return kind == PM_STORE_CORPUS ? open_corpus(store, err) : open_packs(store, err);
}

void pm_store_close(pm_store *store) {
    pm_corpus_close(store->corpus);
    pm_packs_close(store->packs);
}

typedef struct {
    unsigned splits;
    pm_corpus_visitor *visit;
    void *context;
} split_filter;

static bool visit_if_wanted(void *context, const pm_corpus_document *document, pm_error *err) {
    const split_filter *filter = context;
    pm_split split = document->validation ? PM_SPLIT_VAL : PM_SPLIT_TRAIN;
    return !(filter->splits >> split & 1) || filter->visit(filter->context, document, err);
}

bool pm_store_scan(const pm_store *store, unsigned splits, pm_corpus_visitor *visit, void *context,
                   pm_error *err) {
    return store->packs ? pm_packs_scan_documents(store->packs, splits, visit, context, err)
                        : pm_corpus_scan(store->corpus, PM_SCAN_TOKENS, visit_if_wanted,
                                         &(split_filter){splits, visit, context}, err);
}

static bool show_checked(void *progress, const pm_corpus_document *document, pm_error *err) {
    (void)err;
    pm_progress_show(progress, (double)document->id, "checking documents");
    return true;
}

static bool verify_corpus(const pm_store *store, pm_error *err) {
    pm_progress progress = pm_progress_start(0, (double)store->documents);
    bool ok = pm_store_scan(store, PM_ALL_SPLITS, show_checked, &progress, err);
    pm_progress_end(&progress);
    return ok && pm_corpus_check(store->corpus, err);
}

bool pm_store_verify(const pm_store *store, bool json, pm_error *err) {
    if (!(store->packs ? pm_packs_verify(store->packs, err) : verify_corpus(store, err)))
        return false;
    if (!json) {
        printf("%s: ok, %s documents and %s tokens checked\n", pm_show_name(store->path).text,
               pm_show_count(store->documents).text, pm_show_count(store->tokens).text);
        return true;
    }
    pm_json_writer writer = {0};
    pm_json_open_object(&writer, NULL);
    pm_json_put_bool(&writer, "ok", true);
    pm_json_put_text(&writer, "fingerprint", store->fingerprint);
    pm_json_put_int(&writer, "documents", store->documents);
    pm_json_put_int(&writer, "tokens", store->tokens);
    pm_json_close_object(&writer);
    return pm_json_print(&writer, err);
}
