#include "train/hub/config.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/memory.h"
#include "common/options.h"
#include "train/hub/families/family.h"

#define OUR_KEY "packmamba"

// Of a list of ids, the first.
static int32_t read_token(json_object *json, const char *key) {
    json_object *list = pm_json_member(json, key, json_type_array);
    json_object *first = list ? json_object_array_get_idx(list, 0) : NULL;
    int64_t id = first ? json_object_get_int64(first) : pm_json_int(json, key, -1);
    return id >= 0 && id <= INT32_MAX ? (int32_t)id : -1;
}

static int64_t read_vocabulary_unit(const pm_config_file *file) {
    const int64_t unit = pm_json_int(file->json, "pad_vocab_size_multiple", 8);
    return file->format == PM_HUB_FORMAT ? 1 : PM_MIN(PM_MAX(unit, 1), INT32_MAX);
}

bool pm_has_file(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX && pm_path_exists(path);
}

const char *pm_config_name(const char *folder) {
    static const char *const names[] = {PM_CONFIG_FILE, "params.json"};
    for (size_t i = 0; i < PM_COUNT(names); i++)
        if (pm_has_file(folder, names[i])) return names[i];
    return NULL;
}

bool pm_config_parse(json_object *json, const char *path, pm_config *config, pm_error *err) {
    pm_config_file file = {.json = json, .path = path};
    const pm_family *family = pm_family_of_config(&file, err);
    json_object *ours = pm_json_member(json, OUR_KEY, json_type_object);
    *config = (pm_config){
        .vocabulary_unit = read_vocabulary_unit(&file),
        .original = file.format == PM_ORIGINAL_FORMAT,
        .ours = ours != NULL,
        .start_token = read_token(ours, "start_token"),
        .end_token = read_token(json, "eos_token_id"),
        .tokenizer_name = pm_json_text(ours, "tokenizer", NULL),
        .chat_style = pm_json_text(ours, "chat_style", NULL),
    };
    return family && family->read_config(&file, &config->model, err);
}

static void put_token(pm_json_writer *json, const char *key, int32_t id) {
    if (id < 0)
        pm_json_put_text(json, key, NULL);
    else
        pm_json_put_int(json, key, id);
}

// As in the published models, the end token stands in for a missing start token, and for padding.
static void put_tokens(pm_json_writer *json, const pm_tokenizer_record *tokenizer) {
    put_token(json, "bos_token_id",
              tokenizer->start_token >= 0 ? tokenizer->start_token : tokenizer->end_token);
    put_token(json, "eos_token_id", tokenizer->end_token);
    put_token(json, "pad_token_id", tokenizer->end_token);
}

static char *own_config_text(const pm_model *model, const pm_tokenizer_record *tokenizer,
                             pm_number_type type, pm_error *err) {
    static const char *const torch_types[] = {
        [PM_FP32] = "float32", [PM_BF16] = "bfloat16", [PM_FP16] = "float16"};
    const pm_family *family = pm_family_of(model);
    pm_json_writer json = {0};
    pm_json_open_object(&json, NULL);
    pm_json_put_text(&json, "model_type", family->type);
    pm_json_open_array(&json, "architectures");
    pm_json_put_text(&json, NULL, family->architecture);
    pm_json_close_array(&json);
    family->write_config(&json, model);
    put_tokens(&json, tokenizer);
    pm_json_put_bool(&json, "use_cache", true);
    pm_json_put_text(&json, "torch_dtype", torch_types[type]);
    // The first with Mamba. With no version, AutoTokenizer takes a large vocabulary for Mistral's.
    pm_json_put_text(&json, "transformers_version", "4.39.0");
    pm_json_open_object(&json, OUR_KEY);
    pm_json_put_text(&json, "version", pm_version());
    pm_json_put_text(&json, "tokenizer", tokenizer->name);
    put_token(&json, "start_token", tokenizer->start_token);
    pm_json_put_text(&json, "chat_style", tokenizer->chat_style);
    pm_json_close_object(&json);
    pm_json_close_object(&json);
    return pm_json_finish(&json, err);
}

// The source's other special tokens hold as long as its end token does.
static bool source_rules(json_object *source, const char *key, bool same_end_token) {
    if (!json_object_object_get_ex(source, key, NULL)) return false;
    if (strstr(key, "_token_id")) return same_end_token;
    return strcmp(key, "transformers_version") == 0 || strcmp(key, "use_cache") == 0;
}

static bool update_source(json_object *source, json_object *own, pm_error *err) {
    json_object_object_del(source, "auto_map"); // names Python files that are not saved
    json_object_object_del(source, "dtype");    // would overrule "torch_dtype"
    const bool same_end = read_token(source, "eos_token_id") == read_token(own, "eos_token_id");
    json_object_object_foreach(own, key, value) {
        if (source_rules(source, key, same_end)) continue;
        if (json_object_object_add(source, key, value) != 0)
            return pm_fail(err, PM_CONFIG_FILE ": out of memory");
        json_object_get(value); // both hold it now
    }
    return true;
}

char *pm_config_text(const pm_model *model, const pm_tokenizer_record *tokenizer,
                     pm_number_type type, pm_error *err) {
    char *text = own_config_text(model, tokenizer, type, err);
    const char *kept = model->source_config;
    if (!text || !*kept) return text;
    json_object *own = pm_json_parse(text, strlen(text), PM_CONFIG_FILE, err);
    json_object *source = own ? pm_json_parse(kept, strlen(kept), PM_CONFIG_FILE, err) : NULL;
    const char *updated = source && update_source(source, own, err)
                              ? pm_json_spell(source, JSON_C_TO_STRING_PLAIN, PM_CONFIG_FILE, err)
                              : NULL;
    free(text);
    text = updated ? pm_format(err, "%s", updated) : NULL;
    json_object_put(source);
    json_object_put(own);
    return text;
}

char *pm_generation_config_text(const pm_tokenizer_record *tokenizer, pm_error *err) {
    pm_json_writer json = {0};
    pm_json_open_object(&json, NULL);
    put_tokens(&json, tokenizer);
    pm_json_close_object(&json);
    return pm_json_finish(&json, err);
}
