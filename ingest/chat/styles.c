#include "ingest/chat/styles.h"

#include <stdio.h>
#include <stdlib.h>

// Tools and calls are tagged as Qwen's and Granite's templates tag them. chatml's end token takes
// the place of the last newline: a model that is never taught to write that newline would never
// reach an end token after it.
static const char before_turn[] =
    "{%- set offer = 'You can call these tools:\\n<tools>\\n' +\n"
    "    tools | map('tojson') | join('\\n') + '\\n</tools>' if tools else '' %}\n"
    "{%- if offer and messages[0].role != 'system' %}\n"
    "  {{- before + 'system' + after + offer + turn_end + '\\n' }}\n"
    "{%- endif %}\n"
    "{%- for message in messages %}\n"
    "  {%- set closes = closing and loop.last and not add_generation_prompt %}\n"
    "  {%- set turn %}\n"
    "    {%- set content = message.content or '' %}\n"
    "    {{- content if content is string else content | tojson }}\n"
    "    {{- '\\n\\n' + offer if offer and loop.first and message.role == 'system' else '' }}\n"
    "    {%- for call in message.tool_calls or [] %}\n"
    "      {%- set call = call.function or call %}\n"
    "      {%- set arguments = call.arguments or {} %}\n"
    "      {{- '\\n' if content or not loop.first else '' }}\n"
    "      {{- '<tool_call>\\n{\"name\": \"' ~ call.name ~ '\", \"arguments\": ' }}\n"
    "      {{- arguments if arguments is string else arguments | tojson }}\n"
    "      {{- '}\\n</tool_call>' }}\n"
    "    {%- endfor %}\n"
    "    {{- turn_end }}{{ closing if closes else '' }}\n"
    "  {%- endset %}\n"
    "  {{- before + message.role + after }}\n";

static const char plain_turn[] = "  {{- turn }}\n";
static const char marked_turn[] = "{%- if message.role != 'assistant' %}{{ turn }}{% else %}"
                                  "{% generation %}{{ turn }}{% endgeneration %}{% endif %}";

static const char after_turn[] =
    "  {{- '' if closes else '\\n' }}\n"
    "{%- endfor %}\n"
    "{{- before + 'assistant' + after if add_generation_prompt else '' }}";

static char *write_template(const pm_chat *chat, bool zephyr, const char *turn, pm_error *err) {
    return pm_format(
        err, "%s{%%- set before, after, turn_end, closing = '%s', '%.*s\\n', %s, %s %%}\n%s%s%s",
        chat->tokens[PM_CHAT_START] ? "{{ bos_token }}\n" : "", chat->before_role,
        (int)strcspn(chat->after_role, "\n"), chat->after_role,
        zephyr ? "eos_token" : "'<|im_end|>'", chat->closing_id < 0 ? "''" : "eos_token",
        before_turn, turn, after_turn);
}

static const char *spelling(const pm_chat_options *options, int32_t id) {
    return id < 0 ? NULL : pm_tokenizer_spelling(options->tokenizer, id);
}

bool pm_fit_style(const pm_chat_options *options, pm_chat *chat, pm_error *err) {
    bool zephyr = strcmp(options->choice, PM_CHAT_ZEPHYR) == 0;
    int32_t end = options->end_token;
    if (zephyr && (end < 0 || !pm_tokenizer_is_special(options->tokenizer, end)))
        return pm_fail(err, "the chat style zephyr ends each turn with the end token, which must "
                            "be a special token. Name one with --eos-token, or use --chat chatml.");
    const char *turn_end = zephyr ? spelling(options, end) : "<|im_end|>";
    if (!options->bare && pm_tokenizer_find(options->tokenizer, turn_end) != end)
        chat->closing_id = end;
    chat->built_in = chat->ends_with_end_token = true;
    chat->before_role = zephyr ? "<|" : "<|im_start|>";
    chat->after_role = zephyr ? "|>\n" : "\n";
    chat->tokens[PM_CHAT_START] = options->bare ? NULL : spelling(options, options->start_token);
    chat->tokens[PM_CHAT_END] = spelling(options, end);
    (void)snprintf(chat->style, sizeof chat->style, "%s", options->choice);
    chat->name = pm_format(err, "the chat style %s", options->choice);
    chat->turn_end = pm_format(err, "%s", turn_end);
    chat->source = write_template(chat, zephyr, plain_turn, err);
    char *marked = write_template(chat, zephyr, marked_turn, err);
    if (chat->name && chat->turn_end && chat->source && marked)
        chat->template = pm_template_compile(marked, strlen(marked), err);
    free(marked);
    return chat->template != NULL;
}
