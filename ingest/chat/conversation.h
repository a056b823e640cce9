// One conversation at a time, from its messages to tokens and their mask. For one thread.
#pragma once

#include "common/json_tree.h"
#include "ingest/chat/chat.h"

typedef struct pm_conversation pm_conversation;

pm_conversation *pm_conversation_new(const pm_chat *chat, pm_error *err);
void pm_conversation_free(pm_conversation *conversation); // takes NULL
void pm_conversation_clear(pm_conversation *conversation);

// ---- Filling it. It points into the texts and the tree that it is given. What is wrong with a
// record is a fault of that record (pm_fail_record).

// `role` is "system", "user" or "assistant".
bool pm_conversation_add_text(pm_conversation *conversation, const char *role, pm_view text,
                              pm_error *err);
// A list as OpenAI writes it (role, content) or ShareGPT (from, value). Its answers are learned
// only if `learned`, and then unless their weight is 0.
bool pm_conversation_add_messages(pm_conversation *conversation, pm_json_tree *tree, pm_node *list,
                                  bool learned, pm_error *err);
// Before the messages: the record's `system`, `tools`, `chat_template_kwargs`, and any other key
// that the template reads.
bool pm_conversation_read_record(pm_conversation *conversation, pm_json_tree *tree, pm_node *record,
                                 pm_error *err);

// ---- Using it

// How many messages lost each part on the way through the template; for tools, 0 or 1.
typedef struct {
    int64_t texts, calls, reasoning, tools;
    int64_t quoted_arguments; // were a string of JSON already, and were made one again
} pm_left_out;

typedef struct {
    int64_t text_bytes; // of the messages' contents
    pm_left_out left_out;
} pm_conversation_counts;

// Appends a document to train on; nothing, if there is no message. Having no target is a fault.
bool pm_conversation_encode(pm_conversation *conversation, pm_encoder *encoder, pm_tokens *tokens,
                            pm_buffer *mask, pm_conversation_counts *counts, pm_error *err);
// Appends the conversation and the opening of an answer, for a model to go on.
bool pm_conversation_encode_prompt(pm_conversation *conversation, pm_encoder *encoder,
                                   pm_tokens *tokens, pm_error *err);
// What the template adds after the last answer's text, as part of the target; NULL if it raises
// an error. Valid until the conversation's next use.
bool pm_conversation_find_ending(pm_conversation *conversation, pm_view *ending, pm_error *err);
