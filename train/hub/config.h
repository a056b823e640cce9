// config.json and generation_config.json.
#pragma once

#include "common/json.h"
#include "schema/tokenizer_record.h"
#include "train/hub/formats/numbers.h"
#include "train/model/model.h"

#define PM_CONFIG_FILE "config.json"

// What a configuration says. Published ones get some sizes wrong, so the rest come from tensors.
typedef struct {
    pm_model model;                          // not yet checked, and its vocabulary not rounded up
    int64_t vocabulary_unit;                 // to which its format rounds the vocabulary up
    bool original, ours;                     // see pm_saved_model
    int32_t start_token, end_token;          // -1 for none
    const char *tokenizer_name, *chat_style; // NULL, or inside the JSON
} pm_config;

bool pm_has_file(const char *folder, const char *name);
// PM_CONFIG_FILE, or Mistral's params.json, if the folder holds one; otherwise NULL.
const char *pm_config_name(const char *folder);

// Takes the keys of any pm_config_format. What no family knows is refused by name.
bool pm_config_parse(json_object *json, const char *path, pm_config *config, pm_error *err);

// The caller frees the text. A model's `source_config` is kept, but for what saving changes.
char *pm_config_text(const pm_model *model, const pm_tokenizer_record *tokenizer,
                     pm_number_type type, pm_error *err);
char *pm_generation_config_text(const pm_tokenizer_record *tokenizer, pm_error *err);
