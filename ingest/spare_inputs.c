#include "ingest/spare_inputs.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/files.h"
#include "common/hub_cache.h"
#include "common/outputs.h"

// A tokenizer is read with the settings that lie beside it.
static bool spares_tokenizer(const pm_footprint *footprint, const char *name, pm_error *err) {
    static const char *const files[] = {"tokenizer.json",          "tokenizer.json.zst",
                                        "tokenizer_config.json",   "config.json",
                                        "special_tokens_map.json", "chat_template.jinja"};
    if (!name || strcmp(name, "bytes") == 0) return true;
    char *found = pm_find_tokenizer_files(name, err);
    bool ok = found && pm_footprint_spares(footprint, found, err);
    const char *folder = ok && !pm_is_folder(found) ? dirname(found) : found;
    for (size_t i = 0; ok && i < PM_COUNT(files); i++) {
        char path[PATH_MAX + NAME_MAX];
        (void)snprintf(path, sizeof path, "%s/%s", folder, files[i]);
        ok = pm_footprint_spares(footprint, path, err);
    }
    free(found);
    return ok;
}

bool pm_output_spares_inputs(const pm_ingest_settings *settings, const pm_input_files *inputs,
                             pm_error *err) {
    pm_footprint footprint = pm_footprint_of(settings->output);
    for (size_t i = 0; i < inputs->count; i++) {
        const pm_input *input = &inputs->items[i];
        const char *path = strcmp(input->path, "-") == 0 ? "/dev/stdin" : input->path;
        if (!input->stray && !pm_footprint_spares(&footprint, path, err)) return false;
    }
    return spares_tokenizer(&footprint, settings->tokenizer, err) &&
           pm_footprint_spares(&footprint, settings->chat_choice, err);
}

bool pm_ingest_spares_inputs(const pm_ingest_settings *settings, const char *output,
                             pm_error *err) {
    pm_ingest_settings writing = *settings;
    pm_input_files inputs = {0};
    writing.output = "/dev/null"; // the list of a folder leaves the output out
    bool ok = pm_list_inputs(&writing, &inputs, err);
    writing.output = output;
    ok = ok && pm_output_spares_inputs(&writing, &inputs, err);
    pm_inputs_free(&inputs);
    return ok;
}
