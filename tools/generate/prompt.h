// Turns what the user wrote into the tokens that training would have given the model for it.
#pragma once

#include "ingest/tokenizer/tokenizer.h"
#include "train/hub/folder.h"

// Any of them may be NULL, and at most one of the first three is given.
typedef struct {
    const char *text;
    const char *file;      // "-" is standard input
    const char *ids;       // separated by commas or spaces, and taken as they are
    const char *system;    // a chat's system message
    const char *chat;      // as --chat takes it; NULL is auto
    const char *tokenizer; // NULL is the model's own
} pm_prompt_options;

// Start from {0}, and free it after a failure too.
typedef struct {
    pm_tokens tokens;        // at least one, all within the model's vocabulary
    pm_tokenizer *tokenizer; // NULL for a model that knows only ids
    int32_t end_token;       // -1 for none
    char *turn_end;          // the text that ends a chat's answer, or NULL
} pm_prompt;

bool pm_prompt_make(const pm_saved_model *saved, const pm_prompt_options *options,
                    pm_prompt *prompt, pm_error *err);
void pm_prompt_free(pm_prompt *prompt);
