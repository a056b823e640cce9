#include "tools/store/export.h"

#include <math.h>
#include <stdio.h>

#include "common/json.h"
#include "common/memory.h"
#include "common/signals.h"

bool pm_export_count(pm_export *self, int64_t tokens, pm_error *err) {
    self->sequences++;
    self->tokens += tokens;
    pm_progress_show(&self->progress, (double)self->tokens, "exporting");
    return !pm_stop_signal() ||
           pm_fail_stopped(err, pm_stop_signal(), "run the same command again");
}

// A corpus store counts only its splits' documents, which is near enough for showing progress.
static int64_t tokens_in(const pm_store *store, int split) {
    if (store->packs) return pm_packs_about(store->packs)->splits[split].tokens;
    double held_out = (double)pm_corpus_describe(store->corpus)->validation_documents;
    int64_t val = llround(held_out / (double)PM_MAX(store->documents, 1) * (double)store->tokens);
    return split == PM_SPLIT_VAL ? val : store->tokens - val;
}

static int64_t count_wanted(const pm_store *store, unsigned splits) {
    int64_t tokens = store->tokens;
    for (int split = 0; split < PM_SPLIT_COUNT; split++) {
        int64_t held = tokens_in(store, split);
        if ((splits >> split) & 1 || held == 0) continue;
        pm_note("leaving out the %s split, which --split %s exports", pm_split_names[split],
                pm_split_names[split]);
        tokens -= held;
    }
    return tokens;
}

static bool print_result(const pm_export *self, pm_error *err) {
    const char *output = self->options->output;
    if (!self->options->json) {
        // On stderr, since the output may be /dev/stdout.
        if (!self->wrote)
            pm_note("%s is up to date", output);
        else
            pm_note("%s: exported %s sequences, %s tokens", output,
                    pm_show_count(self->sequences).text, pm_show_count(self->tokens).text);
        return true;
    }
    pm_json_writer json = {0};
    pm_json_open_object(&json, NULL);
    pm_json_put_text(&json, "output", output);
    pm_json_put_bool(&json, "up_to_date", !self->wrote);
    pm_json_put_int(&json, "sequences", self->sequences);
    pm_json_put_int(&json, "tokens", self->tokens);
    pm_json_close_object(&json);
    return pm_json_print(&json, err);
}

bool pm_store_export(const pm_store *store, const pm_export_options *options, pm_error *err) {
    int64_t tokens = count_wanted(store, options->splits);
    if (tokens == 0)
        return pm_fail(err, "%s: there is nothing to export in that split", store->path);
    pm_export self = {store, options, .progress = pm_progress_start(0, (double)tokens)};
    bool ok = options->format == PM_EXPORT_JSONL ? pm_export_jsonl(&self, err)
                                                 : pm_export_megatron(&self, err);
    pm_progress_end(&self.progress);
    return ok && print_result(&self, err);
}
