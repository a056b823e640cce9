// The tokenizer as it travels from the corpus store through the pack store to the saved model.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

enum { PM_MAX_TOKENIZER_IDS = (1 << 21) - 1 };

// Owns its strings.
typedef struct {
    char *name;        // for people: "bytes", or what the user asked for
    char *json;        // a Hugging Face tokenizer.json, for `bytes` too; NULL for bare ids
    char *config_json; // the tokenizer_config.json to save with a model; NULL for bare ids
    char *chat_style;  // "chatml", "zephyr", "template-" and a digest, or NULL
    char identity[33]; // see pm_tokenizer_identity; zeros for bare ids
    int32_t vocab_size;
    int32_t start_token, end_token; // -1 for none
} pm_tokenizer_record;

// 32 hex digits that are equal for two tokenizer.json files when every id means the same token in
// both, however the files are laid out and whichever library version saved them.
bool pm_tokenizer_identity(const char *json, char identity[33], pm_error *err);
// The same, from the spelling of each id below `count`; NULL where an id has no token.
void pm_vocabulary_identity(const char *const *spellings, size_t count, char identity[33]);

// How many ids `base` has, if `json` gives them the same tokens and only adds others; else 0. With
// no `base`, `*count` comes in as its size, and stays if all of `json`'s later ids are added
// tokens.
bool pm_tokenizer_common_ids(const char *base, const char *json, int32_t *count, pm_error *err);

bool pm_tokenizer_record_copy(pm_tokenizer_record *to, const pm_tokenizer_record *from,
                              pm_error *err);
void pm_tokenizer_record_free(pm_tokenizer_record *record);
