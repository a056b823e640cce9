#include "pack/pack.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/files.h"
#include "common/progress.h"
#include "pack/write.h"
#include "schema/blobs.h"
#include "schema/packs_inspect.h"
#include "schema/store_files.h"

static bool describe_recipe(const pm_pack_options *options, const pm_pack_inputs *inputs,
                            pm_packs_summary *summary, pm_error *err) {
    const pm_tokenizer_record *tokenizer = &inputs->tokenizer;
    *summary = (pm_packs_summary){
        .window = options->plan.strategy == PM_GREEDY ? options->plan.window : 0,
        .seed = (int64_t)options->plan.seed,
        .val = options->val,
        .missing_shards = inputs->missing_shards,
    };
    (void)snprintf(summary->strategy, sizeof summary->strategy, "%s",
                   pm_strategy_names[options->plan.strategy]);
    (void)snprintf(summary->long_documents, sizeof summary->long_documents, "%s",
                   pm_long_policy_names[options->long_documents]);
    pm_buffer recipe = {0};
    bool ok = pm_buffer_printf(&recipe, err, "%u %s %s %lld %lld %a %d %d %s ",
                               options->plan.capacity, summary->strategy, summary->long_documents,
                               (long long)summary->window, (long long)summary->seed, summary->val,
                               tokenizer->start_token, tokenizer->end_token,
                               tokenizer->chat_style ? tokenizer->chat_style : "") &&
              pm_buffer_append(&recipe, inputs->fingerprints,
                               inputs->count * sizeof *inputs->fingerprints, err);
    XXH128_hash_t hash = XXH3_128bits(recipe.data, recipe.size);
    pm_format_digest(hash.high64, hash.low64, summary->recipe);
    pm_buffer_free(&recipe);
    return ok;
}

static bool check_replaceable(const pm_pack_options *options, pm_error *err) {
    pm_footprint footprint = pm_footprint_of(options->output);
    for (size_t i = 0; i < options->input_count; i++)
        if (!pm_footprint_spares(&footprint, options->inputs[i], err)) return false;
    char draft[PATH_MAX + sizeof PM_PARTIAL_SUFFIX];
    (void)snprintf(draft, sizeof draft, "%s" PM_PARTIAL_SUFFIX, options->output);
    pm_store_kind kind = PM_STORE_PACKS;
    if (!pm_store_kind_of(draft, &kind, &(pm_error){0}) || kind == PM_STORE_PACKS) return true;
    return pm_fail(err,
                   "%s: another command's store lies where this one would be written. Move it "
                   "away, or give -o another name.",
                   draft);
}

static bool inspect_output(const pm_pack_options *options, const char *recipe, bool *up_to_date,
                           pm_error *err) {
    *up_to_date = false;
    if (options->force || !pm_path_exists(options->output)) return true;
    pm_packs_summary found;
    pm_packs *packs = pm_packs_open(options->output, err);
    bool readable = packs && pm_packs_read_summary(packs, &found, err);
    pm_packs_close(packs);
    if (!readable)
        return pm_fail_at(err, "the output exists, and will not be replaced without --force");
    *up_to_date = strcmp(found.recipe, recipe) == 0;
    return *up_to_date || pm_fail(err,
                                  "%s: it was made from other documents or with other options. "
                                  "Add --force to replace it, or give -o another name.",
                                  options->output);
}

static bool check_not_empty(const pm_layout *layout, pm_error *err) {
    return layout->packs > 0 ||
           pm_fail(err,
                   "every document is longer than %s tokens, so --long drop leaves nothing. "
                   "Use a larger --length, or --long split or carry.",
                   pm_show_count(layout->capacity).text);
}

static bool build(const pm_pack_options *options, const pm_pack_inputs *inputs,
                  pm_packs_summary *summary, pm_error *err) {
    pm_catalog catalog = {0};
    pm_layout layout = {0};
    bool ok = pm_inputs_catalog(inputs, options->val, &catalog, err) &&
              pm_layout_make(&catalog, &options->plan, options->long_documents, &layout, err) &&
              check_not_empty(&layout, err) &&
              pm_write_packs(options, inputs, &layout, summary, err);
    pm_layout_free(&layout);
    pm_catalog_free(&catalog);
    return ok;
}

// Another pm-pack may have finished the output between the first look and the lock.
static bool build_locked(const pm_pack_options *options, const pm_pack_inputs *inputs,
                         pm_packs_summary *summary, bool *up_to_date, pm_error *err) {
    char *lock_path = pm_format(err, "%s" PM_LOCK_SUFFIX, options->output);
    pm_lock *lock = lock_path ? pm_lock_file(lock_path, options->output, err) : NULL;
    bool ok = lock && inspect_output(options, summary->recipe, up_to_date, err) &&
              (*up_to_date || build(options, inputs, summary, err));
    pm_unlock(lock);
    free(lock_path);
    return ok;
}

bool pm_pack_corpora(const pm_pack_options *given, bool *up_to_date, pm_error *err) {
    char destination[PATH_MAX];
    if (!pm_store_destination(given->output, destination, err)) return false;
    pm_pack_options followed = *given, *options = &followed;
    followed.output = destination;
    pm_pack_inputs inputs;
    pm_packs_summary summary;
    bool ok = pm_inputs_open(&inputs, options->inputs, options->input_count, err) &&
              describe_recipe(options, &inputs, &summary, err) && check_replaceable(options, err) &&
              inspect_output(options, summary.recipe, up_to_date, err) &&
              (*up_to_date || build_locked(options, &inputs, &summary, up_to_date, err));
    pm_inputs_close(&inputs);
    return ok;
}
