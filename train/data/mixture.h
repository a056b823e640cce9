// The stores of one run, side by side: their chains under one numbering, and one tokenizer.
// There may be thousands: only the first one's tokenizer.json is loaded, and only some stay open.
#pragma once

#include "train/data/dataset.h"
#include "train/data/order.h"

typedef struct {
    char *const *paths;
    size_t count;
    const double *weights; // one for each path, or NULL to shuffle all the stores together
    const char *const *validation_paths; // none: the stores' own validation splits
    size_t validation_count;
} pm_mixture_options;

// Read-only once open. `training` and `validation` may each be read by a thread of its own.
typedef struct {
    pm_dataset **training, **validation;
    size_t training_count, validation_count;
    pm_tokenizer_record *tokenizer; // the training stores' records, merged; --init adds to it

    int64_t chains, tokens, longest_chain; // for training
    int64_t validation_tokens, longest_validation_chain;
    int64_t *first_chain;  // [training_count]
    int64_t *chain_tokens; // [chains]
    pm_order_source *sources;
    size_t source_count;
} pm_mixture;

// Refuses stores whose tokenizers differ, and one that has nothing to learn from.
pm_mixture *pm_mixture_open(const pm_mixture_options *options, pm_error *err);
void pm_mixture_close(pm_mixture *mixture); // takes NULL

pm_order_options pm_mixture_order(const pm_mixture *mixture, uint64_t seed, int64_t batch_tokens);
bool pm_mixture_read_chain(const pm_mixture *mixture, int64_t chain, pm_documents *documents,
                           pm_error *err);
