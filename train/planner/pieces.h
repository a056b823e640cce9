// Where a document is cut when it is longer than a micro-batch, or spread over ranks.
//
// The document advances in rounds, and each round gives one piece to every rank of its group. Only
// the last round is spared a second forward pass, so that one is as full as can be.
#pragma once

#include <stdint.h>

#include "train/model/state.h"

// A spread document's pieces are at least as long as a block looks back, so that no rank
// needs tokens from beyond its neighbour. That holds with at least these sizes.
enum {
    PM_LEAST_SPREAD_TOKENS_PER_RANK = 2 * PM_LOOKBACK_TOKENS,
    PM_LEAST_SPREAD_MICRO_TOKENS = 2 * PM_LOOKBACK_TOKENS,
};

typedef struct {
    int64_t length;
    int ranks;
    int64_t rounds, last_round_start;
} pm_cutting;

typedef struct {
    int64_t start, tokens; // from 1 to `micro_tokens` tokens
} pm_piece;

pm_cutting pm_cutting_of(int64_t length, int ranks, int64_t micro_tokens);
pm_piece pm_piece_of(const pm_cutting *cutting, int64_t round, int place); // place: in the group
