#include "train/hub/families/backbone.h"

#include <string.h>

#include "kernels/kernels.h"
#include "train/hub/families/keys.h"

static const struct {
    const char *layers, *width, *tied;
} keys[] = {
    [PM_HUB_FORMAT] = {"num_hidden_layers", "hidden_size", "tie_word_embeddings"},
    [PM_ORIGINAL_FORMAT] = {"n_layer", "d_model", "tie_embeddings"},
    [PM_MISTRAL_FORMAT] = {"n_layers", "dim", "tie_embeddings"},
};

static const pm_fixed_setting hub_settings[] = {
    {"conv_kernel", "4"},       {"use_bias", "false"}, {"use_conv_bias", "true"},
    {"hidden_act", "\"silu\""}, {NULL, NULL},
};
static const pm_fixed_setting original_settings[] = {
    {"rms_norm", "true"}, {"d_intermediate", "0"}, {"attn_layer_idx", "[]"}, {NULL, NULL}};
static const pm_fixed_setting original_mixer_settings[] = {
    {"d_conv", "4"}, {"bias", "false"}, {"conv_bias", "true"}, {NULL, NULL}};

json_object *pm_mixer_keys(const pm_config_file *file) {
    if (file->format != PM_ORIGINAL_FORMAT) return file->json;
    return pm_json_member(file->json, "ssm_cfg", json_type_object);
}

static bool check_settings(const pm_config_file *file, pm_error *err) {
    if (file->format == PM_HUB_FORMAT)
        return pm_check_settings(file, file->json, hub_settings, err);
    return pm_check_settings(file, pm_mixer_keys(file), original_mixer_settings, err) &&
           pm_check_settings(file, file->json, original_settings, err);
}

bool pm_read_backbone(const pm_config_file *file, pm_model *model, pm_error *err) {
    json_object *json = file->json;
    if (file->format != PM_HUB_FORMAT) { // the defaults of mamba_ssm's class
        model->layers = 64;
        model->vocabulary = 50277;
        model->untied_head = false;
    }
    model->untied_head = !pm_json_bool(json, keys[file->format].tied, !model->untied_head);
    return check_settings(file, err) &&
           pm_read_size(file, json, keys[file->format].layers, model->layers, &model->layers,
                        err) &&
           pm_read_size(file, json, keys[file->format].width, model->width, &model->width, err) &&
           pm_read_size(file, json, "vocab_size", model->vocabulary, &model->vocabulary, err) &&
           pm_read_epsilon(file, "layer_norm_epsilon", 1e-5F, &model->norm_epsilon, err);
}

void pm_write_backbone(pm_json_writer *json, const pm_model *model) {
    pm_json_put_int(json, "vocab_size", model->vocabulary);
    pm_json_put_int(json, "hidden_size", model->width);
    pm_json_put_int(json, "num_hidden_layers", model->layers);
    pm_json_put_int(json, "conv_kernel", PM_CONV_TAPS);
    pm_put_float(json, "layer_norm_epsilon", model->norm_epsilon);
    pm_json_put_bool(json, "use_bias", false);
    pm_json_put_bool(json, "use_conv_bias", true);
    pm_json_put_text(json, "hidden_act", "silu");
    pm_json_put_bool(json, "residual_in_fp32", true);
    pm_json_put_bool(json, "tie_word_embeddings", !model->untied_head);
    pm_json_put_real(json, "time_step_min", 0.001);
    pm_json_put_real(json, "time_step_max", 0.1);
    pm_json_put_real(json, "time_step_floor", 1e-4);
    pm_json_put_real(json, "initializer_range", 0.02);
    // With true, transformers 5 also divides the out_proj weights that it has just loaded.
    pm_json_put_bool(json, "rescale_prenorm_residual", false);
}

pm_tensor_name pm_backbone_name(const pm_model *model, const pm_tensor *tensor) {
    (void)model;
    switch (tensor->role) {
    case PM_EMBEDDING:
        return pm_name_tensor("backbone.embeddings.weight");
    case PM_BLOCK_NORM:
        return pm_name_tensor("backbone.layers.%d.norm.weight", (int)tensor->block);
    case PM_IN_BLOCK:
        return pm_name_tensor("backbone.layers.%d.mixer.%s", (int)tensor->block, tensor->spec.name);
    case PM_LAST_NORM:
        return pm_name_tensor("backbone.norm_f.weight");
    default:
        return pm_name_tensor("lm_head.weight");
    }
}

// The state-spaces format has no s in `embeddings`, Mistral's puts `model.` before that format's
// names, and a model without a head saves no prefix.
pm_tensor_name pm_backbone_respell(const char *stored) {
    stored = pm_after_prefix(stored, "model.");
    const char *inner = pm_after_prefix(stored, "backbone.");
    if (strcmp(inner, "embedding.weight") == 0) inner = "embeddings.weight";
    const bool in_backbone = inner != stored || pm_after_prefix(stored, "layers.") != stored ||
                             pm_after_prefix(stored, "embeddings.") != stored ||
                             pm_after_prefix(stored, "norm_f.") != stored;
    return pm_name_tensor("%s%s", in_backbone ? "backbone." : "", inner);
}
