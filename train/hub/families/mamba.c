// Mamba-1, in Hugging Face's format and the original one.
#include "common/memory.h"
#include "kernels/kernels.h"
#include "train/hub/families/backbone.h"
#include "train/hub/families/keys.h"

static const pm_fixed_setting hub_settings[] = {
    {"state_size", "16"},      {"conv_kernel", "4"},       {"use_bias", "false"},
    {"use_conv_bias", "true"}, {"hidden_act", "\"silu\""}, {NULL, NULL},
};
static const pm_fixed_setting original_settings[] = {
    {"rms_norm", "true"}, {"d_intermediate", "0"}, {"attn_layer_idx", "[]"}, {NULL, NULL}};
static const pm_fixed_setting original_mixer_settings[] = {
    {"d_state", "16"}, {"d_conv", "4"}, {"bias", "false"}, {"conv_bias", "true"}, {NULL, NULL}};

static bool check_settings(const pm_config_file *file, pm_error *err) {
    if (!file->original) return pm_check_settings(file, file->json, hub_settings, err);
    json_object *mixer = pm_json_member(file->json, "ssm_cfg", json_type_object);
    return pm_check_settings(file, mixer, original_mixer_settings, err) &&
           pm_check_settings(file, file->json, original_settings, err);
}

// The fallbacks are those of each format's own configuration class.
static bool read_config(const pm_config_file *file, pm_model *model, pm_error *err) {
    json_object *json = file->json;
    const bool original = file->original;
    int64_t layers = 0, width = 0, vocab_size = 0;
    if (!check_settings(file, err) ||
        !pm_read_size(file, json, original ? "n_layer" : "num_hidden_layers", original ? 64 : 32,
                      &layers, err) ||
        !pm_read_size(file, json, original ? "d_model" : "hidden_size", 768, &width, err) ||
        !pm_read_size(file, json, "vocab_size", original ? 50277 : 50280, &vocab_size, err))
        return false;
    *model = pm_model_of(layers, width, vocab_size);
    model->vocabulary = vocab_size;
    model->untied_head =
        !pm_json_bool(json, original ? "tie_embeddings" : "tie_word_embeddings", true);
    return pm_read_epsilon(file, "layer_norm_epsilon", 1e-5F, &model->norm_epsilon, err);
}

static void measure(const pm_tensor_index *stored, pm_model *model) {
    const pm_stored_tensor *dt_proj =
        pm_tensor_index_find(stored, "backbone.layers.0.mixer.dt_proj.weight");
    if (!dt_proj) return;
    model->mamba1.channels = dt_proj->shape[0];
    model->mamba1.dt_rank = dt_proj->shape[1];
}

static void write_config(pm_json_writer *json, const pm_model *model) {
    pm_json_put_int(json, "vocab_size", model->vocabulary);
    pm_json_put_int(json, "hidden_size", model->width);
    pm_json_put_int(json, "num_hidden_layers", model->layers);
    pm_json_put_int(json, "state_size", PM_STATES);
    pm_json_put_int(json, "expand", pm_ceil_div(model->mamba1.channels, model->width));
    pm_json_put_int(json, "intermediate_size", model->mamba1.channels);
    pm_json_put_int(json, "conv_kernel", PM_CONV_TAPS);
    pm_json_put_int(json, "time_step_rank", model->mamba1.dt_rank);
    pm_put_float(json, "layer_norm_epsilon", model->norm_epsilon);
    pm_json_put_bool(json, "use_bias", false);
    pm_json_put_bool(json, "use_conv_bias", true);
    pm_json_put_text(json, "hidden_act", "silu");
    pm_json_put_bool(json, "residual_in_fp32", true);
    pm_json_put_bool(json, "tie_word_embeddings", !model->untied_head);
    pm_json_put_real(json, "time_step_min", 0.001);
    pm_json_put_real(json, "time_step_max", 0.1);
    pm_json_put_real(json, "time_step_floor", 1e-4);
    pm_json_put_real(json, "time_step_scale", 1.0);
    pm_json_put_text(json, "time_step_init_scheme", "random");
    pm_json_put_real(json, "initializer_range", 0.02);
    // With true, transformers 5 also divides the out_proj weights that it has just loaded.
    pm_json_put_bool(json, "rescale_prenorm_residual", false);
}

const pm_family pm_mamba_family = {.type = "mamba",
                                   .original_layer = "Mamba1",
                                   .architecture = "MambaForCausalLM",
                                   .title = "Mamba-1",
                                   .read_config = read_config,
                                   .write_config = write_config,
                                   .name = pm_backbone_name,
                                   .respell = pm_backbone_respell,
                                   .measure = measure};
