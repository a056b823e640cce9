// Records that are tokenized already.
#pragma once

#include "common/json_tree.h"
#include "ingest/settings.h"
#include "ingest/tokenizer/tokenizer.h"

// Replaces `tokens` with the list's ids, and both `mask` and `starts` with a byte for each: 1 for a
// target, and 1 where another document begins. If the list is the `input_ids` of `record`, its
// companions set those and drop padding; else `record` is NULL.
bool pm_read_ids(pm_json_tree *tree, pm_node *record, pm_node *list, int32_t vocab_size,
                 pm_tokens *tokens, pm_buffer *mask, pm_buffer *starts, pm_error *err);
