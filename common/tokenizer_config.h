// A tokenizer's configuration as AutoTokenizer gathers it from the files of a folder.
#pragma once

#include "common/json.h"

// Returns JSON in the form of tokenizer_config.json; free() it. It holds the start, end, padding
// and unknown tokens, from that file or special_tokens_map.json; the `chat_template`, from it or
// from chat_template.jinja and additional_chat_templates/; and the `tokenizer_class`, for which
// config.json's model type may stand. Each file may be missing.
char *pm_read_tokenizer_config(const char *folder, pm_error *err);

// NULL stands for an empty one. Release with json_object_put.
json_object *pm_parse_tokenizer_config(const char *text, pm_error *err);

// A configuration gives a token as its spelling, or as an object with that as its content.
const char *pm_configured_token(json_object *config, const char *key); // NULL if it has none

// Opens the configuration that is saved with a model. It names the generic class, since a model's
// own would rebuild parts of the tokenizer in its own way.
void pm_open_tokenizer_config(pm_json_writer *writer);
// Writes `chat_template`, which is a text or a list of named ones, if `config` has it.
void pm_copy_chat_template(pm_json_writer *writer, json_object *config);

// A configuration to save, with each token and the chat template from `first`, or else from
// `second`. Either may be NULL. free() it.
char *pm_merge_tokenizer_configs(const char *first, const char *second, pm_error *err);
