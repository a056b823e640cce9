// Granite 4.0-H without experts. A layer is Mamba-2 or attention, and then a SwiGLU MLP.
#include <inttypes.h>
#include <string.h>

#include "train/hub/families/hybrid.h"
#include "train/hub/families/keys.h"

static const pm_fixed_setting settings[] = {
    {"position_embedding_type", "\"nope\""}, {"hidden_act", "\"silu\""}, {NULL, NULL}};

static bool read_layers(const pm_config_file *file, pm_model *model, pm_error *err) {
    const char *key =
        json_object_object_get(file->json, "layer_types") ? "layer_types" : "layers_block_type";
    json_object *list = json_object_object_get(file->json, key);
    if (!pm_read_size(file, file->json, "num_hidden_layers", 32, &model->layers, err)) return false;
    if (list && (!json_object_is_type(list, json_type_array) ||
                 json_object_array_length(list) != (size_t)model->layers))
        return pm_fail(err, "%s: \"%s\" must list the %" PRId64 " layers of \"num_hidden_layers\"",
                       file->path, key, model->layers);
    model->layer_blocks = 2;
    for (size_t i = 0; i < (list ? (size_t)model->layers : 1); i++) {
        const char *name =
            list ? json_object_get_string(json_object_array_get_idx(list, i)) : "mamba";
        if (!pm_add_named_block(file, key, name, model, err)) return false;
        pm_model_add_block(model, &pm_mlp_block);
    }
    return true;
}

static bool read_mamba(const pm_config_file *file, pm_model *model, pm_error *err) {
    json_object *json = file->json;
    pm_mamba2_sizes *sizes = &model->mamba2;
    int64_t expand = 0;
    if (!pm_read_size(file, json, "mamba_expand", 2, &expand, err) ||
        !pm_read_size(file, json, "mamba_n_heads", 128, &sizes->heads, err) ||
        !pm_read_size(file, json, "mamba_n_groups", 1, &sizes->groups, err) ||
        !pm_read_size(file, json, "mamba_d_state", 256, &sizes->states, err))
        return false;
    const int64_t channels = expand * model->width;
    sizes->head_size = pm_json_int(json, "mamba_d_head", channels / sizes->heads); // or "auto"
    return (channels % sizes->heads == 0 && sizes->head_size == channels / sizes->heads) ||
           pm_fail(err,
                   "%s: \"mamba_expand\" times the width is %" PRId64 ", which is not %" PRId64
                   " heads of %" PRId64 " (\"mamba_d_head\")",
                   file->path, channels, sizes->heads, sizes->head_size);
}

static bool read_factor(const pm_config_file *file, const char *key, float *factor, pm_error *err) {
    *factor = json_object_object_get(file->json, key) ? (float)pm_json_real(file->json, key, 0) : 1;
    return (*factor >= 1e-6F && *factor <= 1e6F) ||
           pm_fail(err, "%s: \"%s\" must be a number from 1e-6 to 1e6", file->path, key);
}

static bool read_config(const pm_config_file *file, pm_model *model, pm_error *err) {
    json_object *json = file->json;
    pm_attention_sizes *sizes = &model->attention;
    const int64_t experts = pm_json_int(json, "num_local_experts", -1);
    if (experts > 0) return pm_refuse_experts(file, "num_local_experts", err);
    if (experts < 0) // transformers takes 8 if it is absent
        return pm_fail(err, "%s: \"num_local_experts\" must be given, as the whole number 0",
                       file->path);
    if (!pm_check_settings(file, json, settings, err) ||
        !pm_read_hybrid(file, pm_granite_family.type, model, err))
        return false;
    model->mlp.gated = true;
    return read_layers(file, model, err) && read_mamba(file, model, err) &&
           pm_read_size(file, json, "num_key_value_heads", sizes->heads, &sizes->key_heads, err) &&
           pm_read_size(file, json, "head_dim", model->width / sizes->heads, &sizes->head_size,
                        err) &&
           pm_read_size(file, json, "shared_intermediate_size", 1024, &model->mlp.channels, err) &&
           pm_read_epsilon(file, "rms_norm_eps", 1e-6F, &model->norm_epsilon, err) &&
           read_factor(file, "attention_multiplier", &sizes->scale, err) &&
           read_factor(file, "embedding_multiplier", &model->factors.embedding, err) &&
           read_factor(file, "residual_multiplier", &model->factors.branch, err) &&
           read_factor(file, "logits_scaling", &model->factors.logit_divisor, err);
}

static pm_tensor_name name_in_block(const pm_model *model, const pm_tensor *tensor) {
    const pm_block_kind *kind = model->kinds[pm_model_kind_at(model, tensor->block)];
    const int layer = (int)(tensor->block / 2);
    if (kind == &pm_mlp_block)
        return pm_name_tensor("model.layers.%d.shared_mlp.%s_linear.weight", layer,
                              strcmp(tensor->spec.name, "up_proj.weight") == 0 ? "input"
                                                                               : "output");
    return pm_name_tensor("model.layers.%d.%s.%s", layer,
                          kind == &pm_attention_block ? "self_attn" : "mamba", tensor->spec.name);
}

static pm_tensor_name name(const pm_model *model, const pm_tensor *tensor) {
    switch (tensor->role) {
    case PM_EMBEDDING:
        return pm_name_tensor("model.embed_tokens.weight");
    case PM_BLOCK_NORM:
        return pm_name_tensor("model.layers.%d.%s_layernorm.weight", (int)(tensor->block / 2),
                              tensor->block % 2 ? "post_attention" : "input");
    case PM_IN_BLOCK:
        return name_in_block(model, tensor);
    case PM_LAST_NORM:
        return pm_name_tensor("model.norm.weight");
    default:
        return pm_name_tensor("lm_head.weight");
    }
}

const pm_family pm_granite_family = {.type = "granitemoehybrid",
                                     .architecture = "GraniteMoeHybridForCausalLM",
                                     .title = "Granite 4.0-H",
                                     .read_config = read_config,
                                     .write_config = pm_write_hybrid,
                                     .name = name};
