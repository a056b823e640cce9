#include "train/hub/families/hybrid.h"

#include <string.h>

#include "common/memory.h"
#include "train/hub/families/keys.h"

static const pm_fixed_setting settings[] = {{"attention_bias", "false"},
                                            {"mamba_proj_bias", "false"},
                                            {"mamba_conv_bias", "true"},
                                            {"mamba_d_conv", "4"},
                                            {"sliding_window", "null"},
                                            {"quantization_config", "null"},
                                            {NULL, NULL}};

static bool keep_source(const pm_config_file *file, pm_model *model, pm_error *err) {
    const char *text = pm_json_spell(file->json, JSON_C_TO_STRING_PLAIN, file->path, err);
    if (!text) return false;
    if (strlen(text) >= sizeof model->source_config)
        return pm_fail(err,
                       "%s: over %zu KB without its spaces. Take out keys that are not needed.",
                       file->path, sizeof model->source_config >> 10);
    memcpy(model->source_config, text, strlen(text) + 1);
    return true;
}

bool pm_read_hybrid(const pm_config_file *file, const char *type, pm_model *model, pm_error *err) {
    json_object *json = file->json;
    *model = pm_empty_model(type, 0, 0, 0);
    model->untied_head = !pm_json_bool(json, "tie_word_embeddings", false);
    pm_attention_sizes *sizes = &model->attention;
    return pm_check_settings(file, json, settings, err) &&
           pm_read_size(file, json, "hidden_size", 4096, &model->width, err) &&
           pm_read_size(file, json, "vocab_size", 0, &model->vocabulary, err) &&
           pm_read_size(file, json, "num_attention_heads", 32, &sizes->heads, err) &&
           pm_read_limits(file, json,
                          json_object_object_get(json, "mamba_dt_limit") ? "mamba_dt_limit"
                                                                         : "time_step_limit",
                          &model->mamba2.least_dt, &model->mamba2.most_dt, err) &&
           keep_source(file, model, err);
}

void pm_write_hybrid(pm_json_writer *json, const pm_model *model) {
    pm_json_put_int(json, "vocab_size", model->vocabulary);
    pm_json_put_bool(json, "tie_word_embeddings", !model->untied_head);
}

bool pm_refuse_experts(const pm_config_file *file, const char *key, pm_error *err) {
    return pm_fail(err,
                   "%s: by \"%s\" this is a mixture of experts, and only dense models can be "
                   "loaded. Choose a dense one, such as granite-4.0-h-micro or Nemotron-H-8B.",
                   file->path, key);
}

bool pm_add_named_block(const pm_config_file *file, const char *key, const char *name,
                        pm_model *model, pm_error *err) {
    static const struct {
        const char *name;
        const pm_block_kind *kind;
    } kinds[] = {{"mamba", &pm_mamba2_block},
                 {"linear_attention", &pm_mamba2_block},
                 {"attention", &pm_attention_block},
                 {"full_attention", &pm_attention_block},
                 {"mlp", &pm_mlp_block}};
    if (!name) name = "null";
    if (strcmp(name, "moe") == 0) return pm_refuse_experts(file, key, err);
    for (size_t i = 0; i < PM_COUNT(kinds); i++) {
        // Where a layer is two blocks, its MLP is not listed.
        const bool listed = kinds[i].kind != &pm_mlp_block || model->layer_blocks == 1;
        if (!listed || strcmp(name, kinds[i].name) != 0) continue;
        pm_model_add_block(model, kinds[i].kind);
        return true;
    }
    return pm_fail(err, "%s: \"%s\" has a layer of type \"%.40s\", which cannot be loaded",
                   file->path, key, name);
}
