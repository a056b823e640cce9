#include "train/run/branch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/files.h"
#include "common/progress.h"
#include "train/checkpoint/series.h"
#include "train/data/place.h"
#include "train/run/adapters.h"
#include "train/run/identity.h"
#include "train/run/recipe_file.h"

#define PATH_KEY "from"

static const char *parents(const pm_branch *branch, const char *key) {
    return pm_settings_find(&branch->identity, key, "none");
}

// ---- Finding the parent

static bool fail_no_checkpoint(const char *path, pm_error *err) {
    int64_t newest = 0;
    if (pm_path_is_missing(path)) return pm_fail(err, "%s: there is no such checkpoint", path);
    if (pm_series_newest(path, &newest, err) && newest > 0)
        return pm_fail(err, "%s: this is a run. Name one of its checkpoints, such as --from %s.",
                       path, pm_checkpoint_path(path, newest).text);
    return pm_fail(err,
                   "%s: this is no checkpoint, so it has no optimizer state to go on with. --init "
                   "starts from a model's weights alone.",
                   path);
}

static bool read_parent(pm_branch *branch, const pm_train_options *options, pm_error *err) {
    if (pm_path_exists(pm_path_in(options->from, PM_POSITION_FILE).text))
        return (branch->file = pm_recipe_file_read(options->from, err)) != NULL;
    pm_path kept = pm_path_in(options->output, PM_PARENT_FILE);
    if (!options->force && pm_path_is_missing(options->from) && pm_path_exists(kept.text) &&
        !(branch->file = pm_json_read(kept.text, err)))
        return false;
    branch->parent_is_gone = strcmp(pm_json_text(branch->file, PATH_KEY, ""), options->from) == 0;
    return branch->parent_is_gone || fail_no_checkpoint(options->from, err);
}

static bool read_counts(pm_branch *branch, pm_error *err) {
    static const char *const counts[] = {"step", "tokens", "steps", "warmup_steps"};
    for (size_t i = 0; i < PM_COUNT(counts); i++) {
        int64_t count = pm_json_int(branch->file, counts[i], -1);
        if (count < 0 || count > INT64_MAX / 4)
            return pm_fail(err, "\"%s\" is missing or out of range", counts[i]);
    }
    branch->origin = (pm_recipe_origin){.step = pm_json_int(branch->file, "step", 0),
                                        .tokens = pm_json_int(branch->file, "tokens", 0)};
    return true;
}

// ---- Inheriting its recipe

static bool is_unset(const pm_option *option) {
    if (option->kind == PM_OPTION_CHOICE) return *(int *)option->value == PM_UNSET;
    if (option->kind == PM_OPTION_INT) return *(int64_t *)option->value == PM_UNSET;
    return *(double *)option->value == PM_UNSET;
}

static bool inherit_settings(const pm_branch *branch, pm_train_options *options, pm_error *err) {
    const pm_option by_key[] = {
        {"seed", PM_OPTION_INT, .value = &options->seed},
        {"batch_tokens", PM_OPTION_INT, &options->batch_tokens, .min = 1, .max = 1e12},
        {"lr", PM_OPTION_REAL, .value = &options->rate},
        {"min_lr", PM_OPTION_REAL, .value = &options->final_rate},
        {"schedule", PM_OPTION_CHOICE, &options->schedule, .choices = pm_schedule_choices},
        {"warmup", PM_OPTION_REAL, &options->warmup, .max = 1e12},
        {"decay_steps", PM_OPTION_INT, &options->decay_steps, .max = 1e12},
        {"weight_decay", PM_OPTION_REAL, .value = &options->weight_decay},
        {"clip", PM_OPTION_REAL, .value = &options->clip_norm},
        {"beta1", PM_OPTION_REAL, .value = &options->beta1},
        {"beta2", PM_OPTION_REAL, .value = &options->beta2},
        {"epsilon", PM_OPTION_REAL, .value = &options->epsilon},
        {"moments", PM_OPTION_CHOICE, &options->moments, .choices = pm_moments_choices},
        {"lora", PM_OPTION_INT, &options->lora_rank, .min = 1},
        {"lora_alpha", PM_OPTION_REAL, &options->lora_alpha, .min = 1e-6, .max = 1e6},
    };
    for (const pm_option *option = by_key; option < by_key + PM_COUNT(by_key); option++) {
        bool optional = strcmp(option->name, "moments") == 0 || strstr(option->name, "lora");
        const char *text =
            pm_settings_find(&branch->identity, option->name, optional ? "auto" : "none");
        if (is_unset(option) && strcmp(text, "auto") != 0 && !pm_option_set(option, text, err))
            return pm_fail(err, "\"%s\" is missing or out of range", option->name);
    }
    return true;
}

static size_t count_items(const char *list) {
    size_t count = 1;
    for (; *list; list++) count += *list == ',';
    return count;
}

// What is inherited never contradicts what is given.
static bool inherit(pm_branch *branch, pm_train_options *options, pm_error *err) {
    const pm_train_options given = *options;
    if (!inherit_settings(branch, options, err)) return false;
    if (!given.lora_targets)
        options->lora_targets = pm_settings_find(&branch->identity, "lora_targets", NULL);
    if (options->schedule != PM_SCHEDULE_WSD) options->decay_steps = given.decay_steps;
    if (options->final_rate >= options->rate && given.rate != PM_UNSET &&
        given.rate != strtod(parents(branch, "lr"), NULL))
        options->final_rate = given.final_rate;
    if (given.steps == PM_UNSET && given.epochs == PM_UNSET && given.tokens == PM_UNSET)
        options->steps = pm_json_int(branch->file, "steps", 0);

    const char *weights = pm_json_text(branch->file, "weights", parents(branch, "weights"));
    branch->inherits_weights =
        !given.weights && options->store_count > 1 && count_items(weights) > 1;
    if (branch->inherits_weights && count_items(weights) == options->store_count)
        options->weights = weights;
    return true;
}

bool pm_branch_open(pm_branch *branch, pm_train_options *options, pm_error *err) {
    if (!read_parent(branch, options, err)) return false;
    if (options->init) pm_note("--from gives the weights, so --init is not read");
    options->init = NULL;
    if (!read_counts(branch, err) || !pm_identity_get(branch->file, &branch->identity, err) ||
        !inherit(branch, options, err))
        return pm_fail_at(err, "%s/" PM_RECIPE_FILE, options->from);
    return options->lora_rank == PM_UNSET || pm_settings_find(&branch->identity, "lora", NULL) ||
           pm_fail_usage(err,
                         "%s: its run trained every weight. For adapters on it, give it to --init.",
                         options->from);
}

void pm_branch_close(pm_branch *branch) {
    json_object_put(branch->file);
    pm_settings_free(&branch->identity);
    pm_order_place_free(&branch->place);
}

static bool fail_gone(const pm_train_options *options, pm_error *err) {
    return pm_fail(err, "%s: it is gone, and %s has no checkpoint of its own to go on from",
                   options->from, options->output);
}

static pm_saved_model *open_saved(const pm_branch *branch, const pm_train_options *options,
                                  pm_error *err) {
    const char *last = options->lora_rank == PM_UNSET ? PM_MODEL_FOLDER : PM_ADAPTER_FOLDER;
    if (!branch->parent_is_gone) return pm_saved_model_open(options->from, err);
    int64_t newest;
    if (!pm_series_newest(options->output, &newest, err)) return NULL;
    pm_path own = newest > 0 ? pm_checkpoint_path(options->output, newest)
                             : pm_path_in(options->output, last);
    if (pm_path_exists(own.text)) return pm_saved_model_open(own.text, err);
    fail_gone(options, err);
    return NULL;
}

pm_saved_model *pm_branch_open_model(const pm_branch *branch, const pm_train_options *options,
                                     pm_error *err) {
    pm_saved_model *saved = open_saved(branch, options, err);
    return options->lora_rank == PM_UNSET ? saved : pm_open_adapted_model(saved, err);
}

// ---- Its place in the data

static bool has_parents_stores(const pm_branch *branch, const pm_mixture *mixture) {
    const char *list = parents(branch, "store_fingerprints");
    if (count_items(list) != mixture->training_count) return false;
    for (size_t i = 0; i < mixture->training_count; i++, list += strcspn(list, ",") + 1) {
        const char *fingerprint = pm_dataset_describe(mixture->training[i])->fingerprint;
        if (strncmp(list, fingerprint, strlen(fingerprint)) != 0) return false;
    }
    return true;
}

// Release 0.1.0 recorded no place, but its steps can be dealt again from the same stores.
static bool deal_again(pm_branch *branch, const pm_mixture *mixture, pm_error *err) {
    pm_order_options parent =
        pm_mixture_order(mixture, strtoull(parents(branch, "seed"), NULL, 10),
                         PM_MAX(strtoll(parents(branch, "batch_tokens"), NULL, 10), 1));
    pm_order *order = pm_order_open(&parent, err);
    pm_order_step passed;
    bool ok = order != NULL;
    for (int64_t step = 0; ok && step < branch->origin.step; step++)
        ok = pm_order_next(order, &passed, err);
    ok = ok && pm_order_tell(order, &branch->place, err);
    pm_order_close(order);
    return ok;
}

bool pm_branch_find_place(pm_branch *branch, const pm_mixture *mixture, pm_error *err) {
    branch->origin.place = &branch->place;
    if (branch->inherits_weights && !has_parents_stores(branch, mixture))
        return pm_fail_usage(err, "the checkpoint's run had --weights for other stores, or for "
                                  "these in another order. Give --weights for these.");
    json_object *data = pm_json_member(branch->file, "data", json_type_object);
    if (!data) return deal_again(branch, mixture, err);
    return pm_place_get(data, mixture, &branch->place, err) ||
           pm_fail_at(err, "the checkpoint's " PM_RECIPE_FILE);
}

// ---- Being a run

static bool differs(const pm_branch *branch, const pm_settings *identity, const char *key) {
    return strcmp(pm_settings_find(identity, key, "none"), parents(branch, key)) != 0;
}

static bool check_adapters(const pm_branch *branch, const pm_settings *identity, pm_error *err) {
    if (differs(branch, identity, "lora") || differs(branch, identity, "lora_alpha") ||
        differs(branch, identity, "lora_targets") || differs(branch, identity, "vocabulary"))
        return pm_fail(err, "a branch keeps its adapters and its vocabulary. Leave out the --lora "
                            "options, or give the checkpoint to --init.");
    return !differs(branch, identity, "init_checksum") ||
           pm_fail(err,
                   "the base model of the checkpoint's adapter has changed since. Put it back.");
}

bool pm_branch_settle(const pm_branch *branch, pm_recipe *recipe, pm_settings *identity,
                      pm_error *err) {
    if (!pm_json_member(branch->file, "data", json_type_object) &&
        (differs(branch, identity, "store_fingerprints") || differs(branch, identity, "weights")))
        return pm_fail(err,
                       "a checkpoint of release 0.1.0 does not say where it was in its stores. "
                       "Branch one step with its own stores and weights, and then from that.");
    if (recipe->model.lora.rank && !check_adapters(branch, identity, err)) return false;
    if (!differs(branch, identity, "warmup"))
        recipe->schedule.warmup_steps = pm_json_int(branch->file, "warmup_steps", 0);
    // The loss stands for all that happened to the weights, such as on which device they trained.
    double loss = pm_json_real(branch->file, "loss", 0);
    uint64_t history = XXH3_64bits_withSeed(&loss, sizeof loss, (uint64_t)branch->origin.step);
    pm_settings_add(identity, "from_fingerprint", "%016" PRIx64,
                    pm_settings_hash(&branch->identity, history));
    return pm_settings_check(identity, err);
}

bool pm_branch_check_parent(const pm_branch *branch, const pm_train_options *options,
                            pm_position *position, pm_error *err) {
    if (branch->parent_is_gone) return fail_gone(options, err);
    return pm_checkpoint_check(options->from, PM_CHECK_ALL_FILES, position, err) ==
               PM_CHECK_SOUND &&
           (position->step == branch->origin.step ||
            pm_fail(err, "%s: its files are of different steps", options->from));
}

void pm_branch_note(const pm_branch *branch, const pm_train_options *options,
                    const pm_settings *identity) {
    pm_note("branching from %s, after %s tokens", options->from,
            pm_show_count(branch->origin.tokens).text);
    for (const pm_run_setting *own = identity->items; own < identity->items + identity->count;
         own++) {
        if (!differs(branch, identity, own->key)) continue;
        if (strcmp(own->key, "store_fingerprints") == 0)
            pm_note("changed: the stores");
        else if (!strstr(own->key, "fingerprint") && !strstr(own->key, "checksum"))
            pm_note("changed: %s %.80s, from %.80s", own->key, own->value,
                    parents(branch, own->key));
    }
}

bool pm_branch_keep(const pm_branch *branch, const pm_train_options *options, pm_error *err) {
    if (!branch->file || branch->parent_is_gone) return true;
    json_object *path = json_object_new_string(options->from);
    if (!path || json_object_object_add(branch->file, PATH_KEY, path) != 0) {
        json_object_put(path);
        return pm_fail(err, "out of memory");
    }
    return pm_json_write(pm_path_in(options->output, PM_PARENT_FILE).text, branch->file, err);
}
