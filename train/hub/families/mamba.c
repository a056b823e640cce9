// Mamba-1, in Hugging Face's format and the original one, and FalconMamba, which adds three norms.
#include <math.h>
#include <string.h>

#include "common/memory.h"
#include "kernels/kernels.h"
#include "train/hub/families/backbone.h"
#include "train/hub/families/keys.h"

// Where both are given, `intermediate_size` rules: FalconMamba's `expand` is wrong.
static bool read_mixer(const pm_config_file *file, pm_model *model, pm_error *err) {
    const bool hub = file->format == PM_HUB_FORMAT;
    const pm_fixed_setting settings[] = {{hub ? "state_size" : "d_state", "16"}, {NULL, NULL}};
    const char *rank_key = hub ? "time_step_rank" : "dt_rank";
    json_object *json = pm_mixer_keys(file);
    pm_mamba1_sizes *sizes = &model->mamba1;
    const double expand =
        json && json_object_object_get(json, "expand") ? pm_json_real(json, "expand", 0) : 2;
    if (!(expand > 0)) return pm_fail(err, "%s: \"expand\" must be a number above 0", file->path);
    sizes->channels = (int64_t)fmin(ceil(expand * (double)model->width), INT32_MAX);
    sizes->dt_rank = pm_ceil_div(model->width, 16);
    return pm_check_settings(file, json, settings, err) &&
           pm_read_size(file, json, "intermediate_size", sizes->channels, &sizes->channels, err) &&
           (strcmp(pm_json_text(json, rank_key, ""), "auto") == 0 ||
            pm_read_size(file, json, rank_key, sizes->dt_rank, &sizes->dt_rank, err));
}

static bool read_config(const pm_config_file *file, pm_model *model, pm_error *err) {
    *model = pm_mamba1_model_of(32, 768, 50280);
    return pm_read_backbone(file, model, err) && read_mixer(file, model, err);
}

static void measure(const pm_tensor_index *stored, pm_model *model) {
    const pm_stored_tensor *dt_proj =
        pm_tensor_index_find(stored, "backbone.layers.0.mixer.dt_proj.weight");
    if (!dt_proj) return;
    model->mamba1.channels = dt_proj->shape[0];
    model->mamba1.dt_rank = dt_proj->shape[1];
}

static void write_config(pm_json_writer *json, const pm_model *model) {
    pm_write_backbone(json, model);
    pm_json_put_int(json, "state_size", PM_STATES);
    pm_json_put_int(json, "expand", pm_ceil_div(model->mamba1.channels, model->width));
    pm_json_put_int(json, "intermediate_size", model->mamba1.channels);
    pm_json_put_int(json, "time_step_rank", model->mamba1.dt_rank);
    pm_json_put_real(json, "time_step_scale", 1.0);
    pm_json_put_text(json, "time_step_init_scheme", "random");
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

static bool read_falcon_config(const pm_config_file *file, pm_model *model, pm_error *err) {
    if (!read_config(file, model, err)) return false;
    model->type = pm_falcon_mamba_family.type;
    return pm_read_epsilon(file, "mixer_rms_eps", 1e-6F, &model->mamba1.dt_bc_epsilon, err);
}

static void write_falcon_config(pm_json_writer *json, const pm_model *model) {
    write_config(json, model);
    pm_put_float(json, "mixer_rms_eps", model->mamba1.dt_bc_epsilon);
}

const pm_family pm_falcon_mamba_family = {.type = "falcon_mamba",
                                          .architecture = "FalconMambaForCausalLM",
                                          .title = "FalconMamba",
                                          .read_config = read_falcon_config,
                                          .write_config = write_falcon_config,
                                          .name = pm_backbone_name,
                                          .respell = pm_backbone_respell,
                                          .measure = measure};
