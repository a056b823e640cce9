// Turns what the user wrote into the tokens that training would have given the model for it.
#pragma once

#include "ingest/chat/chat.h"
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

typedef struct {
    pm_tokens tokens;               // once made: at least one, all within the model's vocabulary
    pm_tokenizer *tokenizer;        // NULL for a model that knows only ids
    int32_t start_token, end_token; // -1 for none
    bool is_chat;
    pm_chat chat; // its `turn_end` is NULL if there is no chat

    const pm_saved_model *saved;
    const pm_prompt_options *options;
    pm_encoder *encoder;
    pm_tokenizer_record described;
} pm_prompt;

// `saved` and `options` must outlive it. Free it after a failure too.
bool pm_prompt_open(const pm_saved_model *saved, const pm_prompt_options *options,
                    pm_prompt *prompt, pm_error *err);
void pm_prompt_free(pm_prompt *prompt);

// Both replace `tokens`. The first makes them from the options.
bool pm_prompt_read(pm_prompt *prompt, pm_error *err);
// The turns are the user's and the model's, in turn, and end with the user's. With no chat, only
// that one counts.
bool pm_prompt_encode(pm_prompt *prompt, const pm_buffer *turns, size_t count, pm_error *err);
