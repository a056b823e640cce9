// What worker.c and conversations.c share.
#pragma once

#include "ingest/chat/conversation.h"
#include "ingest/documents/text.h"
#include "ingest/documents/worker.h"
#include "ingest/records/fields.h"

struct pm_worker {
    const pm_document_rules *rules;
    pm_wanted_fields wanted;
    pm_record_batch *batch;
    int64_t line;

    pm_encoder *encoder;
    pm_json_tree tree;
    pm_field_values values;
    pm_conversation *conversation;
    pm_tokens tokens;
    pm_joined_text prompt, text;
    pm_buffer mask, starts, mended;
};

bool pm_worker_count_empty(pm_worker *worker);                  // returns true
bool pm_worker_keep_document(pm_worker *worker, pm_error *err); // what the encoder has just made

// Null gives an empty text. `path` is for the message.
bool pm_worker_read_text(pm_worker *worker, pm_node *node, const char *path, pm_view *text,
                         pm_error *err);
// Fills `values` with those of the wanted field `which`.
bool pm_worker_find_wanted(pm_worker *worker, pm_node *record, size_t which, pm_error *err);
// Joins the wanted fields from `first` up to `end`. Of several, a record may lack all but one.
bool pm_worker_join_fields(pm_worker *worker, pm_node *record, size_t first, size_t end,
                           pm_error *err);

// Under --chat: a record, or the `prompt` and `text` of a table's row.
bool pm_worker_add_conversations(pm_worker *worker, pm_node *record, pm_error *err);
bool pm_worker_add_exchange(pm_worker *worker, pm_error *err);
