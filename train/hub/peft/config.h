// adapter_config.json.
#pragma once

#include "common/json.h"
#include "train/model/model.h"

// Which modules have adapters is read off the tensors instead.
typedef struct {
    int64_t rank;
    float scale;                 // of B A
    const char *base, *revision; // NULL, or inside the JSON
} pm_adapter_config;

// Refuses by name anything but plain LoRA, rsLoRA and trainable tokens.
bool pm_adapter_config_parse(json_object *json, const char *path, pm_adapter_config *config,
                             pm_error *err);

// The array of the ids whose rows the adapter replaces in a table, such as "lm_head"; or NULL.
json_object *pm_adapter_token_ids(json_object *json, const char *table);

// The caller frees the text.
char *pm_adapter_config_text(const pm_model *model, const char *base, pm_error *err);
