// A block's state between the pieces of one document: on one rank, from one micro-batch to the
// next, and between the ranks of a spread document, which all work at once.
#pragma once

#include "train/model/block.h"

// The most tokens before a piece that an operator reads directly. A spread piece has no fewer.
enum { PM_LOOKBACK_TOKENS = 3 };

// A part of a block's state that one operator carries.
typedef struct {
    int64_t offset, floats; // in a pm_flow
} pm_state_part;

typedef enum { PM_FORWARD, PM_BACKWARD } pm_direction;

// What to give that operator, or its gradients.
pm_carry pm_carry_of(const pm_pass *pass, pm_state_part part, pm_direction direction);

// Whether the block must relay first, so that the carry holds what the other ranks' pieces give.
bool pm_must_relay(const pm_pass *pass, pm_direction direction);

// To relay, a block sums up its own piece at pm_summary, and calls one of the two below. The rank
// at which the flow starts has its entering state already, and is given the next sweep round's.
float *pm_summary(const pm_pass *pass);

// For a state that depends on this piece alone. The summary is that state.
void pm_relay_lookback(const pm_pass *pass, pm_state_part part, pm_direction direction);

// For a state h that the piece turns into decay * h + added, element by element. The summary is
// what the operator leaves when it is given the first two of these.
pm_carry pm_summary_carry(const pm_pass *pass, pm_state_part part, pm_direction direction);
float *pm_summary_decay(const pm_pass *pass, pm_state_part part);
void pm_relay_recurrence(const pm_pass *pass, pm_state_part part, pm_direction direction);

// The decay is the same going back. Forward leaves it at the first, unless that is NULL, and the
// second completes backward's summary from there.
float *pm_kept_decay(const pm_pass *pass, const pm_block *block);
void pm_summarize_kept_decay(const pm_pass *pass, const pm_block *block, pm_state_part part);

pm_state_spec pm_block_state(const pm_model *model, int kind);
// The floats in a whole pm_flow, and the most that any one recurrence has.
pm_state_spec pm_model_state(const pm_model *model);
