// A family knows one of Hugging Face's model types: its config.json, and its tensors' names.
#pragma once

#include "common/json.h"
#include "train/hub/formats/tensor_index.h"
#include "train/model/tensors.h"

typedef enum {
    PM_HUB_FORMAT,
    PM_ORIGINAL_FORMAT, // state-spaces', which has no model_type
    PM_MISTRAL_FORMAT,  // Codestral Mamba's params.json
} pm_config_format;

// A config.json that is being read.
typedef struct {
    json_object *json;
    const char *path;
    pm_config_format format;
} pm_config_file;

typedef struct {
    const char *type;            // model_type
    const char *original_layer;  // what the state-spaces format calls it, or NULL
    const char *architecture;    // the class in transformers
    const char *title;           // for messages
    const char *backbone_module; // what that class calls the files' `backbone`, if not that

    // Refuses by name a setting that cannot be honoured. The vocabulary is left as the file has it.
    bool (*read_config)(const pm_config_file *file, pm_model *model, pm_error *err);
    // All but the keys that every family has: the type, the class, the tokens and the dtype.
    void (*write_config)(pm_json_writer *json, const pm_model *model);

    pm_tensor_name (*name)(const pm_model *model, const pm_tensor *tensor);
    // These two may be NULL. The first turns another spelling of a stored name into that one. The
    // second takes from the stored tensors the sizes that published configurations get wrong.
    pm_tensor_name (*respell)(const char *stored);
    void (*measure)(const pm_tensor_index *stored, pm_model *model);
} pm_family;

extern const pm_family pm_mamba_family, pm_mamba2_family, pm_falcon_mamba_family, pm_granite_family,
    pm_nemotron_family;

// Refuses an unknown type, and lists the known ones.
const pm_family *pm_family_of_config(pm_config_file *file, pm_error *err); // sets `format`
const pm_family *pm_family_of(const pm_model *model);
pm_tensor_name pm_hub_name(const pm_model *model, const pm_tensor *tensor);
