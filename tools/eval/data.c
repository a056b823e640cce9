#include "tools/eval/data.h"

#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/outputs.h"
#include "common/progress.h"
#include "common/signals.h"
#include "common/threads.h"
#include "ingest/check_settings.h"
#include "ingest/ingest.h"
#include "pack/pack.h"
#include "schema/corpus.h"
#include "schema/store_kind.h"

// Longer documents are carried, so no score depends on it.
enum { PACK_TOKENS = 4096, MOST_THREADS = 8 };

static bool fail_empty(const pm_eval_data *data, pm_error *err) {
    if (pm_dataset_describe(data->dataset)->chains > 0)
        return pm_fail(err, "%s: nothing to score: no token of the %s split is a target",
                       data->name, pm_split_names[data->validation]);
    if (data->validation)
        return pm_fail(err, "%s: no val split. Use --split train, or pack again with --val 0.01.",
                       data->name);
    return pm_fail(err, "%s: no train split. Use --split val.", data->name);
}

static bool open_store(const char *path, pm_eval_split split, pm_eval_data *data, pm_error *err) {
    if (!(data->packs = pm_packs_open_light(path, err))) return false;
    const pm_packs_info *info = pm_packs_about(data->packs);
    data->validation =
        split == PM_EVAL_AUTO ? info->splits[PM_SPLIT_VAL].chains > 0 : split == PM_EVAL_VAL;
    if (!(data->dataset = pm_dataset_open(path, data->validation, err))) return false;
    const pm_dataset_facts *facts = pm_dataset_describe(data->dataset);
    if (strcmp(facts->fingerprint, info->fingerprint) != 0)
        return pm_fail(err, "%s: it was replaced while it was opened. Try again.", path);
    if (facts->targets == 0) return fail_empty(data, err);
    return pm_origins_start(data->packs, data->validation ? PM_SPLIT_VAL : PM_SPLIT_TRAIN,
                            &data->origins, err);
}

static const char *tokenizer_folder(const pm_saved_model *saved) {
    for (int i = 0; i < saved->adapter_count; i++)
        if (pm_has_file(saved->adapters[i].folder, "tokenizer.json"))
            return saved->adapters[i].folder;
    return saved->base_folder;
}

// As the model's own training data was tokenized, where its folder says how that was.
static bool choose_tokenizer(const pm_saved_model *saved, pm_ingest_settings *settings,
                             pm_error *err) {
    const pm_tokenizer_record *own = &saved->tokenizer;
    if (settings->tokenizer) return true;
    if (!own->json)
        return pm_fail(err,
                       "%s: no tokenizer.json to read text with. Name one with --tokenizer (the "
                       "published models use EleutherAI/gpt-neox-20b), or give a pack store.",
                       saved->name);
    settings->tokenizer = tokenizer_folder(saved);
    settings->bare = saved->ours && own->start_token < 0 && own->end_token < 0;
    return true;
}

static bool names_only_files(const pm_ingest_settings *reading) {
    for (size_t i = 0; i < reading->input_count; i++)
        if (!pm_path_exists(reading->inputs[i]) || pm_is_folder(reading->inputs[i])) return false;
    return true;
}

// pm-ingest's summary would say so.
static bool note_passed_over(const char *path, pm_error *err) {
    pm_corpus *corpus = pm_corpus_open(path, err);
    if (!corpus) return false;
    int64_t count = pm_corpus_final_state(corpus)->tallies[PM_TALLY_PASSED_OVER];
    if (count > 0)
        pm_note("warning: %s file%s passed over, as no data or as another split. Name a file to "
                "score it.",
                pm_show_count(count).text, count == 1 ? " was" : "s were");
    pm_corpus_close(corpus);
    return true;
}

static bool ingest_text(const pm_ingest_settings *reading, const pm_saved_model *saved,
                        const char *corpus, pm_error *err) {
    pm_ingest_settings settings = *reading;
    settings.output = corpus;
    if (names_only_files(reading)) settings.split = "all";
    settings.threads = PM_MIN(pm_core_count(), MOST_THREADS);
    if (!choose_tokenizer(saved, &settings, err) || !pm_check_ingest_settings(&settings, err))
        return false;
    pm_ingest_outcome outcome = {0};
    bool ok = pm_ingest(&settings, &outcome, err);
    pm_buffer_free(&outcome.sample);
    return ok && note_passed_over(corpus, err);
}

static bool pack_whole(char *corpus, const char *store, pm_error *err) {
    const pm_pack_options options = {.inputs = &corpus,
                                     .input_count = 1,
                                     .output = store,
                                     .plan = {PM_BEST_FIT, PACK_TOKENS, PM_DEFAULT_WINDOW, 0},
                                     .long_documents = PM_LONG_CARRY};
    return pm_pack_corpora(&options, &(bool){false}, err);
}

// The stores lose their names as soon as they are open, so even a kill leaves nothing after that.
static bool open_text(const pm_ingest_settings *reading, pm_eval_split split,
                      const pm_saved_model *saved, pm_eval_data *data, pm_error *err) {
    const char *parent = getenv("TMPDIR");
    if (!parent || !*parent) parent = "/tmp";
    pm_catch_stop_signals();
    char *folder = pm_format(err, "%s/pm-eval-XXXXXX", parent);
    bool made =
        folder && (mkdtemp(folder) ||
                   pm_fail_errno(err, "%s: cannot make a folder here (see TMPDIR)", parent));
    char *corpus = made ? pm_format(err, "%s/corpus.db", folder) : NULL;
    char *store = corpus ? pm_format(err, "%s/packs.db", folder) : NULL;
    bool ok = store && ingest_text(reading, saved, corpus, err) && pack_whole(corpus, store, err) &&
              open_store(store, split, data, err);
    if (made) ok = pm_remove_tree(folder, ok ? err : &(pm_error){0}) && ok;
    free(store);
    free(corpus);
    free(folder);
    pm_release_stop_signals();
    return pm_stop_signal() ? pm_fail_stopped(err, pm_stop_signal(), "nothing was scored") : ok;
}

// By its name too, so that a damaged store is not scored as text.
static bool is_store(const char *path) {
    const char *ending = strrchr(path, '.');
    pm_store_kind kind = PM_STORE_PACKS;
    if (ending && strcmp(ending, ".db") == 0) return true;
    return !pm_is_stream(path) && pm_store_kind_of(path, &kind, &(pm_error){0});
}

static bool check_store_alone(const pm_ingest_settings *reading, const char *store, pm_error *err) {
    if (reading->input_count > 1)
        return pm_fail_usage(err, "%s: a store is scored alone. Run pm-eval once for each.", store);
    bool reads = reading->tokenizer || reading->format != PM_FORMAT_AUTO || reading->chat_choice ||
                 reading->fields.count || reading->prompt_fields.count ||
                 reading->completion_fields.count;
    return !reads || pm_fail_usage(err,
                                   "%s: a store is tokenized already. Leave out the options that "
                                   "say how to read text.",
                                   store);
}

bool pm_eval_data_open(const pm_ingest_settings *reading, pm_eval_split split,
                       const pm_saved_model *saved, pm_eval_data *data, pm_error *err) {
    const char *store = NULL;
    for (size_t i = 0; !store && i < reading->input_count; i++)
        if (is_store(reading->inputs[i])) store = reading->inputs[i];
    data->name = reading->inputs[0];
    data->is_text = !store;
    bool ok = store ? check_store_alone(reading, store, err) && open_store(store, split, data, err)
                    : open_text(reading, split, saved, data, err);
    return ok && pm_saved_model_check_tokenizer(
                     saved, pm_dataset_describe(data->dataset)->tokenizer, data->name, err);
}

void pm_eval_data_close(pm_eval_data *data) {
    pm_dataset_close(data->dataset);
    pm_packs_close(data->packs);
    *data = (pm_eval_data){0};
}
