#include "tools/generate/prompt.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/utf8.h"
#include "ingest/chat/conversation.h"

#define ID_SEPARATORS ", \t\r\n[]"

enum { MAX_PROMPT_BYTES = 1 << 30 };

static bool parse_ids(const char *text, pm_tokens *tokens, pm_error *err) {
    for (text += strspn(text, ID_SEPARATORS); *text; text += strspn(text, ID_SEPARATORS)) {
        char *end = NULL;
        long long id = strtoll(text, &end, 10);
        size_t size = strcspn(text, ID_SEPARATORS);
        if (end != text + size || id < 0 || id > INT32_MAX)
            return pm_fail_usage(err, "--prompt-ids: \"%.*s\" is not a token id. Write 12,7,3.",
                                 (int)PM_MIN(size, 40), text);
        if (!pm_tokens_append(tokens, (int32_t)id, err)) return false;
        text = end;
    }
    return tokens->count > 0 || pm_fail_usage(err, "--prompt-ids is empty. Write 12,7,3.");
}

static bool check_tokenizer(const pm_saved_model *saved, const pm_tokenizer *tokenizer,
                            pm_error *err) {
    const pm_tokenizer_record *own = &saved->tokenizer;
    pm_tokenizer_record given = {0};
    if (!own->json) return true;
    if (!pm_tokenizer_describe(tokenizer, &(pm_tokenizer_choices){.bare = true}, &given, err))
        return false;
    bool ok = strcmp(given.identity, own->identity) == 0 ||
              pm_fail(err, "the tokenizer %s differs from the model's own (%s). Drop --tokenizer.",
                      given.name, own->name);
    pm_tokenizer_record_free(&given);
    return ok;
}

static bool open_tokenizer(const pm_saved_model *saved, const pm_prompt_options *options,
                           pm_prompt *prompt, pm_error *err) {
    const pm_tokenizer_record *own = &saved->tokenizer;
    if (options->tokenizer)
        prompt->tokenizer = pm_tokenizer_open(options->tokenizer, err);
    else if (own->json)
        prompt->tokenizer = pm_tokenizer_parse(saved->folder, own->json, own->config_json, err);
    else
        return options->ids ||
               pm_fail(err,
                       "%s: no tokenizer.json. Name one with --tokenizer (the published models use "
                       "EleutherAI/gpt-neox-20b), or give --prompt-ids.",
                       saved->name);
    return prompt->tokenizer &&
           (!options->tokenizer || check_tokenizer(saved, prompt->tokenizer, err));
}

// Our folders record the start and end tokens that training used; for others the tokenizer decides.
static bool find_tokens(const pm_saved_model *saved, const char *style, pm_prompt *prompt,
                        int32_t *start_token, pm_error *err) {
    *start_token = saved->tokenizer.start_token;
    bool needs_end = style && strcmp(style, PM_CHAT_ZEPHYR) == 0;
    if (saved->ours && (prompt->end_token >= 0 || !needs_end)) return true;
    pm_tokenizer_choices choices = {0};
    if (prompt->end_token >= 0)
        choices.eos_token = pm_tokenizer_spelling(prompt->tokenizer, prompt->end_token);
    pm_tokenizer_record record = {0};
    if (!pm_tokenizer_describe(prompt->tokenizer, &choices, &record, err)) return false;
    if (!saved->ours) *start_token = record.start_token;
    prompt->end_token = record.end_token;
    pm_tokenizer_record_free(&record);
    return true;
}

static bool encode_chat(const pm_chat_options *options, const char *system, const pm_buffer *text,
                        pm_encoder *encoder, pm_prompt *prompt, pm_error *err) {
    if (!pm_is_utf8(text->data, text->size) || (system && !pm_is_utf8(system, strlen(system))))
        return pm_fail(err, "the prompt: the text is not valid UTF-8");
    pm_chat chat;
    pm_conversation *turns =
        pm_chat_open(options, &chat, err) ? pm_conversation_new(&chat, err) : NULL;
    bool ok = turns &&
              (!system || pm_conversation_add_text(turns, "system", pm_view_of(system), err)) &&
              pm_conversation_add_text(turns, "user", (pm_view){text->data, text->size}, err) &&
              pm_conversation_encode_prompt(turns, encoder, &prompt->tokens, err);
    prompt->turn_end = chat.turn_end;
    chat.turn_end = NULL;
    pm_conversation_free(turns);
    pm_chat_close(&chat);
    if (!ok) err->status = PM_EXIT_FAILED;
    return ok && (prompt->tokens.count > 0 || pm_fail(err, "the chat template gives no prompt"));
}

// With nothing else to read, a model starts from the end token, as it does in transformers.
static bool encode_plain(int32_t start_token, const pm_buffer *text, pm_encoder *encoder,
                         pm_prompt *prompt, pm_error *err) {
    if (start_token >= 0 && !pm_tokens_append(&prompt->tokens, start_token, err)) return false;
    if (!pm_encode(encoder, text->data, text->size, &prompt->tokens, err))
        return pm_fail_at(err, "the prompt");
    if (prompt->tokens.count > 0) return true;
    if (prompt->end_token >= 0) return pm_tokens_append(&prompt->tokens, prompt->end_token, err);
    return pm_fail_usage(err, "this model has no token to start from. Give it a --prompt.");
}

static bool read_text(const pm_prompt_options *options, pm_buffer *text, pm_error *err) {
    const char *given = options->text ? options->text : "";
    if (!pm_buffer_append(text, given, strlen(given), err)) return false;
    if (!options->file) return true;
    const char *path = strcmp(options->file, "-") == 0 ? "/dev/stdin" : options->file;
    if (!pm_read_file(path, MAX_PROMPT_BYTES, text, err)) return false;
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    size_t mark = strlen(byte_order_mark);
    if (strncmp(text->data, byte_order_mark, mark) == 0) {
        text->size -= mark;
        memmove(text->data, text->data + mark, text->size + 1);
    }
    return true;
}

// What pm_chat_open is to take, or NULL for no chat. A model's own style is never a path.
static const char *choose_chat(const pm_saved_model *saved, const char *asked) {
    const char *own = saved->tokenizer.chat_style;
    if (!asked) return own && !pm_chat_is_built_in(own) ? PM_CHAT_AUTO : own;
    if (strcmp(asked, "none") == 0) return NULL;
    return strcmp(asked, "template") == 0 ? PM_CHAT_AUTO : asked;
}

static bool encode_text(const pm_saved_model *saved, const pm_prompt_options *options,
                        pm_prompt *prompt, pm_error *err) {
    pm_chat_options chat = {choose_chat(saved, options->chat), .tokenizer = prompt->tokenizer};
    if (chat.choice && !pm_chat_check_choice(chat.choice, err)) return false;
    if (options->system && !chat.choice)
        return pm_fail_usage(err, "--system is for chats. Add --chat chatml or --chat template.");
    pm_buffer text = {0};
    pm_tokenizer_record described = {0};
    pm_encoder *encoder = pm_encoder_new(prompt->tokenizer, err);
    bool ok = encoder && find_tokens(saved, chat.choice, prompt, &chat.start_token, err) &&
              read_text(options, &text, err) &&
              (!chat.choice ||
               pm_tokenizer_describe(prompt->tokenizer, &(pm_tokenizer_choices){.bare = true},
                                     &described, err));
    chat.end_token = prompt->end_token;
    chat.config_json = described.config_json;
    ok = ok && (chat.choice ? encode_chat(&chat, options->system, &text, encoder, prompt, err)
                            : encode_plain(chat.start_token, &text, encoder, prompt, err));
    pm_tokenizer_record_free(&described);
    pm_encoder_free(encoder);
    pm_buffer_free(&text);
    return ok;
}

bool pm_prompt_make(const pm_saved_model *saved, const pm_prompt_options *options,
                    pm_prompt *prompt, pm_error *err) {
    prompt->end_token = saved->tokenizer.end_token;
    if (!open_tokenizer(saved, options, prompt, err)) return false;
    if (options->ids ? !parse_ids(options->ids, &prompt->tokens, err)
                     : !encode_text(saved, options, prompt, err))
        return false;
    for (size_t i = 0; i < prompt->tokens.count; i++)
        if (prompt->tokens.ids[i] >= saved->model.vocabulary)
            return pm_fail(err, "the prompt has token %d, but the ids of %s end at %" PRId64,
                           prompt->tokens.ids[i], saved->name, saved->model.vocabulary - 1);
    return true;
}

void pm_prompt_free(pm_prompt *prompt) {
    pm_tokens_free(&prompt->tokens);
    free(prompt->turn_end);
    pm_tokenizer_close(prompt->tokenizer);
    *prompt = (pm_prompt){0};
}
