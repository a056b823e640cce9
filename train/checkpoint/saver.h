// Saves checkpoints and models while training goes on: the device's buffers are copied to pinned
// memory, and a thread writes the copy. One save is under way at a time.
//
// Every rank makes the same calls to pm_saver_save; only rank 0 keeps a copy and writes.
#pragma once

#include "train/checkpoint/series.h"

typedef struct {
    const pm_series *series; // names the run's folder too
    const pm_model *model;
    const pm_saved_model *base; // with LoRA: best/ is then an adapter too, and model/ is merged
    const pm_tokenizer_record *tokenizer;
    pm_device *device;
    pm_engine *engine;
    pm_ranks *ranks;
    int64_t keep;              // checkpoints
    pm_number_type model_type; // of model/ and best/
    // Both are called on the thread that writes. The first says whether the folder is still the
    // run's; nothing in it is touched if not. The second gives a checkpoint's recipe, for free().
    bool (*may_write)(void *context, pm_error *err);
    char *(*before_checkpoint)(void *context, const pm_position *position, pm_error *err);
    void *context;
} pm_saver_options;

typedef struct {
    bool checkpoint, best, model; // what to write
    bool training_goes_on;        // if not, nothing is gained by a copy
    pm_position position;
    double validation_loss; // for `best`
} pm_save;

// Of the latest checkpoint that was written while training went on; zeros if there was none.
typedef struct {
    double stall_seconds, write_seconds;
} pm_save_times;

typedef struct pm_saver pm_saver;

pm_saver *pm_saver_open(const pm_saver_options *options, pm_error *err);
void pm_saver_close(pm_saver *saver); // waits for a save that is under way; takes NULL

// Takes the pinned memory for checkpoints now, so that the first save need not: that takes seconds.
void pm_saver_reserve(pm_saver *saver);

// Waits for the save before, and reports its failure. No step may be in flight.
bool pm_saver_save(pm_saver *saver, const pm_save *save, pm_error *err);

bool pm_saver_is_writing(const pm_saver *saver);
bool pm_saver_wait(pm_saver *saver, pm_error *err);  // reports the failure of the last save, once
pm_save_times pm_saver_times(const pm_saver *saver); // after pm_saver_wait

// Clears up after a save that failed or was killed.
bool pm_tidy_saves(const pm_series *series, pm_error *err);

// What best/ holds: step 0 and an infinite loss if there is none.
bool pm_read_best(const char *run, int64_t *step, double *validation_loss, pm_error *err);
