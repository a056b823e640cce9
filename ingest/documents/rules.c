#include "ingest/documents/rules.h"

#include <stdlib.h>
#include <string.h>

static bool describe_bare_ids(int32_t vocab_size, pm_tokenizer_record *record, pm_error *err) {
    *record = (pm_tokenizer_record){.vocab_size = vocab_size, .start_token = -1, .end_token = -1};
    memset(record->identity, '0', sizeof record->identity - 1);
    record->name = pm_format(err, "ids");
    return record->name != NULL;
}

// The template depends on the start and end tokens, so the tokenizer is described once to learn
// them, and again to hold the template.
static bool describe_chat(pm_document_rules *rules, pm_tokenizer_choices choices, pm_error *err) {
    pm_tokenizer_record *record = &rules->record;
    pm_tokenizer_choices framing = choices;
    framing.bare &= strcmp(choices.chat_style, PM_CHAT_ZEPHYR) != 0;
    if (!pm_tokenizer_describe(rules->tokenizer, &framing, record, err)) return false;
    pm_chat_options options = {choices.chat_style,  rules->tokenizer,  record->config_json,
                               record->start_token, record->end_token, choices.bare};
    if (!pm_chat_open(&options, &rules->chat, err)) return false;
    pm_tokenizer_record_free(record);
    framing.chat_style = rules->chat.style;
    framing.chat_template = rules->chat.source;
    bool ok = pm_tokenizer_describe(rules->tokenizer, &framing, record, err);
    if (choices.bare) record->start_token = -1;
    return ok;
}

static pm_tokenizer *open_tokenizer(const pm_ingest_settings *settings, pm_error *err) {
    const pm_text_list *added = &settings->added_tokens;
    pm_tokenizer *given =
        pm_tokenizer_open(settings->tokenizer ? settings->tokenizer : "bytes", err);
    if (!given || added->count == 0) return given;
    pm_tokenizer *extended = pm_tokenizer_extend(given, added->items, added->count, err);
    pm_tokenizer_close(given);
    return extended;
}

bool pm_document_rules_make(const pm_ingest_settings *settings, pm_document_rules *rules,
                            pm_error *err) {
    *rules = (pm_document_rules){.settings = settings};
    if (settings->vocab_size > 0)
        return describe_bare_ids(settings->vocab_size, &rules->record, err);
    rules->tokenizer = open_tokenizer(settings, err);
    if (!rules->tokenizer) return false;
    pm_tokenizer_choices choices = {settings->eos_token, settings->bare, settings->chat_choice,
                                    NULL};
    if (settings->chat_choice) return describe_chat(rules, choices, err);
    return pm_tokenizer_describe(rules->tokenizer, &choices, &rules->record, err);
}

void pm_document_rules_free(pm_document_rules *rules) {
    pm_tokenizer_record_free(&rules->record);
    pm_chat_close(&rules->chat);
    pm_tokenizer_close(rules->tokenizer);
}
