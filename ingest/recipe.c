#include "ingest/recipe.h"

#include <string.h>
#include <xxhash.h>

#include "common/json.h"
#include "common/options.h"
#include "ingest/records/formats.h"
#include "schema/blobs.h"

// Goes up when the same input and options can give other documents than before.
enum { RULES_REVISION = 1 };

// One name is a text, and several are a list.
static void put_names(pm_json_writer *json, const char *key, const char *const *names,
                      size_t count) {
    if (count < 2) {
        pm_json_put_text(json, key, count > 0 ? names[0] : NULL);
        return;
    }
    pm_json_open_array(json, key);
    for (size_t i = 0; i < count; i++) pm_json_put_text(json, NULL, names[i]);
    pm_json_close_array(json);
}

static void put_fields(pm_json_writer *json, const pm_ingest_settings *settings) {
    pm_wanted_fields wanted = pm_fields_wanted(settings);
    const pm_text_list *completion = &settings->completion_fields;
    put_names(json, "field", wanted.names, wanted.prompt_count > 0 ? 0 : wanted.count);
    put_names(json, "prompt_field", wanted.names, wanted.prompt_count);
    put_names(json, "completion_field", completion->items, completion->count);
}

static void put_tokenizer(pm_json_writer *json, const pm_tokenizer_record *record) {
    const char *parts[] = {record->json, record->config_json};
    XXH128_hash_t hash = {0};
    for (size_t i = 0; i < PM_COUNT(parts); i++) {
        if (parts[i]) hash = XXH3_128bits_withSeed(parts[i], strlen(parts[i]), hash.low64);
    }
    char digest[33];
    pm_format_digest(hash.high64, hash.low64, digest);
    pm_json_put_text(json, "tokenizer_digest", digest);
    pm_json_put_int(json, "vocab_size", record->vocab_size);
    pm_json_put_int(json, "start_token", record->start_token);
    pm_json_put_int(json, "end_token", record->end_token);
}

char *pm_make_recipe(const pm_document_rules *rules, const pm_input_files *inputs,
                     pm_corpus_recipe *recipe, pm_error *err) {
    const pm_ingest_settings *settings = rules->settings;
    pm_json_writer json = {0};
    pm_json_open_object(&json, NULL);
    put_tokenizer(&json, &rules->record);
    pm_json_put_text(&json, "format", pm_format_names[settings->format]);
    pm_json_put_text(&json, "encoding", settings->encoding);
    put_fields(&json, settings);
    pm_json_put_text(&json, "chat", rules->record.chat_style);
    pm_json_put_bool(&json, "bare", settings->bare);
    pm_json_put_bool(&json, "dedup", settings->dedup);
    pm_json_put_int(&json, "shard_index", settings->shard_index);
    pm_json_put_int(&json, "shard_count", settings->shard_count);
    // Later options appear only when given, so that earlier versions' stores stay up to date.
    if (settings->split) pm_json_put_text(&json, "split", settings->split);
    if (settings->includes.count > 0)
        put_names(&json, "include", settings->includes.items, settings->includes.count);
    if (settings->excludes.count > 0)
        put_names(&json, "exclude", settings->excludes.items, settings->excludes.count);
    if (settings->quotes) pm_json_put_text(&json, "quotes", pm_quotes_names[settings->quotes]);
    if (settings->parse_specials) pm_json_put_text(&json, "special_tokens", "parse");
    pm_json_close_object(&json);
    char *options = pm_json_finish(&json, err);
    if (!options) return NULL;
    XXH128_hash_t hash = XXH3_128bits(options, strlen(options));
    pm_format_digest(hash.high64, hash.low64, recipe->options);

    // Naming the default field, or another version, seldom changes the result, but may. So these
    // count with the stamps, whose difference leads to a second look and not to a refusal.
    uint64_t salt = XXH3_64bits_withSeed(pm_version(), strlen(pm_version()),
                                         2 * PM_BATCH_BYTES + (settings->fields.count > 0));
    recipe->revision = RULES_REVISION;
    pm_inputs_digest(inputs, salt, recipe);
    return options;
}

pm_recipe_match pm_match_recipe(const pm_corpus_recipe *recipe, const pm_input_files *inputs,
                                bool skip_errors, const pm_corpus_state *stored) {
    if (strcmp(recipe->options, stored->recipe.options) != 0 ||
        (!skip_errors && stored->tallies[PM_TALLY_REJECTS] > 0))
        return PM_RECIPE_OTHER_OPTIONS;
    if (strcmp(recipe->input_sizes, stored->recipe.input_sizes) != 0) return PM_RECIPE_OTHER_INPUT;
    bool untouched = strcmp(recipe->input_stamps, stored->recipe.input_stamps) == 0 &&
                     recipe->revision == stored->recipe.revision;
    return untouched && !inputs->has_pipe ? PM_RECIPE_SAME : PM_RECIPE_UNSURE;
}
