// What a user may ask of a training run. pm-train's --help describes each.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/options.h"
#include "train/hub/choice.h"

// For an option whose default depends on the stores, the device, other options or --from.
enum { PM_UNSET = -1 };

typedef enum { PM_SAVE_ALL, PM_SAVE_MODEL, PM_SAVE_NONE } pm_save_choice;
extern const char *const pm_save_choices[]; // for --save

typedef enum { PM_MOMENTS_FP32, PM_MOMENTS_BF16 } pm_moments_choice;
extern const char *const pm_moments_choices[]; // for --moments

typedef struct {
    const char *output;
    char *const *stores;
    size_t store_count;
    const char *weights; // "3,1", or NULL
    pm_text_list validation_stores;

    pm_model_choice model;
    const char *init, *from;
    int64_t lora_rank;
    double lora_alpha;
    const char *lora_targets; // or NULL

    int64_t steps, tokens;
    double epochs;
    int64_t batch_tokens, seed;
    double rate, final_rate;
    int schedule;  // a pm_schedule_kind
    double warmup; // steps, or below 1, a share of the run
    int64_t decay_steps;
    double weight_decay, clip_norm, beta1, beta2, epsilon;
    int moments; // a pm_moments_choice
    int64_t most_skipped;

    int device;    // a pm_device_choice
    int precision; // a pm_precision
    int64_t micro_tokens;
    int recompute; // a pm_recompute
    int64_t memory_limit_bytes;

    int save;      // a pm_save_choice
    int save_type; // a pm_number_type
    int64_t save_every, keep;
    double save_minutes;
    int64_t eval_every, log_every;

    bool profile, dry_run, force;
    const char *planned_gpu; // for a dry run, or NULL
    int64_t planned_ranks;   // for a dry run, or 0
} pm_train_options;

enum { PM_MOST_EPOCHS = 1000000 };

pm_train_options pm_train_defaults(void);

// Refuses options that contradict each other, as wrong usage.
bool pm_train_check_options(const pm_train_options *options, pm_error *err);

// Reads `weights` into one number for each store; release with free().
double *pm_train_parse_weights(const pm_train_options *options, pm_error *err);
