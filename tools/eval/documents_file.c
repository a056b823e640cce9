#include "tools/eval/documents_file.h"

#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/json.h"
#include "common/outputs.h"
#include "ingest/spare_inputs.h"

// Any file of the folder may be the model's, but for the results of an earlier pm-eval.
static bool spares_model(const pm_footprint *footprint, const char *folder, pm_error *err) {
    pm_listing listing = {0};
    bool ok = pm_list_folder(folder, &listing, err);
    for (size_t i = 0; ok && i < listing.count; i++) {
        if (strstr(listing.names[i], ".jsonl")) continue;
        char *path = pm_format(err, "%s/%s", folder, listing.names[i]);
        ok = path && pm_footprint_spares(footprint, path, err);
        free(path);
    }
    pm_listing_free(&listing);
    return ok;
}

static bool spares_inputs(const char *path, const pm_ingest_settings *reading,
                          const pm_saved_model *saved, pm_error *err) {
    const pm_footprint footprint = pm_footprint_of(path);
    if (footprint.count == 0) return true;
    for (int i = 0; i < saved->adapter_count; i++)
        if (!spares_model(&footprint, saved->adapters[i].folder, err)) return false;
    return spares_model(&footprint, saved->base_folder, err) &&
           pm_ingest_spares_inputs(reading, path, err);
}

static const char *destination(const char *path) {
    return strcmp(path, "-") == 0 ? "/dev/stdout" : path;
}

bool pm_documents_file_check(const char *path, const pm_ingest_settings *reading,
                             const pm_saved_model *saved, pm_error *err) {
    if (!spares_inputs(destination(path), reading, saved, err)) return false;
    if (pm_is_stream(destination(path))) return true;
    pm_output *trial = pm_output_open(path, err);
    pm_output_close(trial);
    return trial != NULL;
}

static bool write_line(pm_output *output, const pm_document_sums *document, bool has_text,
                       pm_error *err) {
    pm_json_writer json = {0};
    pm_json_open_object(&json, NULL);
    pm_json_put_int(&json, "id", document->id);
    pm_json_put_int(&json, "tokens", document->sums.targets);
    pm_json_put_real(&json, "loss_sum", document->sums.loss_sum);
    pm_json_put_int(&json, "hits", document->sums.hits);
    if (has_text) pm_json_put_int(&json, "bytes", document->sums.bytes);
    pm_json_put_text(&json, "source", document->source);
    pm_json_put_int(&json, "line", document->line);
    pm_json_close_object(&json);
    char *text = pm_json_finish(&json, err);
    bool ok = text && pm_output_write(output, text, strlen(text), err) &&
              pm_output_write(output, "\n", 1, err);
    free(text);
    return ok;
}

bool pm_documents_file_write(const char *path, const pm_ledger *ledger, pm_error *err) {
    pm_output *output = pm_output_open(destination(path), err);
    bool ok = output != NULL;
    for (size_t i = 0; ok && i < ledger->document_count; i++)
        ok = write_line(output, &ledger->documents[i], ledger->tokenizer != NULL, err);
    ok = ok && pm_output_commit(output, err);
    pm_output_close(output);
    return ok;
}
