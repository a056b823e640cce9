#include "ingest/chat/chat.h"

#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/files.h"
#include "common/tokenizer_config.h"
#include "ingest/chat/conversation.h"
#include "ingest/chat/styles.h"
#include "ingest/sources/charset.h"

const char *const pm_chat_token_names[] = {"bos_token", "eos_token", "pad_token", "unk_token"};

bool pm_chat_check_choice(const char *choice, pm_error *err) {
    if (pm_chat_is_built_in(choice) || strcmp(choice, PM_CHAT_AUTO) == 0) return true;
    const char *extension = strrchr(choice, '.');
    if (pm_is_folder(choice) || (extension && strcmp(extension, ".json") == 0))
        return pm_fail_usage(err,
                             "--chat takes a file of plain Jinja, which %s is not. For a "
                             "tokenizer's own template, give --chat auto.",
                             choice);
    return pm_path_exists(choice) ||
           pm_fail_usage(err,
                         "--chat takes auto, chatml, zephyr or a template's file, and there is no "
                         "file \"%s\"",
                         choice);
}

static pm_template *compile(pm_chat *chat, const char *source, size_t size, pm_error *err) {
    pm_template *template = pm_template_compile(source, size, err);
    if (template && !pm_template_has_variable(template, pm_datum_word("messages"))) {
        pm_fail(err, "it never reads `messages`, so it is no chat template");
        pm_template_free(template);
        template = NULL;
    }
    if (!template) pm_fail_at(err, "%s", chat->name);
    if (!chat->style[0])
        (void)snprintf(chat->style, sizeof chat->style, "template-%08x", XXH32(source, size, 0));
    return template;
}

static bool open_file(const char *path, pm_chat *chat, pm_error *err) {
    pm_buffer text = {0};
    chat->name = pm_format(err, "%s", path);
    bool ok = chat->name && pm_buffer_append(&text, "", 0, err) &&
              pm_read_file(path, PM_TEMPLATE_SOURCE_BYTES, &text, err);
    chat->source = text.data;
    if (!ok) return false;
    size_t mark = pm_mark_bytes((pm_view){text.data, text.size});
    memmove(text.data, text.data + mark, text.size - mark + 1);
    chat->template = compile(chat, text.data, text.size - mark, err);
    return chat->template != NULL;
}

static const char *named_template(json_object *config, const char *name) {
    json_object *list = pm_json_member(config, "chat_template", json_type_array);
    for (size_t i = 0; list && i < json_object_array_length(list); i++) {
        json_object *entry = json_object_array_get_idx(list, i);
        if (strcmp(pm_json_text(entry, "name", ""), name) == 0)
            return pm_json_text(entry, "template", NULL);
    }
    return NULL;
}

static bool open_own(json_object *config, pm_chat *chat, pm_error *err) {
    const char *source = pm_json_text(config, "chat_template", named_template(config, "default"));
    const char *tool_source = named_template(config, "tool_use");
    if (!source)
        return pm_fail(err, "the tokenizer has no chat template (chat_template.jinja, or one in "
                            "tokenizer_config.json). Give --chat chatml, or --chat with a "
                            "template's file.");
    chat->name = pm_format(err, "the tokenizer's chat template");
    if (chat->name) chat->template = compile(chat, source, strlen(source), err);
    if (!chat->template || !tool_source) return chat->template != NULL;
    chat->tool_template = compile(chat, tool_source, strlen(tool_source), err);
    return chat->tool_template != NULL;
}

static void find_tokens(const pm_tokenizer *tokenizer, json_object *config, pm_chat *chat) {
    for (size_t i = 0; i < PM_CHAT_TOKENS; i++) {
        const char *spelling = pm_configured_token(config, pm_chat_token_names[i]);
        int32_t id = spelling ? pm_tokenizer_find(tokenizer, spelling) : -1;
        chat->tokens[i] = id < 0 ? NULL : pm_tokenizer_spelling(tokenizer, id);
    }
}

// One exchange, and perhaps a second question.
static bool find_ending(pm_conversation *trial, size_t messages, pm_view *ending, pm_error *err) {
    pm_conversation_clear(trial);
    for (size_t i = 0; i < messages; i++) {
        if (!pm_conversation_add_text(trial, i % 2 ? "assistant" : "user", pm_view_of("Hello"),
                                      err))
            return false;
    }
    return pm_conversation_find_ending(trial, ending, err);
}

// Learns how an answer ends, and refuses at once what would be refused for every record. A template
// may well raise an error at so plain a conversation.
static bool try_out(pm_chat *chat, pm_error *err) {
    pm_conversation *trial = pm_conversation_new(chat, err);
    pm_view ending = {0};
    bool ok = trial && find_ending(trial, 3, &ending, err);
    chat->open_ended = ok && ending.data && ending.size == 0;
    ok = ok && find_ending(trial, 2, &ending, err);
    if (ok && ending.size > 0) {
        chat->turn_end = pm_format(err, "%.*s", (int)ending.size, ending.data);
        ok = chat->turn_end != NULL;
    }
    pm_conversation_free(trial);
    if (!ok) err->status = PM_EXIT_FAILED; // no record is at fault
    if (!chat->turn_end) return ok;
    const char *end_token = chat->tokens[PM_CHAT_END];
    chat->ends_with_end_token = end_token && strstr(chat->turn_end, end_token);
    chat->turn_end[strcspn(chat->turn_end, " \n")] = 0;
    return true;
}

static bool open_template(const pm_chat_options *options, pm_chat *chat, pm_error *err) {
    json_object *config = pm_parse_tokenizer_config(options->config_json, err);
    if (!config) return false;
    find_tokens(options->tokenizer, config, chat);
    bool ok = strcmp(options->choice, PM_CHAT_AUTO) == 0 ? open_own(config, chat, err)
                                                         : open_file(options->choice, chat, err);
    json_object_put(config);
    return ok && try_out(chat, err);
}

bool pm_chat_open(const pm_chat_options *options, pm_chat *chat, pm_error *err) {
    *chat = (pm_chat){.closing_id = -1, .now = time(NULL)};
    return pm_chat_is_built_in(options->choice) ? pm_fit_style(options, chat, err)
                                                : open_template(options, chat, err);
}

void pm_chat_advise(const pm_chat *chat, const pm_tokenizer *tokenizer, char *advice, size_t room) {
    const char *end = chat->turn_end;
    bool is_token = end && pm_tokenizer_find(tokenizer, end) >= 0;
    *advice = 0;
    if (strcmp(chat->style, PM_CHAT_CHATML) == 0 && !is_token)
        (void)snprintf(advice, room,
                       "the tokenizer lacks ChatML's markers, so other programs will print "
                       "<|im_end|> after each answer. Add --add-token '<|im_start|>' --add-token "
                       "'<|im_end|>' --eos-token '<|im_end|>'");
    else if (!end && chat->open_ended)
        (void)snprintf(
            advice, room,
            "the template puts no marker after the last answer, so the model is not "
            "taught to stop there. Give --chat a copy that ends it with {{ eos_token }}");
    else if (end && !chat->ends_with_end_token)
        (void)snprintf(advice, room,
                       "an answer ends with %s, which is not the end token, so other programs "
                       "will not stop there. Add %s%s%s--eos-token '%s'",
                       end, is_token ? "" : "--add-token '", is_token ? "" : end,
                       is_token ? "" : "' ", end);
}

void pm_chat_close(pm_chat *chat) {
    pm_template_free(chat->template);
    pm_template_free(chat->tool_template);
    free(chat->name);
    free(chat->source);
    free(chat->turn_end);
    *chat = (pm_chat){0};
}
