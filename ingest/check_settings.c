#include "ingest/check_settings.h"

#include <string.h>

#include "ingest/chat/chat.h"
#include "ingest/records/fields.h"
#include "ingest/sources/charset.h"

static bool check_conflicts(const pm_ingest_settings *settings, pm_error *err) {
    bool has_field = settings->fields.count > 0, has_prompt = settings->prompt_fields.count > 0;
    bool has_ids = settings->vocab_size > 0;
    const char *chat = settings->chat_choice;
    const struct {
        bool found;
        const char *message;
    } conflicts[] = {
        {!*settings->output || strcmp(settings->output, "-") == 0,
         "-o needs the name of a file, such as corpus.db"},
        {has_prompt != (settings->completion_fields.count > 0),
         "--prompt-field and --completion-field go together: give both"},
        {has_prompt && has_field,
         "--prompt-field and --completion-field take the place of --field: give one way"},
        {has_ids && (settings->tokenizer || settings->eos_token),
         "--vocab-size is for ids with no tokenizer: leave out either it, or --tokenizer and "
         "--eos-token"},
        {has_ids && (has_prompt || settings->chat_choice),
         "--chat and --prompt-field need a --tokenizer, not --vocab-size"},
        {has_ids && (settings->added_tokens.count > 0 || settings->parse_specials),
         "--add-token and --special-tokens parse need a --tokenizer, not --vocab-size"},
        {settings->fields.count > 1 && (settings->chat_choice || has_ids),
         "only texts can be joined: with --chat or --vocab-size, give --field once"},
        {settings->bare && chat && !pm_chat_is_built_in(chat),
         "a chat template writes its own start and end tokens: leave out --bare"},
        {settings->bare && settings->eos_token && !(chat && strcmp(chat, PM_CHAT_ZEPHYR) == 0),
         "--bare adds no end token: leave out either it or --eos-token"},
        {pm_is_plain_text(settings->format) && (has_field || pm_needs_fields(settings)),
         "plain text has no fields: --format text, lines, paragraphs and fasta take no --field, "
         "--prompt-field, --chat or --vocab-size"},
    };
    for (size_t i = 0; i < PM_COUNT(conflicts); i++) {
        if (conflicts[i].found) return pm_fail_usage(err, "%s", conflicts[i].message);
    }
    return true;
}

bool pm_check_ingest_settings(const pm_ingest_settings *settings, pm_error *err) {
    return (!settings->chat_choice || pm_chat_check_choice(settings->chat_choice, err)) &&
           check_conflicts(settings, err) && pm_check_field_paths(settings, err) &&
           (!settings->encoding || pm_check_encoding(settings->encoding, err));
}
