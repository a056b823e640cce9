// Any model in float64, one document at a time, as plainly as it can be written. It shares no
// arithmetic with the product, and finds each tensor by its name. Each kind of block has a file.
#pragma once

#include "train/engine/engine.h"

// Each may be NULL. The gradients are those of the summed loss, and are added to.
typedef struct {
    double *gradients;   // flat
    double *losses;      // [length]
    double *last_logits; // [vocabulary]
    int64_t *hits;       // added to
} reference_outputs;

// Returns the loss, summed over the document's targets.
double reference_loss(const pm_model *model, const double *weights, const pm_document *document,
                      reference_outputs outputs);
