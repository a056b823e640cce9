#include "ingest/settings.h"

#include <string.h>

static void want(pm_wanted_fields *wanted, const char *name, const char *option) {
    wanted->names[wanted->count] = name;
    wanted->options[wanted->count++] = option;
}

static void want_all(pm_wanted_fields *wanted, const pm_text_list *names, const char *option) {
    for (size_t i = 0; i < names->count; i++) want(wanted, names->items[i], option);
}

pm_wanted_fields pm_fields_wanted(const pm_ingest_settings *settings) {
    pm_wanted_fields wanted = {.prompt_count = settings->prompt_fields.count};
    const char *option = settings->chat_choice ? "--chat" : "--field";
    const char *fallback = settings->chat_choice ? PM_MESSAGES_FIELD : "text";
    want_all(&wanted, &settings->prompt_fields, "--prompt-field");
    want_all(&wanted, &settings->completion_fields, "--completion-field");
    want_all(&wanted, &settings->fields, option);
    if (wanted.count == 0)
        want(&wanted, settings->vocab_size > 0 ? PM_IDS_FIELD : fallback, option);
    return wanted;
}

bool pm_chat_is_built_in(const char *choice) {
    return strcmp(choice, PM_CHAT_CHATML) == 0 || strcmp(choice, PM_CHAT_ZEPHYR) == 0;
}
