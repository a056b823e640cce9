#include "tools/eval/ledger.h"

#include <stdlib.h>
#include <string.h>

bool pm_ledger_start(pm_ledger *ledger, const pm_tokenizer_record *record, int64_t sources,
                     bool keeps_documents, pm_error *err) {
    ledger->keeps_documents = keeps_documents;
    ledger->start_token = record->start_token;
    if (!(ledger->sources = pm_allocate((size_t)sources, sizeof *ledger->sources, err)))
        return false;
    ledger->source_count = (size_t)sources;
    if (!record->json) return true;
    ledger->tokenizer = pm_tokenizer_parse(record->name, record->json, record->config_json, err);
    if (!ledger->tokenizer) return false;
    ledger->text_sizes = pm_allocate((size_t)record->vocab_size, sizeof(int32_t), err);
    for (int32_t id = 0; ledger->text_sizes && id < record->vocab_size; id++)
        ledger->text_sizes[id] = -1;
    return ledger->text_sizes != NULL;
}

static void add_sums(pm_sums *to, const pm_sums *more) {
    to->loss_sum += more->loss_sum;
    to->targets += more->targets;
    to->hits += more->hits;
    to->bytes += more->bytes;
    to->documents += more->documents;
}

static bool add_text_size(pm_ledger *ledger, int32_t id, bool first, int64_t *bytes,
                          pm_error *err) {
    if (!ledger->tokenizer) return true;
    size_t size = (size_t)ledger->text_sizes[id];
    if (first || ledger->text_sizes[id] < 0) {
        if (!pm_token_text_size(ledger->tokenizer, id, first, &size, err)) return false;
        if (!first) ledger->text_sizes[id] = (int32_t)size;
    }
    *bytes += (int64_t)size;
    return true;
}

static bool add_tokens(pm_ledger *ledger, const pm_document *document, pm_token_scores scores,
                       pm_sums *sums, pm_error *err) {
    for (int64_t t = 0; t < document->length; t++) {
        if (document->targets[t] == PM_NO_TARGET) continue;
        const pm_sums token = {scores.losses[t], .targets = 1, .hits = scores.hits[t] > 0};
        add_sums(&ledger->positions[63 - __builtin_clzll((uint64_t)t + 1)], &token);
        add_sums(sums, &token);
        bool first = t == 0 && document->ids[0] == ledger->start_token;
        if (!add_text_size(ledger, document->targets[t], first, &sums->bytes, err)) return false;
    }
    return true;
}

bool pm_ledger_add(pm_ledger *ledger, const pm_document *document, const pm_origin *origin,
                   pm_token_scores scores, pm_error *err) {
    pm_sums sums = {.documents = 1};
    pm_source_sums *source = &ledger->sources[origin->source_id - 1];
    if (!source->path && !(source->path = pm_format(err, "%s", origin->source))) return false;
    if (!add_tokens(ledger, document, scores, &sums, err)) return false;
    add_sums(&ledger->total, &sums);
    add_sums(&source->sums, &sums);
    if (!ledger->keeps_documents) return true;
    if (!pm_reserve(&ledger->documents, &ledger->document_capacity, ledger->document_count + 1,
                    sizeof *ledger->documents, err))
        return false;
    ledger->documents[ledger->document_count++] =
        (pm_document_sums){origin->document_id, origin->line, source->path, sums};
    return true;
}

static int by_loss(const pm_sums *a, const pm_sums *b) { // so that sums have one order
    return (a->loss_sum > b->loss_sum) - (a->loss_sum < b->loss_sum);
}

static int by_id(const void *left, const void *right) {
    const pm_document_sums *a = left, *b = right;
    return a->id != b->id ? (a->id > b->id) - (a->id < b->id) : by_loss(&a->sums, &b->sums);
}

static void join_documents(pm_ledger *ledger) {
    pm_document_sums *documents = ledger->documents;
    size_t kept = 0;
    if (documents) qsort(documents, ledger->document_count, sizeof *documents, by_id);
    for (size_t i = 0; documents && i < ledger->document_count; i++) {
        if (kept > 0 && documents[kept - 1].id == documents[i].id)
            add_sums(&documents[kept - 1].sums, &documents[i].sums);
        else
            documents[kept++] = documents[i];
    }
    ledger->document_count = kept;
}

static int by_path(const void *left, const void *right) {
    const pm_source_sums *a = left, *b = right;
    int order = strcmp(a->path ? a->path : "", b->path ? b->path : "");
    return order != 0 ? order : by_loss(&a->sums, &b->sums);
}

// The shards of one file are sources of their own. Documents may point at the path of any.
static void join_sources(pm_ledger *ledger) {
    pm_source_sums *open = NULL;
    qsort(ledger->sources, ledger->source_count, sizeof *ledger->sources, by_path);
    for (pm_source_sums *next = ledger->sources; next < ledger->sources + ledger->source_count;
         next++) {
        if (!next->path) continue;
        if (open && strcmp(open->path, next->path) == 0) {
            add_sums(&open->sums, &next->sums);
            next->sums = (pm_sums){0};
        } else {
            open = next;
        }
    }
}

void pm_ledger_finish(pm_ledger *ledger) {
    join_documents(ledger);
    join_sources(ledger);
}

void pm_ledger_free(pm_ledger *ledger) {
    for (size_t i = 0; i < ledger->source_count; i++) free(ledger->sources[i].path);
    free(ledger->sources);
    free(ledger->documents);
    free(ledger->text_sizes);
    pm_tokenizer_close(ledger->tokenizer);
    *ledger = (pm_ledger){0};
}
