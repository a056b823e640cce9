// Which chains make up each step: a pure function of their sizes, the sources' weights and the
// seed. Sees lengths only: no tokens, no I/O.
//
// A source gives its chains in a new random order on each pass over them. The next chain comes from
// the source that is furthest behind its share of the tokens. An epoch ends when it has had as many
// tokens as the sources hold, so with one source it is exactly one pass.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

// The chains first .. first + count - 1.
typedef struct {
    int64_t first, count; // count > 0
    double weight;        // > 0; its share of the tokens, relative to the other sources
} pm_order_source;

typedef struct {
    int64_t pass; // the one under way, from 0
    int64_t tokens_given;
} pm_source_place;

// Where an order is between two steps. Owns its arrays.
typedef struct {
    int64_t epoch, epoch_tokens; // from 1, and what that one has had
    pm_source_place *sources;
    bool *used; // for each chain, whether its source's pass has given it
} pm_order_place;

void pm_order_place_free(pm_order_place *place);

// The arrays must outlive the order.
typedef struct {
    const int64_t *chain_tokens; // each above 0
    const pm_order_source *sources;
    size_t source_count;
    uint64_t seed;
    int64_t batch_tokens;        // a step takes chains until it has this many, or its epoch ends
    const pm_order_place *start; // NULL: the beginning
} pm_order_options;

typedef struct {
    const int64_t *chains; // valid until the next call
    size_t count;
    int64_t tokens;
    int64_t epoch; // from 1
    bool ends_epoch;
} pm_order_step;

typedef struct pm_order pm_order;

pm_order *pm_order_open(const pm_order_options *options, pm_error *err);
void pm_order_close(pm_order *order); // takes NULL

// Never runs out.
bool pm_order_next(pm_order *order, pm_order_step *step, pm_error *err);

// An order that starts from this place gives the steps that this one has yet to give. Under another
// seed it gives the rest of each pass in another order. Free `place` after a failure too.
bool pm_order_tell(const pm_order *order, pm_order_place *place, pm_error *err);

// The fewest steps from the start that reach so many epochs in all, of which a fraction counts by
// its tokens; or that hold so many tokens.
bool pm_order_count_steps(const pm_order_options *options, double epochs, int64_t *steps,
                          pm_error *err);
bool pm_order_count_token_steps(const pm_order_options *options, int64_t tokens, int64_t *steps,
                                pm_error *err);
