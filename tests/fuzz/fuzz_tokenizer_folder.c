// A tokenizer's folder, with its configuration and chat templates, as pm-ingest opens it. What goes
// into the store must be fit to merge and to open again.
#include "ingest/documents/rules.h"
#include "schema/tokenizer_merge.h"
#include "tests/fuzz/folder.h"

static const char *added[] = {"<|im_end|>", "a", "</s>"};

static const pm_ingest_settings choices[] = {
    {.chat_choice = "auto"},
    {.chat_choice = "chatml", .added_tokens = {added, .count = 3}, .eos_token = "<|im_end|>"},
    {.chat_choice = "zephyr", .bare = true},
    {.added_tokens = {added, .count = 1}},
};

static void check_record(const pm_tokenizer_record *record) {
    pm_error err;
    pm_tokenizer_record merged = {.start_token = -1, .end_token = -1};
    if (record->start_token >= record->vocab_size || record->end_token >= record->vocab_size ||
        !pm_tokenizer_record_complete(&merged, record, &err))
        abort();
    pm_tokenizer *again = pm_tokenizer_parse("merged", merged.json, merged.config_json, &err);
    if (!again) abort();
    pm_tokenizer_close(again);
    pm_tokenizer_record_free(&merged);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const pm_path folder = lay_out_files(data, size);
    for (size_t i = 0; i < PM_COUNT(choices); i++) {
        pm_ingest_settings settings = choices[i];
        settings.tokenizer = folder.text;
        pm_document_rules rules;
        if (pm_document_rules_make(&settings, &rules, &(pm_error){0})) check_record(&rules.record);
        pm_document_rules_free(&rules);
    }
    return 0;
}
