#include "train/hub/families/family.h"

#include <stdio.h>
#include <string.h>

#include "common/memory.h"

static const pm_family *const families[] = {&pm_mamba_family, &pm_mamba2_family,
                                            &pm_falcon_mamba_family, &pm_granite_family,
                                            &pm_nemotron_family};

static const pm_family *find(const char *name, bool original) {
    for (size_t i = 0; i < PM_COUNT(families); i++) {
        const char *own = original ? families[i]->original_layer : families[i]->type;
        if (own && strcmp(own, name) == 0) return families[i];
    }
    return NULL;
}

const pm_family *pm_family_of(const pm_model *model) {
    return find(model->type, false);
}

pm_tensor_name pm_hub_name(const pm_model *model, const pm_tensor *tensor) {
    return pm_family_of(model)->name(model, tensor);
}

static void refuse(const char *path, const char *name, pm_error *err) {
    char known[256] = "";
    for (size_t i = 0, size = 0; i < PM_COUNT(families); i++)
        size += (size_t)snprintf(known + size, sizeof known - size, "%s%s", i ? ", " : "",
                                 families[i]->type);
    pm_fail(err, "%s: the model is a \"%.100s\"; the types that can be loaded are: %s", path, name,
            known);
}

// Mistral's format calls Mamba-2 "mamba".
static pm_config_format format_of(json_object *json) {
    if (pm_json_member(json, "hidden_size", json_type_int)) return PM_HUB_FORMAT;
    if (pm_json_member(json, "d_model", json_type_int)) return PM_ORIGINAL_FORMAT;
    const bool mistral = pm_json_member(json, "dim", json_type_int) &&
                         strcmp(pm_json_text(json, "model_type", ""), "mamba") == 0;
    return mistral ? PM_MISTRAL_FORMAT : PM_HUB_FORMAT;
}

const pm_family *pm_family_of_config(pm_config_file *file, pm_error *err) {
    const char *name = pm_json_text(file->json, "model_type", NULL);
    file->format = format_of(file->json);
    if (file->format == PM_MISTRAL_FORMAT) return &pm_mamba2_family;
    const bool original = file->format == PM_ORIGINAL_FORMAT;
    if (!name && !original) {
        pm_fail(err, "%s: not a Mamba configuration: it has neither \"model_type\" nor \"d_model\"",
                file->path);
        return NULL;
    }
    const pm_family *family = name ? find(name, false) : NULL;
    if (original && (family || !name)) {
        json_object *mixer = pm_json_member(file->json, "ssm_cfg", json_type_object);
        name = pm_json_text(mixer, "layer", "Mamba1");
        family = find(name, true);
    }
    if (!family) refuse(file->path, name, err);
    return family;
}
