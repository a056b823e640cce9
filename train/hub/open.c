#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/hub_cache.h"
#include "common/progress.h"
#include "common/tokenizer_config.h"
#include "train/hub/config.h"
#include "train/hub/families/family.h"
#include "train/hub/folder.h"

enum { MAX_TOKENIZER_BYTES = 1 << 30, BLOCK_NUMBERS = 2048 };

static bool holds_model(const char *folder) {
    return pm_config_name(folder) || pm_has_file(folder, PM_ADAPTER_CONFIG_FILE);
}

char *pm_find_model_folder(const char *name, pm_error *err) {
    char *folder = pm_find_path_or_name(name, err);
    if (!folder || holds_model(folder)) return folder;
    char *inner = pm_format(err, "%s/model", folder);
    if (inner && !holds_model(inner)) {
        if (pm_is_folder(folder))
            pm_fail(err,
                    "%s: no config.json, so not a model's folder. A run has one in model/ once it "
                    "has finished, and in each of its checkpoints/ before.",
                    folder);
        else
            pm_fail(err, "%s: a file, where a model's folder (with config.json) is wanted", name);
        free(inner);
        inner = NULL;
    }
    free(folder);
    return inner;
}

// Opens the adapters from `folder` down to a folder with whole weights, which may have one too.
static bool find_base(pm_saved_model *saved, pm_error *err) {
    saved->base_folder = pm_format(err, "%s", saved->folder);
    while (saved->base_folder && pm_has_file(saved->base_folder, PM_ADAPTER_CONFIG_FILE)) {
        if (saved->adapter_count == PM_MOST_ADAPTERS)
            return pm_fail(err,
                           "%s: more than %d adapters, each on the next, or one that is its own "
                           "base. Check their \"base_model_name_or_path\".",
                           saved->name, PM_MOST_ADAPTERS);
        pm_saved_adapter *adapter = &saved->adapters[saved->adapter_count++];
        if (!pm_saved_adapter_open(saved->base_folder, adapter, err)) return false;
        if (pm_config_name(saved->base_folder)) return true;
        char *base = pm_saved_adapter_base(adapter, err);
        if (!base) return false;
        free(saved->base_folder);
        saved->base_folder = pm_find_model_folder(base, err);
        free(base);
        if (!saved->base_folder)
            return pm_fail_at(err, "%s/" PM_ADAPTER_CONFIG_FILE ": its base model",
                              adapter->folder);
    }
    return saved->base_folder != NULL;
}

static bool compare_tensors(const pm_tensor_index *index, const pm_stored_tensor *a,
                            const pm_stored_tensor *b, bool *same, pm_error *err) {
    *same = a->type == b->type && a->count == b->count;
    if (a->file == b->file && a->offset_bytes == b->offset_bytes) return true;
    float left[BLOCK_NUMBERS], right[BLOCK_NUMBERS];
    for (int64_t first = 0; *same && first < a->count; first += BLOCK_NUMBERS) {
        int64_t count = PM_MIN(a->count - first, BLOCK_NUMBERS);
        if (!pm_tensor_index_read(index, a, first, count, left, err) ||
            !pm_tensor_index_read(index, b, first, count, right, err))
            return false;
        *same = memcmp(left, right, (size_t)count * pm_number_bytes(a->type)) == 0;
    }
    return true;
}

static pm_tensor_name name_of(const pm_model *model, pm_tensor_role role) {
    return pm_hub_name(model, &(pm_tensor){.role = role});
}

static pm_stored_tensor *find_table(const pm_saved_model *saved, pm_tensor_role role) {
    const pm_tensor_name name = name_of(&saved->model, role);
    return pm_tensor_index_find(&saved->tensors, name.text);
}

// A tied matrix may be stored under either name or both. Two that differ are both kept.
static bool settle_head(pm_saved_model *saved, pm_error *err) {
    pm_stored_tensor *embedding = find_table(saved, PM_EMBEDDING),
                     *head = find_table(saved, PM_HEAD);
    bool tied = !saved->model.untied_head;
    if (!tied || !head) return true;
    if (!embedding) {
        head->name = name_of(&saved->model, PM_EMBEDDING);
        return true;
    }
    if (!compare_tensors(&saved->tensors, embedding, head, &tied, err)) return false;
    saved->model.untied_head = !tied;
    if (tied)
        pm_tensor_index_remove(&saved->tensors, head);
    else
        pm_note("%s: config.json ties the head to the embedding, but they differ; keeping both",
                saved->name);
    return true;
}

static bool read_shape(pm_saved_model *saved, const pm_config *config, pm_error *err) {
    pm_model *model = &saved->model;
    *model = config->model;
    const pm_family *family = pm_family_of(model);
    if (family->respell && !pm_tensor_index_respell(&saved->tensors, family->respell, err))
        return false;
    if (!settle_head(saved, err)) return false;
    const pm_stored_tensor *embedding = find_table(saved, PM_EMBEDDING);
    if (embedding) model->vocabulary = embedding->shape[0];
    if (family->measure) family->measure(&saved->tensors, model);
    if (!pm_model_check(model, err)) return pm_fail_at(err, "%s", saved->name);
    return pm_manifest_of(model, PM_BASE_TENSORS, &saved->manifest, err) &&
           pm_manifest_matches(&saved->manifest, &saved->tensors, saved->name, err);
}

// Leaves `*text` NULL if there is no such file.
static bool read_optional(const char *folder, const char *name, char **text, pm_error *err) {
    pm_buffer content = {0};
    char *path = pm_format(err, "%s/%s", folder, name);
    bool ok =
        path && (!pm_path_exists(path) || pm_read_file(path, MAX_TOKENIZER_BYTES, &content, err));
    *text = content.data;
    free(path);
    return ok;
}

static bool read_tokenizer(pm_saved_model *saved, const char *folder, const pm_config *config,
                           pm_error *err) {
    pm_tokenizer_record *record = &saved->tokenizer;
    pm_tokenizer_record_free(record);
    *record = (pm_tokenizer_record){0};
    saved->ours = config->ours;
    int64_t rows = saved->model.vocabulary;
    record->vocab_size = (int32_t)PM_MIN(config->model.vocabulary, rows);
    record->start_token = config->start_token < rows ? config->start_token : -1;
    record->end_token = config->end_token < rows ? config->end_token : -1;
    record->name =
        pm_format(err, "%s", config->tokenizer_name ? config->tokenizer_name : saved->name);
    if (!record->name) return false;
    if (config->chat_style) {
        record->chat_style = pm_format(err, "%s", config->chat_style);
        if (!record->chat_style) return false;
    }
    if (!read_optional(folder, "tokenizer.json", &record->json, err)) return false;
    if (!record->json) return true;
    if (!pm_tokenizer_identity(record->json, record->identity, err))
        return pm_fail_at(err, "%s", folder);
    record->config_json = pm_read_tokenizer_config(folder, err);
    return record->config_json != NULL;
}

// `config` points into the result.
static json_object *read_config(const char *folder, const char *name, pm_config *config,
                                pm_error *err) {
    char *path = pm_format(err, "%s/%s", folder, name);
    json_object *json = path ? pm_json_read(path, err) : NULL;
    if (json && !pm_config_parse(json, path, config, err)) {
        json_object_put(json);
        json = NULL;
    }
    free(path);
    return json;
}

// An adapter may bring more tokens, and the tokenizer that it was trained with.
static bool add_adapter(pm_saved_model *saved, const pm_saved_adapter *adapter, pm_config config,
                        pm_error *err) {
    const int64_t rows = saved->model.vocabulary;
    if (!pm_saved_adapter_fit(adapter, &saved->model, err)) return false;
    if (saved->model.vocabulary > rows) config.model.vocabulary = saved->model.vocabulary;
    if (!pm_has_file(adapter->folder, PM_MERGED_CONFIG_FILE))
        return !pm_has_file(adapter->folder, "tokenizer.json") ||
               read_tokenizer(saved, adapter->folder, &config, err);
    json_object *json = read_config(adapter->folder, PM_MERGED_CONFIG_FILE, &config, err);
    const bool ok = json && read_tokenizer(saved, adapter->folder, &config, err);
    json_object_put(json);
    return ok;
}

static bool read_folders(pm_saved_model *saved, pm_error *err) {
    pm_config config = {0};
    const char *name = pm_config_name(saved->base_folder);
    json_object *json = read_config(saved->base_folder, name ? name : PM_CONFIG_FILE, &config, err);
    bool ok = json && pm_index_folder(&saved->tensors, saved->base_folder, err) &&
              read_shape(saved, &config, err) &&
              read_tokenizer(saved, saved->base_folder, &config, err);
    saved->original = config.original;
    for (int i = saved->adapter_count; ok && i-- > 0;)
        ok = add_adapter(saved, &saved->adapters[i], config, err);
    json_object_put(json);
    return ok;
}

pm_saved_model *pm_saved_model_open(const char *folder_or_name, pm_error *err) {
    pm_saved_model *saved = pm_allocate(1, sizeof *saved, err);
    if (!saved) return NULL;
    saved->name = pm_format(err, "%s", folder_or_name);
    saved->folder = saved->name ? pm_find_model_folder(saved->name, err) : NULL;
    if (saved->folder && find_base(saved, err) && read_folders(saved, err)) return saved;
    pm_saved_model_close(saved);
    return NULL;
}

void pm_saved_model_close(pm_saved_model *saved) {
    if (!saved) return;
    pm_tensor_index_free(&saved->tensors);
    pm_manifest_free(&saved->manifest);
    pm_tokenizer_record_free(&saved->tokenizer);
    for (int i = 0; i < saved->adapter_count; i++) pm_saved_adapter_close(&saved->adapters[i]);
    free(saved->base_folder);
    free(saved->folder);
    free(saved->name);
    free(saved);
}
