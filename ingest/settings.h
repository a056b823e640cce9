// What the user asked pm-ingest for, and the limits on what it reads.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/options.h"

enum {
    PM_RECORD_LIMIT_MIB = 256,
    PM_RECORD_LIMIT_BYTES = PM_RECORD_LIMIT_MIB << 20,
    PM_ARCHIVE_DEPTH_LIMIT = 4,
    PM_MOST_FIELDS = 16,
};

typedef enum {
    PM_FORMAT_AUTO,
    PM_FORMAT_JSONL,
    PM_FORMAT_JSON,
    PM_FORMAT_CSV,
    PM_FORMAT_TSV,
    PM_FORMAT_PARQUET,
    PM_FORMAT_ARROW,
    PM_FORMAT_TEXT,
    PM_FORMAT_LINES,
    PM_FORMAT_PARAGRAPHS,
    PM_FORMAT_FASTA,
} pm_record_format;

// In a table: whether a quote at a cell's beginning encloses it, or is text.
typedef enum { PM_QUOTES_AUTO, PM_QUOTES_CSV, PM_QUOTES_NONE } pm_quotes;

// Each text is NULL unless the user gave it.
typedef struct {
    const char *output;
    char *const *inputs;
    size_t input_count;
    const char *split;
    pm_text_list includes, excludes;

    pm_record_format format;
    pm_quotes quotes;
    const char *encoding;
    pm_text_list fields, prompt_fields, completion_fields; // PM_MOST_FIELDS in all
    const char *chat_choice; // auto, chatml, zephyr, or a template's path

    const char *tokenizer, *eos_token;
    int32_t vocab_size; // of ids that come with no tokenizer; else 0
    pm_text_list added_tokens;
    bool bare, parse_specials;

    bool dedup, skip_errors, force;
    int64_t shard_index, shard_count;
    int threads;
} pm_ingest_settings;

#define PM_CHAT_AUTO "auto"
#define PM_CHAT_CHATML "chatml"
#define PM_CHAT_ZEPHYR "zephyr"

bool pm_chat_is_built_in(const char *choice);

#define PM_IDS_FIELD "input_ids"
#define PM_MESSAGES_FIELD "messages"
#define PM_SHAREGPT_FIELD "conversations"
#define PM_SYSTEM_FIELD "system"
#define PM_TOOLS_FIELD "tools"
#define PM_KEYWORDS_FIELD "chat_template_kwargs"
#define PM_PROMPT_FIELD "prompt"
#define PM_COMPLETION_FIELD "completion"

// The fields that are read: the parts of the text, or those of the prompt and of the completion.
typedef struct {
    const char *names[PM_MOST_FIELDS];
    const char *options[PM_MOST_FIELDS]; // that a message about each should name
    size_t count;
    size_t prompt_count; // the first so many are the prompt's
} pm_wanted_fields;

pm_wanted_fields pm_fields_wanted(const pm_ingest_settings *settings);

// Whether only records with fields will do, and plain text will not.
static inline bool pm_needs_fields(const pm_ingest_settings *settings) {
    return settings->prompt_fields.count > 0 || settings->chat_choice || settings->vocab_size > 0;
}

static inline bool pm_is_plain_text(pm_record_format format) {
    return format >= PM_FORMAT_TEXT;
}
