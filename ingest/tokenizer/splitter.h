// The common word patterns, matched by hand: 64 bytes at a time where the text is ASCII, else a
// character at a time. Each cuts exactly where its regular expression does.
#pragma once

#include "ingest/tokenizer/piece.h"

#define PM_GPT2_PATTERN                                                                            \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

typedef enum {
    PM_SPLITTER_NONE,
    PM_SPLITTER_GPT2,
    PM_SPLITTER_QWEN,   // one digit a word
    PM_SPLITTER_LLAMA3, // up to three
} pm_splitter;

pm_splitter pm_splitter_for(const char *pattern);

enum { PM_SPLIT_BATCH = 192 };

// Finds where the next words end, starting at a word's start before the piece's end.
// Returns how many: at least one.
size_t pm_split_words(pm_splitter splitter, const pm_text_piece *piece, size_t position,
                      uint32_t ends[PM_SPLIT_BATCH]);
