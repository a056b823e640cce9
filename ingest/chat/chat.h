// How conversations are spelled: a compiled chat template, and the tokens that it may name.
#pragma once

#include "ingest/settings.h"
#include "ingest/template/template.h"
#include "ingest/tokenizer/tokenizer.h"

enum { PM_CHAT_START, PM_CHAT_END, PM_CHAT_PADDING, PM_CHAT_UNKNOWN, PM_CHAT_TOKENS };

typedef struct {
    const char *choice; // auto, chatml, zephyr, or a template's path
    const pm_tokenizer *tokenizer;
    const char *config_json;        // has the template for auto, and names the special tokens
    int32_t start_token, end_token; // -1 for none
    bool bare; // a built-in style adds neither, though zephyr's turns still end with the end token
} pm_chat_options;

// Never changes once open, so any number of threads may share it. The tokenizer must outlive it.
typedef struct {
    pm_template *template;
    pm_template *tool_template; // the one named tool_use, if the tokenizer has several; or NULL
    char *name;                 // for messages
    char *source;               // to be saved with a model; NULL if the configuration has it
    char style[24];             // chatml, zephyr, or "template-" and a digest
    bool built_in;
    const char *before_role, *after_role; // of a built-in style
    const char *tokens[PM_CHAT_TOKENS];   // spellings, by pm_chat_token_names; NULL for none
    int32_t closing_id; // the end token that chatml puts after the last turn; else -1
    char *turn_end;     // what ends an answer; NULL if nothing does
    bool ends_with_end_token;
    bool open_ended; // no marker ends an answer within its own turn
    time_t now;
} pm_chat;

extern const char *const pm_chat_token_names[PM_CHAT_TOKENS];

bool pm_chat_check_choice(const char *choice, pm_error *err); // a usage error

// Close `chat` after a failure too.
bool pm_chat_open(const pm_chat_options *options, pm_chat *chat, pm_error *err);
void pm_chat_close(pm_chat *chat);

// Other programs stop at the end token alone. If an answer ends otherwise, says what to do about
// it; else gives an empty text.
void pm_chat_advise(const pm_chat *chat, const pm_tokenizer *tokenizer, char *advice, size_t room);
