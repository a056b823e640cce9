// The steps that change text: normalizers, and what pre-tokenizers do besides splitting.
// New text takes the marks of the text that it stands for.
#pragma once

#include "common/error.h"
#include "common/memory.h"
#include "ingest/tokenizer/piece.h"

typedef enum {
    PM_REWRITE_NFC,
    PM_REWRITE_NFKC,
    PM_REWRITE_REPLACE,
    PM_REWRITE_PREFIX,
    PM_REWRITE_SPELL_BYTES, // each byte becomes its character of the byte-level alphabet
} pm_rewrite_kind;

typedef struct {
    pm_rewrite_kind kind;
    pm_buffer pattern;    // what is replaced; not empty
    pm_buffer content;    // the replacement, or the prefix
    bool only_if_missing; // of the prefix
    bool only_first;      // the prefix goes before the whole text, not before each piece
} pm_rewrite;

// Holds one result; start from {0}.
typedef struct {
    pm_buffer text, marks;
    int32_t *codes;
    size_t code_capacity;
} pm_rewrite_space;

// Afterwards `piece`, which must not be empty or lie in `space`, is as it was or lies in `space`.
bool pm_apply_rewrite(const pm_rewrite *rewrite, pm_rewrite_space *space, pm_text_piece *piece,
                      pm_error *err);
void pm_rewrite_space_free(pm_rewrite_space *space);
