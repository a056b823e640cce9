// What the user asked pm-ingest for, and the limits on what it reads.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PM_RECORD_LIMIT_MIB = 256,
    PM_RECORD_LIMIT_BYTES = PM_RECORD_LIMIT_MIB << 20,
    PM_ARCHIVE_DEPTH_LIMIT = 4,
};

typedef enum {
    PM_FORMAT_AUTO,
    PM_FORMAT_JSONL,
    PM_FORMAT_JSON,
    PM_FORMAT_CSV,
    PM_FORMAT_TSV,
    PM_FORMAT_PARQUET,
    PM_FORMAT_TEXT,
    PM_FORMAT_LINES,
    PM_FORMAT_PARAGRAPHS,
} pm_record_format;

// Each text is NULL unless the user gave it.
typedef struct {
    const char *output;
    char *const *inputs;
    size_t input_count;

    pm_record_format format;
    const char *encoding;
    const char *field, *prompt_field, *completion_field, *chat_style;

    const char *tokenizer, *eos_token;
    int32_t vocab_size; // of ids that come with no tokenizer; else 0
    bool bare;

    bool dedup, skip_errors, force;
    int64_t shard_index, shard_count;
    int threads;
} pm_ingest_settings;

#define PM_IDS_FIELD "input_ids"
#define PM_MESSAGES_FIELD "messages"
#define PM_SHAREGPT_FIELD "conversations"
#define PM_SYSTEM_FIELD "system"

// The fields that a record must have: the text, or the prompt and the completion.
typedef struct {
    const char *names[2];
    const char *options[2]; // that a message about each should name
    size_t count;
} pm_wanted_fields;

static inline pm_wanted_fields pm_fields_wanted(const pm_ingest_settings *settings) {
    if (settings->prompt_field)
        return (pm_wanted_fields){{settings->prompt_field, settings->completion_field},
                                  {"--prompt-field", "--completion-field"},
                                  2};
    const char *fallback = settings->chat_style ? PM_MESSAGES_FIELD : "text";
    if (settings->vocab_size > 0) fallback = PM_IDS_FIELD;
    return (pm_wanted_fields){{settings->field ? settings->field : fallback},
                              {settings->chat_style ? "--chat" : "--field"},
                              1};
}

// Whether only records with fields will do, and plain text will not.
static inline bool pm_needs_fields(const pm_ingest_settings *settings) {
    return settings->prompt_field || settings->chat_style || settings->vocab_size > 0;
}

static inline bool pm_is_plain_text(pm_record_format format) {
    return format >= PM_FORMAT_TEXT;
}
