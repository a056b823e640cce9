// run.db, the record of one training run: written while it trains, read whole for reports.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

// Rows, as run.sql describes them. A NULL there is a NaN here.
typedef struct {
    int64_t step;
    double loss, rate, gradient_norm;
    int64_t tokens;
    double seconds;
    int64_t micro_batches, busiest_rank_tokens, targets;
    double accuracy;
    int64_t epoch;
    bool skipped;
} pm_run_step;

typedef struct {
    int64_t step;
    double loss, accuracy;
    int64_t tokens;
} pm_run_eval;

typedef struct {
    int64_t step;
    const char *source;
    double loss;
    int64_t tokens;
} pm_run_source_eval;

typedef struct {
    char name[64];
    int64_t calls;
    double seconds, share, bytes, flops;
} pm_run_operator;

typedef struct {
    char *key, *value;
} pm_run_setting;

// A step's number ends this key, whose value is the precision from that step on. Before the first
// such key it is bf16. They are dropped with their steps.
#define PM_RUN_PRECISION_KEY "precision_from_step_"

// Any part may be empty. Owns its arrays and strings.
typedef struct {
    pm_run_setting *settings;         // by key
    pm_run_step *steps;               // by step
    pm_run_eval *evals;               // by step
    pm_run_source_eval *source_evals; // by step, then by source
    pm_run_operator *profile;         // slowest first
    size_t setting_count, step_count, eval_count, source_eval_count, operator_count;
} pm_run_record;

// `path` is a run.db; a trainer may be writing to it.
bool pm_run_record_read(const char *path, pm_run_record *record, pm_error *err);
// The value of a `meta` key, or NULL.
const char *pm_run_record_setting(const pm_run_record *record, const char *key);
void pm_run_record_free(pm_run_record *record);

typedef struct pm_run_writer pm_run_writer;

// Opens run.db, or creates it. Touches no rows.
pm_run_writer *pm_run_writer_open(const char *output, pm_error *err);
void pm_run_writer_close(pm_run_writer *writer); // takes NULL

typedef enum { PM_RUN_WRITTEN, PM_RUN_BUSY, PM_RUN_FAILED } pm_run_outcome;

// One transaction: drops the rows after step `keep_through` (INT64_MAX: none), then adds or
// replaces `rows`; a profile replaces the whole table. PM_RUN_BUSY means that a reader is in the
// way and nothing changed: try again later.
pm_run_outcome pm_run_writer_put(pm_run_writer *writer, int64_t keep_through,
                                 const pm_run_record *rows, pm_error *err);

// The same change, for when a reader will not let go: it is made to a copy, which then takes the
// file's place. The reader keeps the old file. Only pm_run_writer_close may follow.
bool pm_run_writer_put_aside(pm_run_writer *writer, int64_t keep_through, const pm_run_record *rows,
                             pm_error *err);
