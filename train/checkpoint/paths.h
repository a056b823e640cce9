// Where things lie in a run's folder.
#pragma once

#include <limits.h>
#include <stdint.h>

#include "common/json.h"

#define PM_RUN_FILE "run.json"
#define PM_RUN_STORE "run.db"
#define PM_PARENT_FILE "branched-from.json"
#define PM_MODEL_FOLDER "model"
#define PM_ADAPTER_FOLDER "adapter"
#define PM_BEST_FOLDER "best"
#define PM_CHECKPOINTS_FOLDER "checkpoints"
#define PM_LOCK_FILE ".lock"

// In a model's folder or a checkpoint, beside Hugging Face's files. The moments lie in a folder of
// their own, since some tools load every *.safetensors that they see.
#define PM_BEST_FILE "validation.json"
#define PM_POSITION_FILE "position.json"
#define PM_RECIPE_FILE "recipe.json"
#define PM_CHECKSUMS_FILE "checksums.txt"
#define PM_OPTIMIZER_FOLDER "optimizer"
#define PM_MOMENTUM_FILE PM_OPTIMIZER_FOLDER "/momentum.safetensors"
#define PM_VARIANCE_FILE PM_OPTIMIZER_FOLDER "/variance.safetensors"

// Returned by value. Every path in a run's folder fits if that is no longer than PM_LONGEST_RUN.
typedef struct {
    char text[PATH_MAX];
} pm_path;
enum { PM_LONGEST_RUN = PATH_MAX - 1024 };

pm_path pm_path_in(const char *folder, const char *name);
pm_path pm_checkpoint_path(const char *run, int64_t step);

// `run`/checkpoints/`prefix`-00000500; a checkpoint's own prefix is "step".
pm_path pm_numbered_path(const char *run, const char *prefix, int64_t step);

// Finishes the writer's text and writes it, whole or not at all.
bool pm_write_json_file(const char *path, pm_json_writer *writer, pm_error *err);
