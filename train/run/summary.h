// What a run came to, for people and for scripts.
#pragma once

#include <stdint.h>

#include "common/json.h"
#include "train/engine/precision.h"

typedef enum {
    PM_RUN_FINISHED,
    PM_RUN_UP_TO_DATE,
    PM_RUN_PLANNED,
    PM_RUN_PLANNED_UP_TO_DATE
} pm_run_status;

typedef struct {
    const char *path;
    double passes;
} pm_store_passes;

// A figure that does not apply is NaN. docs/training.md describes each under its JSON key.
typedef struct {
    pm_run_status status;
    int64_t parameters, trained_parameters, lora_rank, layers, width, vocabulary;
    int64_t steps, epoch_steps, batch_tokens, warmup_steps;
    double rate;

    char arch[32], device[96], recompute[16];
    pm_precision precision; // of the last step
    int64_t ranks, micro_tokens;
    int64_t parameter_bytes, optimizer_bytes, activation_bytes, scratch_bytes, context_bytes;
    int64_t device_bytes, host_bytes;

    int64_t planned_tokens, disk_bytes;
    double most_passes, estimated_seconds;
    // These are not saved, so a summary that was read holds no pointer.
    const char *estimated_card;
    pm_store_passes *stores; // the most repeated first; released by free()
    size_t store_count;

    int64_t tokens, skipped_steps, resumed_from;
    double first_loss, loss, validation_loss, validation_accuracy, best_loss;
    int64_t best_step;
    double tokens_per_second, data_sheet_mfu, seconds, startup_seconds, measured_device_bytes;
    double save_stall_seconds, save_write_seconds;
    char model_type[16]; // of model/; empty if none was written
} pm_train_summary;

pm_train_summary pm_summary_empty(void);

// The members of a JSON object, which the caller opens and closes.
void pm_summary_put(pm_json_writer *writer, const pm_train_summary *summary);
pm_train_summary pm_summary_get(json_object *object);

// On stdout.
bool pm_summary_print(const pm_train_summary *summary, const char *run, bool as_json,
                      pm_error *err);

// The model, the recipe, the memory plan and the forecasts, a line at a time.
void pm_summary_describe_plan(const pm_train_summary *summary,
                              void (*say)(const char *format, ...) PM_PRINTF(1));
