// Nemotron-H without experts. A layer is one block: Mamba-2, attention or a squared-ReLU MLP.
#include <math.h>

#include "train/hub/families/backbone.h"
#include "train/hub/families/hybrid.h"
#include "train/hub/families/keys.h"

#define PATTERN_KEY "hybrid_override_pattern"

static const pm_fixed_setting settings[] = {{"mlp_hidden_act", "\"relu2\""},
                                            {"mamba_hidden_act", "\"silu\""},
                                            {"mlp_bias", "false"},
                                            {"use_bias", "false"},
                                            {"use_conv_bias", "true"},
                                            {"conv_kernel", "4"},
                                            {"num_nextn_predict_layers", "0"},
                                            {NULL, NULL}};

static bool read_pattern(const pm_config_file *file, pm_model *model, pm_error *err) {
    for (const char *at = pm_json_text(file->json, PATTERN_KEY, ""); *at; at++) {
        const char letter[] = {*at, '\0'};
        const char *name = *at == 'M'   ? "mamba"
                           : *at == '*' ? "attention"
                           : *at == '-' ? "mlp"
                           : *at == 'E' ? "moe"
                                        : letter;
        if (!pm_add_named_block(file, PATTERN_KEY, name, model, err)) return false;
    }
    return true;
}

// As in transformers, the list rules over the pattern, and both over "num_hidden_layers".
static bool read_layers(const pm_config_file *file, pm_model *model, pm_error *err) {
    static const char key[] = "layers_block_type";
    json_object *list = pm_json_member(file->json, key, json_type_array);
    if (!list && !read_pattern(file, model, err)) return false;
    for (size_t i = 0; list && i < json_object_array_length(list); i++) {
        const char *name = json_object_get_string(json_object_array_get_idx(list, i));
        if (!pm_add_named_block(file, key, name, model, err)) return false;
    }
    model->layers = model->pattern_length;
    return model->layers > 0 ||
           pm_fail(err, "%s: neither \"" PATTERN_KEY "\" nor \"%s\" lists any layer", file->path,
                   key);
}

static bool read_config(const pm_config_file *file, pm_model *model, pm_error *err) {
    json_object *json = file->json;
    pm_mamba2_sizes *mamba = &model->mamba2;
    pm_attention_sizes *attention = &model->attention;
    const char *groups_key =
        json_object_object_get(json, "mamba_n_groups") ? "mamba_n_groups" : "n_groups";
    if (!pm_read_hybrid(file, pm_nemotron_family.type, model, err) ||
        !read_layers(file, model, err) || !pm_check_settings(file, json, settings, err) ||
        !pm_read_size(file, json, "head_dim", 128, &attention->head_size, err))
        return false;
    attention->scale = 1 / sqrtf((float)attention->head_size);
    return pm_read_size(file, json, "num_key_value_heads", 8, &attention->key_heads, err) &&
           pm_read_size(file, json, "mamba_num_heads", 128, &mamba->heads, err) &&
           pm_read_size(file, json, "mamba_head_dim", 64, &mamba->head_size, err) &&
           pm_read_size(file, json, "ssm_state_size", 128, &mamba->states, err) &&
           pm_read_size(file, json, groups_key, 8, &mamba->groups, err) &&
           pm_read_size(file, json, "intermediate_size", 21504, &model->mlp.channels, err) &&
           pm_read_epsilon(file, "layer_norm_epsilon", 1e-5F, &model->norm_epsilon, err);
}

const pm_family pm_nemotron_family = {.type = "nemotron_h",
                                      .architecture = "NemotronHForCausalLM",
                                      .title = "Nemotron-H",
                                      .backbone_module = "model",
                                      .read_config = read_config,
                                      .write_config = pm_write_hybrid,
                                      .name = pm_backbone_name,
                                      .respell = pm_backbone_respell};
