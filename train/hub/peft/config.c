#include "train/hub/peft/config.h"

#include <math.h>
#include <string.h>

#include "common/memory.h"
#include "train/hub/peft/names.h"

#define TOKENS_KEY "trainable_token_indices"

enum { MOST_RANK = 1 << 14 };

static bool is_among(const char *word, const char *const *words) {
    while (*words && strcmp(*words, word) != 0) words++;
    return *words != NULL;
}

static bool is_set(json_object *value) {
    if (json_object_is_type(value, json_type_object)) return json_object_object_length(value) > 0;
    if (json_object_is_type(value, json_type_array)) return json_object_array_length(value) > 0;
    return json_object_get_boolean(value);
}

// PEFT gains variants with every release, each behind a key that is off by default. So any key that
// is set must be known to leave the result alone. Other initializations change the base weights.
static bool is_honoured(const char *key, json_object *value) {
    static const char *const known[] = {"peft_type",
                                        "peft_version",
                                        "task_type",
                                        "base_model_name_or_path",
                                        "revision",
                                        "auto_mapping",
                                        "inference_mode",
                                        "r",
                                        "lora_alpha",
                                        "use_rslora",
                                        "lora_dropout",
                                        "target_modules",
                                        "exclude_modules",
                                        "layers_to_transform",
                                        "layers_pattern",
                                        TOKENS_KEY,
                                        "ensure_weight_tying",
                                        "megatron_core",
                                        "qalora_group_size",
                                        "eva_config",
                                        "runtime_config",
                                        NULL};
    static const char *const plain_starts[] = {"true", "gaussian", "eva", "orthogonal", NULL};
    if (!is_set(value) || is_among(key, known)) return true;
    if (json_object_is_type(value, json_type_boolean)) return strcmp(key, "init_lora_weights") == 0;
    if (!json_object_is_type(value, json_type_string)) return false;
    const char *text = json_object_get_string(value);
    if (strcmp(key, "init_lora_weights") == 0) return is_among(text, plain_starts);
    return strcmp(key, "bias") == 0 && strcmp(text, "none") == 0;
}

bool pm_adapter_config_parse(json_object *json, const char *path, pm_adapter_config *config,
                             pm_error *err) {
    static const char way_out[] = "Merge it with PEFT's merge_and_unload, and use that model.";
    const char *type = pm_json_text(json, "peft_type", NULL);
    if (!type) return pm_fail(err, "%s: not PEFT's: it has no \"peft_type\"", path);
    if (strcmp(type, "LORA") != 0)
        return pm_fail(err, "%s: the adapter is of type %.40s, and only LORA can be loaded. %s",
                       path, type, way_out);
    json_object_object_foreach(json, key, value) {
        if (!is_honoured(key, value))
            return pm_fail(err, "%s: an adapter with \"%.60s\" set cannot be loaded. %s", path, key,
                           way_out);
    }
    const int64_t rank = pm_json_int(json, "r", json_object_object_get(json, "r") ? 0 : 8);
    const double alpha =
        pm_json_real(json, "lora_alpha", json_object_object_get(json, "lora_alpha") ? NAN : 8);
    if (rank < 1 || rank > MOST_RANK || !(fabs(alpha) < 1e30))
        return pm_fail(err, "%s: \"r\" must be from 1 to %d, and \"lora_alpha\" a number", path,
                       MOST_RANK);
    const bool stabilized = pm_json_bool(json, "use_rslora", false);
    *config = (pm_adapter_config){
        rank, (float)(alpha / (stabilized ? sqrt((double)rank) : (double)rank)),
        pm_json_text(json, "base_model_name_or_path", NULL), pm_json_text(json, "revision", NULL)};
    return true;
}

json_object *pm_adapter_token_ids(json_object *json, const char *table) {
    json_object *tables = pm_json_member(json, TOKENS_KEY, json_type_object);
    if (!tables) return pm_json_member(json, TOKENS_KEY, json_type_array);
    json_object_object_foreach(tables, path, ids) {
        const char *last_dot = strrchr(path, '.');
        if (strcmp(last_dot ? last_dot + 1 : path, table) == 0)
            return json_object_is_type(ids, json_type_array) ? ids : NULL;
    }
    return NULL;
}

static void put_token_ids(pm_json_writer *json, const char *key, const pm_model *model) {
    pm_json_open_array(json, key);
    for (int64_t id = model->vocabulary - model->lora.added_rows; id < model->vocabulary; id++)
        pm_json_put_int(json, NULL, id);
    pm_json_close_array(json);
}

// A plain list stands for the embedding, and for a head that is tied to it.
static void put_added_tokens(pm_json_writer *json, const pm_model *model) {
    if (!model->untied_head) {
        put_token_ids(json, TOKENS_KEY, model);
        return;
    }
    pm_json_open_object(json, TOKENS_KEY);
    const pm_tensor_role tables[] = {PM_EMBEDDING, PM_HEAD};
    for (size_t i = 0; i < PM_COUNT(tables); i++) {
        const pm_tensor_name name = pm_target_name(model, &(pm_tensor){.role = tables[i]});
        put_token_ids(json, name.text, model);
    }
    pm_json_close_object(json);
}

char *pm_adapter_config_text(const pm_model *model, const char *base, pm_error *err) {
    const pm_target_names targets = pm_lora_target_names(model);
    pm_json_writer json = {0};
    pm_json_open_object(&json, NULL);
    pm_json_put_text(&json, "peft_type", "LORA");
    pm_json_put_text(&json, "task_type", "CAUSAL_LM");
    pm_json_put_text(&json, "base_model_name_or_path", base);
    pm_json_put_int(&json, "r", model->lora.rank);
    pm_json_put_real(&json, "lora_alpha", model->lora.alpha);
    pm_json_open_array(&json, "target_modules");
    for (int i = 0; i < targets.count; i++) pm_json_put_text(&json, NULL, targets.each[i].text);
    pm_json_close_array(&json);
    if (model->lora.added_rows > 0) put_added_tokens(&json, model);
    pm_json_close_object(&json);
    return pm_json_finish(&json, err);
}
