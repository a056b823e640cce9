// A document of text, or of a prompt and its completion.
#pragma once

#include "common/view.h"
#include "ingest/documents/rules.h"

// The parts that are not empty, with a blank line between them. Start from {0}, and set `text.size`
// to 0 to use it again. A lone part is not copied.
typedef struct {
    pm_view text;
    pm_buffer copy;
} pm_joined_text;

bool pm_join_part(pm_joined_text *joined, pm_view part, pm_error *err);

// Replaces `tokens` with the document, between its start and end tokens. With a prompt, `mask` gets
// a byte for each; with NULL, it is left empty. Both texts are valid UTF-8, and `text` is not
// empty.
bool pm_encode_document(const pm_document_rules *rules, pm_encoder *encoder, const pm_view *prompt,
                        pm_view text, pm_tokens *tokens, pm_buffer *mask, pm_error *err);
