// Reads a record's list of messages, as OpenAI writes them (role, content) or ShareGPT (from,
// value).
#pragma once

#include "common/json_tree.h"
#include "ingest/documents/chat.h"

// Replaces the conversation. A `system` text in `record` opens it, unless the list has its own.
// A conversation with nothing to learn from, that is with no answer, is a fault of the record.
// The size of the contents is added to `*text_bytes`.
bool pm_read_messages(pm_json_tree *tree, pm_node *record, pm_node *list, const pm_chat *chat,
                      pm_conversation *conversation, int64_t *text_bytes, pm_error *err);
