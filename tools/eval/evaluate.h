// Scores a saved model on one split of a pack store.
#pragma once

#include "train/engine/engine.h"

typedef enum { PM_EVAL_AUTO, PM_EVAL_TRAIN, PM_EVAL_VAL } pm_eval_split;

typedef struct {
    const char *model, *store;
    pm_eval_split split; // PM_EVAL_AUTO: validation, if the store has any
    pm_device_choice device;
    int64_t micro_tokens, memory_limit_bytes; // 0: chosen to fit
} pm_eval_options;

// Range r holds the targets that are predicted from 2^r to 2^(r+1) - 1 tokens of their document.
enum { PM_POSITION_RANGES = 62 };

typedef struct {
    double loss_sum;
    int64_t targets;
} pm_position_range;

typedef struct {
    bool validation;
    pm_score score; // has at least one target, and a finite loss
    int64_t documents;
    pm_position_range positions[PM_POSITION_RANGES];
    double seconds;
} pm_evaluation;

bool pm_evaluate(const pm_eval_options *options, pm_evaluation *result, pm_error *err);
