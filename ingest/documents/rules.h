// How records become documents: the tokenizer and what frames the text. Shared by all workers.
#pragma once

#include "ingest/chat/chat.h"
#include "ingest/settings.h"

typedef struct {
    const pm_ingest_settings *settings;
    pm_tokenizer *tokenizer;    // NULL with --vocab-size
    pm_tokenizer_record record; // holds the vocabulary's size and the start and end tokens
    pm_chat chat;               // with --chat
} pm_document_rules;

// Free `rules` after a failure too.
bool pm_document_rules_make(const pm_ingest_settings *settings, pm_document_rules *rules,
                            pm_error *err);
void pm_document_rules_free(pm_document_rules *rules);
