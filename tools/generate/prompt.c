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
                        pm_error *err) {
    bool needs_end = style && strcmp(style, PM_CHAT_ZEPHYR) == 0;
    if (saved->ours && (prompt->end_token >= 0 || !needs_end)) return true;
    pm_tokenizer_choices choices = {0};
    if (prompt->end_token >= 0)
        choices.eos_token = pm_tokenizer_spelling(prompt->tokenizer, prompt->end_token);
    pm_tokenizer_record record = {0};
    if (!pm_tokenizer_describe(prompt->tokenizer, &choices, &record, err)) return false;
    if (!saved->ours) prompt->start_token = record.start_token;
    prompt->end_token = record.end_token;
    pm_tokenizer_record_free(&record);
    return true;
}

static bool add_turn(pm_conversation *conversation, const char *role, pm_view text, pm_error *err) {
    if (!pm_is_utf8(text.data, text.size))
        return pm_fail(err, "the prompt: the text is not valid UTF-8");
    return pm_conversation_add_text(conversation, role, text, err);
}

static bool encode_chat(pm_prompt *prompt, const pm_buffer *turns, size_t count, pm_error *err) {
    const char *system = prompt->options->system;
    pm_conversation *conversation = pm_conversation_new(&prompt->chat, err);
    bool ok =
        conversation && (!system || add_turn(conversation, "system", pm_view_of(system), err));
    for (size_t i = 0; ok && i < count; i++)
        ok = add_turn(conversation, i % 2 ? "assistant" : "user",
                      (pm_view){turns[i].data, turns[i].size}, err);
    ok = ok && pm_conversation_encode_prompt(conversation, prompt->encoder, &prompt->tokens, err);
    pm_conversation_free(conversation);
    if (!ok) err->status = PM_EXIT_FAILED;
    return ok && (prompt->tokens.count > 0 || pm_fail(err, "the chat template gives no prompt"));
}

// With nothing else to read, a model starts from the end token, as it does in transformers.
static bool encode_plain(pm_prompt *prompt, const pm_buffer *text, pm_error *err) {
    if (prompt->start_token >= 0 && !pm_tokens_append(&prompt->tokens, prompt->start_token, err))
        return false;
    if (!pm_encode(prompt->encoder, text->data, text->size, &prompt->tokens, err))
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

static bool prepare_text(pm_prompt *prompt, pm_error *err) {
    const char *choice = choose_chat(prompt->saved, prompt->options->chat);
    if (choice && !pm_chat_check_choice(choice, err)) return false;
    if (prompt->options->system && !choice)
        return pm_fail_usage(err, "--system is for chats. Add --chat chatml or --chat template.");
    prompt->encoder = pm_encoder_new(prompt->tokenizer, err);
    if (!prompt->encoder || !find_tokens(prompt->saved, choice, prompt, err)) return false;
    if (!choice) return true;
    if (!pm_tokenizer_describe(prompt->tokenizer, &(pm_tokenizer_choices){.bare = true},
                               &prompt->described, err))
        return false;
    const pm_chat_options chat = {.choice = choice,
                                  .tokenizer = prompt->tokenizer,
                                  .config_json = prompt->described.config_json,
                                  .start_token = prompt->start_token,
                                  .end_token = prompt->end_token};
    prompt->is_chat = pm_chat_open(&chat, &prompt->chat, err);
    if (!prompt->is_chat) err->status = PM_EXIT_FAILED;
    return prompt->is_chat;
}

bool pm_prompt_open(const pm_saved_model *saved, const pm_prompt_options *options,
                    pm_prompt *prompt, pm_error *err) {
    *prompt = (pm_prompt){.start_token = saved->tokenizer.start_token,
                          .end_token = saved->tokenizer.end_token,
                          .saved = saved,
                          .options = options};
    return open_tokenizer(saved, options, prompt, err) &&
           (options->ids || prepare_text(prompt, err));
}

static bool check_ids(const pm_prompt *prompt, pm_error *err) {
    const pm_saved_model *saved = prompt->saved;
    for (size_t i = 0; i < prompt->tokens.count; i++)
        if (prompt->tokens.ids[i] >= saved->model.vocabulary)
            return pm_fail(err, "the prompt has token %d, but the ids of %s end at %" PRId64,
                           prompt->tokens.ids[i], saved->name, saved->model.vocabulary - 1);
    return true;
}

bool pm_prompt_encode(pm_prompt *prompt, const pm_buffer *turns, size_t count, pm_error *err) {
    prompt->tokens.count = 0;
    return (prompt->is_chat ? encode_chat(prompt, turns, count, err)
                            : encode_plain(prompt, &turns[count - 1], err)) &&
           check_ids(prompt, err);
}

bool pm_prompt_read(pm_prompt *prompt, pm_error *err) {
    prompt->tokens.count = 0;
    if (prompt->options->ids)
        return parse_ids(prompt->options->ids, &prompt->tokens, err) && check_ids(prompt, err);
    pm_buffer text = {0};
    bool ok = read_text(prompt->options, &text, err) && pm_prompt_encode(prompt, &text, 1, err);
    pm_buffer_free(&text);
    return ok;
}

void pm_prompt_free(pm_prompt *prompt) {
    pm_tokens_free(&prompt->tokens);
    pm_chat_close(&prompt->chat);
    pm_tokenizer_record_free(&prompt->described);
    pm_encoder_free(prompt->encoder);
    pm_tokenizer_close(prompt->tokenizer);
    *prompt = (pm_prompt){0};
}
