#include "pack/inputs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "common/progress.h"
#include "common/signals.h"
#include "schema/tokenizer_merge.h"

enum { WORK_BETWEEN_LOOKS = 1 << 16 };

bool pm_pack_may_go_on(pm_error *err) {
    return !pm_stop_signal() || pm_fail_stopped(err, pm_stop_signal(),
                                                "nothing was changed. Run the same command again.");
}

static bool merge_tokenizer(pm_pack_inputs *inputs, size_t index, const pm_tokenizer_record *other,
                            pm_error *err) {
    pm_tokenizer_record *kept = &inputs->tokenizer;
    const char *path = inputs->paths[index];
    if (index == 0) return pm_tokenizer_record_copy(kept, other, err);
    if (strcmp(kept->identity, other->identity) != 0 || kept->vocab_size != other->vocab_size)
        return pm_fail(err,
                       "%s: its tokenizer (%s, %d ids) differs from that of %s (%s, %d ids), so "
                       "their ids mean different tokens. Ingest both with the same --tokenizer.",
                       path, other->name, other->vocab_size, inputs->paths[0], kept->name,
                       kept->vocab_size);
    return pm_tokenizer_record_merge(kept, other, path, err);
}

static bool add_input(pm_pack_inputs *inputs, size_t index, pm_error *err) {
    pm_corpus *corpus = pm_corpus_open(inputs->paths[index], err);
    if (!corpus) return false;
    const pm_corpus_facts *facts = pm_corpus_describe(corpus);
    memcpy(inputs->fingerprints[index], facts->fingerprint, sizeof facts->fingerprint);
    inputs->documents += facts->documents;
    inputs->tokens += facts->tokens;
    for (size_t i = 0; i < index && facts->documents > 0; i++) {
        if (strcmp(inputs->fingerprints[i], facts->fingerprint) != 0) continue;
        pm_note("warning: %s holds the same documents as %s; both are packed", inputs->paths[index],
                inputs->paths[i]);
        break;
    }
    bool ok = merge_tokenizer(inputs, index, &facts->tokenizer, err) &&
              pm_read_shard(corpus, inputs->paths[index], &inputs->shards[index], err);
    pm_corpus_close(corpus);
    return ok;
}

bool pm_inputs_open(pm_pack_inputs *inputs, char *const *paths, size_t count, pm_error *err) {
    *inputs = (pm_pack_inputs){.paths = paths, .count = count};
    inputs->fingerprints = pm_allocate(count, sizeof *inputs->fingerprints, err);
    inputs->shards = pm_allocate(count, sizeof *inputs->shards, err);
    if (!inputs->fingerprints || !inputs->shards) return false;
    for (size_t i = 0; i < count; i++) {
        if (!add_input(inputs, i, err)) return false;
    }
    if (!pm_find_shard_gaps(inputs->shards, count, &inputs->missing_shards, err)) return false;
    if (inputs->documents == 0) return pm_fail(err, "%s: there are no documents to pack", paths[0]);
    return inputs->documents < PM_PLAN_LIMIT ||
           pm_fail(err, "%s documents are too many for one pack store. Make several.",
                   pm_show_count(inputs->documents).text);
}

void pm_inputs_close(pm_pack_inputs *inputs) {
    free(inputs->fingerprints);
    free(inputs->shards);
    pm_tokenizer_record_free(&inputs->tokenizer);
}

typedef struct {
    const pm_input_visitor *visitor;
    const char *activity;
    int64_t sources_before, documents_before;
    int64_t tokens, next_look;
    pm_progress progress;
} input_scan;

static bool visit_document(void *context, const pm_corpus_document *document, pm_error *err) {
    input_scan *scan = context;
    pm_corpus_document renumbered = *document;
    renumbered.id += scan->documents_before;
    renumbered.source_id += scan->sources_before;
    scan->tokens += document->length;
    if (scan->tokens >= scan->next_look) {
        scan->next_look = scan->tokens + WORK_BETWEEN_LOOKS;
        pm_progress_show(&scan->progress, (double)scan->tokens, "%s", scan->activity);
        if (!pm_pack_may_go_on(err)) return false;
    }
    return scan->visitor->document(scan->visitor->context, &renumbered, err);
}

static bool visit_sources(const input_scan *scan, pm_corpus *corpus, pm_error *err) {
    const pm_input_visitor *visitor = scan->visitor;
    bool ok = true;
    for (int64_t id = 1; ok && visitor->source && id <= pm_corpus_describe(corpus)->sources; id++) {
        char *path = pm_corpus_source_path(corpus, id, err);
        ok = path && visitor->source(visitor->context, scan->sources_before + id, path, err);
        free(path);
    }
    return ok;
}

static bool scan_input(const pm_pack_inputs *inputs, size_t index, pm_scan_depth depth,
                       input_scan *scan, pm_error *err) {
    pm_corpus *corpus = pm_corpus_open(inputs->paths[index], err);
    if (!corpus) return false;
    const pm_corpus_facts *facts = pm_corpus_describe(corpus);
    bool unchanged = strcmp(facts->fingerprint, inputs->fingerprints[index]) == 0 &&
                     facts->documents <= inputs->documents - scan->documents_before;
    bool ok = (unchanged || pm_fail(err, "%s: it changed while it was read. Run again.",
                                    inputs->paths[index])) &&
              visit_sources(scan, corpus, err) &&
              pm_corpus_scan(corpus, depth, visit_document, scan, err);
    scan->sources_before += facts->sources;
    scan->documents_before += facts->documents;
    pm_corpus_close(corpus);
    return ok;
}

bool pm_inputs_scan(const pm_pack_inputs *inputs, pm_scan_depth depth,
                    const pm_input_visitor *visitor, pm_error *err) {
    input_scan scan = {
        .visitor = visitor,
        .activity = depth == PM_SCAN_TOKENS ? "reading tokens" : "reading lengths",
        .progress = pm_progress_start(0, (double)inputs->tokens),
    };
    bool ok = true;
    for (size_t i = 0; ok && i < inputs->count; i++) ok = scan_input(inputs, i, depth, &scan, err);
    pm_progress_end(&scan.progress);
    return ok;
}

typedef struct {
    pm_catalog *catalog;
    double val_below; // a bound on the hash's top 53 bits
} cataloguer;

static bool catalog_document(void *context, const pm_corpus_document *document, pm_error *err) {
    (void)err;
    const cataloguer *self = context;
    bool in_val = document->validation || (double)(document->hash.high >> 11) < self->val_below;
    self->catalog->lengths[document->id - 1] = (uint32_t)document->length;
    self->catalog->traits[document->id - 1] =
        (document->masked ? PM_TRAIT_MASKED : 0) | (in_val ? PM_TRAIT_VAL : 0);
    return true;
}

bool pm_inputs_catalog(const pm_pack_inputs *inputs, double val, pm_catalog *catalog,
                       pm_error *err) {
    cataloguer self = {catalog, ldexp(val, 53)};
    pm_input_visitor visitor = {.document = catalog_document, .context = &self};
    return pm_check_shard_overlaps(inputs->shards, inputs->count, err) &&
           pm_catalog_allocate(catalog, (size_t)inputs->documents, err) &&
           pm_inputs_scan(inputs, PM_SCAN_LENGTHS, &visitor, err);
}
