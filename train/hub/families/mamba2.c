// Mamba-2, in Hugging Face's format, the original one and Mistral's.
#include <inttypes.h>

#include "train/hub/families/backbone.h"
#include "train/hub/families/keys.h"

static const struct {
    const char *states, *head_size, *groups, *dt_limits;
    int64_t usual_groups;
} keys[] = {
    [PM_HUB_FORMAT] = {"state_size", "head_dim", "n_groups", "time_step_limit", 8},
    [PM_ORIGINAL_FORMAT] = {"d_state", "headdim", "ngroups", "dt_limit", 1},
    [PM_MISTRAL_FORMAT] = {"d_state", "headdim", "n_groups", "dt_limit", 1},
};

// Only the original format's class heeds these. Codestral Mamba's config.json has a
// `norm_before_gate` that is true, and wrong.
static const pm_fixed_setting original_settings[] = {{"d_ssm", "null"},
                                                     {"D_has_hdim", "false"},
                                                     {"rmsnorm", "true"},
                                                     {"norm_before_gate", "false"},
                                                     {NULL, NULL}};

static bool count_heads(const pm_config_file *file, pm_model *model, pm_error *err) {
    json_object *json = pm_mixer_keys(file);
    pm_mamba2_sizes *sizes = &model->mamba2;
    int64_t expand = 0;
    if (!pm_read_size(file, json, "expand", 2, &expand, err)) return false;
    const int64_t channels = expand * model->width;
    sizes->heads = pm_json_int(json, "num_heads", channels / sizes->head_size);
    if (channels % sizes->head_size == 0 && sizes->heads == channels / sizes->head_size)
        return true;
    return pm_fail(err,
                   "%s: \"expand\" times the width is %" PRId64 ", which is not %" PRId64
                   " heads of %" PRId64 " (\"%s\")",
                   file->path, channels, sizes->heads, sizes->head_size,
                   keys[file->format].head_size);
}

static bool read_config(const pm_config_file *file, pm_model *model, pm_error *err) {
    const pm_config_format format = file->format;
    json_object *json = pm_mixer_keys(file);
    pm_mamba2_sizes *sizes = &model->mamba2;
    *model = pm_mamba2_model_of(64, 4096, 32768);
    model->untied_head = true;
    return pm_read_backbone(file, model, err) &&
           (format != PM_ORIGINAL_FORMAT ||
            pm_check_settings(file, json, original_settings, err)) &&
           pm_read_size(file, json, keys[format].states, sizes->states, &sizes->states, err) &&
           pm_read_size(file, json, keys[format].head_size, sizes->head_size, &sizes->head_size,
                        err) &&
           pm_read_size(file, json, keys[format].groups, keys[format].usual_groups, &sizes->groups,
                        err) &&
           pm_read_limits(file, json, keys[format].dt_limits, &sizes->least_dt, &sizes->most_dt,
                          err) &&
           count_heads(file, model, err);
}

static void write_config(pm_json_writer *json, const pm_model *model) {
    const pm_mamba2_sizes *sizes = &model->mamba2;
    pm_write_backbone(json, model);
    pm_json_put_int(json, "expand", sizes->heads * sizes->head_size / model->width);
    pm_json_put_int(json, "num_heads", sizes->heads);
    pm_json_put_int(json, "head_dim", sizes->head_size);
    pm_json_put_int(json, "state_size", sizes->states);
    pm_json_put_int(json, "n_groups", sizes->groups);
    pm_put_limits(json, "time_step_limit", sizes->least_dt, sizes->most_dt);
    pm_json_put_int(json, "chunk_size", 256); // for others' kernels; it changes only rounding
}

const pm_family pm_mamba2_family = {.type = "mamba2",
                                    .original_layer = "Mamba2",
                                    .architecture = "Mamba2ForCausalLM",
                                    .title = "Mamba-2",
                                    .read_config = read_config,
                                    .write_config = write_config,
                                    .name = pm_backbone_name,
                                    .respell = pm_backbone_respell};
