// A stored document as text, with its targets and special tokens told from the rest.
#pragma once

#include "common/view.h"
#include "ingest/tokenizer/tokenizer.h"

typedef struct {
    const pm_tokenizer *tokenizer;
    const int32_t *tokens;
    const uint8_t *mask; // a byte a token; NULL if all are targets
    size_t count;
} pm_shown_tokens;

// One special token, or as many others in a row as are alike in being targets.
typedef struct {
    pm_view text;
    bool target, special;
} pm_document_part;

typedef bool pm_document_part_visitor(void *context, pm_document_part part, pm_error *err);

bool pm_visit_document_parts(const pm_shown_tokens *shown, pm_document_part_visitor *visit,
                             void *context, pm_error *err);

const char *pm_display_legend(bool colour);

// Appends lines for people, with control characters spelled out. `brief` shortens long parts, and
// stops after the first few targets.
bool pm_display_document(const pm_shown_tokens *shown, bool colour, bool brief, pm_buffer *lines,
                         pm_error *err);
