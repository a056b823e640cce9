// A line of JSON for each chain of packs, or for each document of a corpus store, as Hugging Face's
// padding-free trainers take it: positions start again at each document, and labels are not
// shifted.
#include <stdlib.h>
#include <string.h>

#include "common/json.h"
#include "tools/store/export.h"
#include "tools/store/sink.h"

enum { IGNORED_LABEL = -100 };

typedef struct {
    pm_export *job;
    pm_sink sink;
} jsonl;

// Labels come from `targets`, or else from `mask`, or else every token but the first is one.
typedef struct {
    const int32_t *tokens, *targets, *starts;
    const uint8_t *mask;
    int32_t document_count;
} sequence;

static int32_t label_at(const sequence *line, int32_t position) {
    if (position == 0) return IGNORED_LABEL;
    bool wanted =
        line->targets ? line->targets[position - 1] >= 0 : !line->mask || line->mask[position];
    return wanted ? line->tokens[position] : IGNORED_LABEL;
}

static bool write_line(jsonl *self, const sequence *line, pm_error *err) {
    int32_t count = line->starts[line->document_count];
    pm_json_writer json = {0};
    pm_json_open_object(&json, NULL);
    pm_json_open_array(&json, "input_ids");
    for (int32_t i = 0; i < count; i++) pm_json_put_int(&json, NULL, line->tokens[i]);
    pm_json_close_array(&json);
    pm_json_open_array(&json, "position_ids");
    for (int32_t document = 0; document < line->document_count; document++) {
        int32_t length = line->starts[document + 1] - line->starts[document];
        for (int32_t i = 0; i < length; i++) pm_json_put_int(&json, NULL, i);
    }
    pm_json_close_array(&json);
    pm_json_open_array(&json, "labels");
    for (int32_t i = 0; i < count; i++) pm_json_put_int(&json, NULL, label_at(line, i));
    pm_json_close_array(&json);
    pm_json_close_object(&json);
    char *text = pm_json_finish(&json, err);
    bool ok = text && pm_sink_write(&self->sink, text, strlen(text), err) &&
              pm_sink_write(&self->sink, "\n", 1, err) && pm_export_count(self->job, count, err);
    free(text);
    return ok;
}

static bool write_document(void *self, const pm_corpus_document *document, pm_error *err) {
    const int32_t starts[] = {0, (int32_t)document->length};
    return write_line(self, &(sequence){document->tokens, NULL, starts, document->mask, 1}, err);
}

static bool write_split(jsonl *self, pm_split split, pm_error *err) {
    pm_packs *packs = self->job->store->packs;
    pm_chain *chains = pm_packs_chains(packs, split, err);
    pm_chain_data data = {0};
    bool ok = chains != NULL;
    for (int64_t i = 0; ok && i < pm_packs_about(packs)->splits[split].chains; i++) {
        ok = pm_packs_read_chain(packs, &chains[i], &data, err) &&
             write_line(
                 self,
                 &(sequence){data.tokens, data.targets, data.starts, NULL, data.document_count},
                 err);
    }
    pm_chain_data_free(&data);
    free(chains);
    return ok;
}

bool pm_export_jsonl(pm_export *job, pm_error *err) {
    jsonl self = {.job = job};
    bool ok = pm_sink_open(&self.sink, job->options->output, "", job->options->force, err);
    if (ok && job->store->corpus)
        ok = pm_store_scan(job->store, job->options->splits, write_document, &self, err);
    for (int split = 0; ok && job->store->packs && split < PM_SPLIT_COUNT; split++) {
        if ((job->options->splits >> split) & 1) ok = write_split(&self, (pm_split)split, err);
    }
    ok = ok && pm_sink_commit(&self.sink, err);
    job->wrote = self.sink.output != NULL;
    pm_sink_close(&self.sink);
    return ok;
}
