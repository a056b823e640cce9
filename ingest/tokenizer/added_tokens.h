// Finds the tokens that a tokenizer takes out of the text before it splits and merges the rest.
#pragma once

#include "common/error.h"
#include "ingest/tokenizer/piece.h"

typedef struct {
    int32_t id;
    bool special;
    bool strip_left, strip_right; // it swallows the white space on that side
} pm_added_token;

enum { PM_LONGEST_RUN = 32 };

// A trie of spellings; start from {0}.
typedef struct {
    struct pm_added_node *nodes;
    size_t node_count, node_capacity;
    uint32_t roots[256];
    uint8_t shared[2]; // how every spelling starts
    size_t shared_size;
    // While every spelling is a run of one byte, as in gpt-neox: the longest that fits each length.
    bool mixed;
    uint8_t run_sizes[PM_LONGEST_RUN + 1];
    pm_added_token run_tokens[PM_LONGEST_RUN + 1];
} pm_added_tokens;

// `spelling` must not be empty.
bool pm_added_tokens_insert(pm_added_tokens *set, const uint8_t *spelling, size_t size,
                            pm_added_token token, pm_error *err);
void pm_added_tokens_free(pm_added_tokens *set);

typedef struct {
    int32_t id;
    size_t start, end;      // with the white space that it swallows
    size_t spelled, resume; // the spelling itself; the search goes on at its end
} pm_added_match;

// The spellings of special tokens that touch a user's text.
typedef struct {
    bool parsed; // else they are passed over
    int64_t count;
} pm_user_specials;

// Moves `match`, which starts from {0}, to the next token: the leftmost, and of those the longest.
// Returns false after the last.
bool pm_added_tokens_next(const pm_added_tokens *set, const pm_text_piece *piece,
                          pm_user_specials *specials, pm_added_match *match);
