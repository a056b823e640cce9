// What messages.c and calls.c share.
#pragma once

#include "ingest/chat/conversation_private.h"

// A message as it is being read.
typedef struct {
    pm_conversation *conversation;
    pm_json_tree *tree;
    pm_node *node;
    size_t number; // in its list, for messages
    pm_message message;
    pm_datum content, text, calls; // absent if it has none; `text` is the content as one string
    pm_error *err;
} pm_message_reader;

static inline uint32_t pm_part_label(const pm_message_reader *self, pm_message_part part) {
    return pm_label_of(self->conversation->count, part);
}

// NULL for a null too.
static inline pm_node *pm_given_member(const pm_message_reader *self, pm_node *object,
                                       const char *key) {
    pm_node *node = pm_node_member(self->tree, object, pm_view_of(key));
    return node && node->type != PM_NODE_NULL ? node : NULL;
}

// Each fills `calls`: from `tool_calls` or `function_call`, or from the content of ShareGPT's turn.
bool pm_read_calls(pm_message_reader *self);
bool pm_read_sharegpt_call(pm_message_reader *self);
// Makes `*message` a copy whose calls have objects for arguments, where those were strings.
bool pm_parse_arguments(pm_message_reader *self, pm_datum *message);
