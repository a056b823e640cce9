// One checkpoint: a Hugging Face folder with the optimizer's state, the position and a checksum of
// every file added. With LoRA it is an adapter's folder, and so holds only what is trained.
#pragma once

#include "train/checkpoint/position.h"
#include "train/hub/folder.h"

enum { PM_CHECKPOINT_BUFFERS = 3 }; // PM_WEIGHTS, PM_MOMENTUM and PM_VARIANCE, which index them

typedef struct {
    const pm_model *model;
    const pm_saved_model *base; // with LoRA
    const pm_tokenizer_record *tokenizer;
    pm_flat buffers[PM_CHECKPOINT_BUFFERS];
    pm_position position;
    const char *recipe; // the text of PM_RECIPE_FILE
} pm_checkpoint;

// Into `folder`, which is created. The first writes the model or the adapter alone.
bool pm_checkpoint_write_weights(const char *folder, const pm_checkpoint *checkpoint,
                                 pm_number_type type, uint64_t *checksum, pm_error *err);
bool pm_checkpoint_write(const char *folder, const pm_checkpoint *checkpoint, pm_error *err);

// Only a failed checksum and a short or missing file are damage. A failure to read or to allocate
// says nothing about the checkpoint.
typedef enum { PM_CHECK_FAILED, PM_CHECK_DAMAGED, PM_CHECK_SOUND } pm_check_result;
typedef enum { PM_CHECK_POSITION, PM_CHECK_ALL_FILES } pm_check_extent;

// Gives the position of a sound checkpoint, and the cause in `err` for any other.
pm_check_result pm_checkpoint_check(const char *folder, pm_check_extent extent,
                                    pm_position *position, pm_error *err);

// What is trained: a frozen base is the caller's to load.
bool pm_checkpoint_load(const char *folder, const pm_model *model, pm_engine *engine,
                        pm_error *err);
