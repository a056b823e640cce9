// Where things lie in a run's folder, and how a folder in it is replaced without ever being
// half-written under its own name.
#pragma once

#include <limits.h>
#include <stdint.h>

#include "common/json.h"

#define PM_RUN_FILE "run.json"
#define PM_RUN_STORE "run.db"
#define PM_MODEL_FOLDER "model"
#define PM_BEST_FOLDER "best"
#define PM_CHECKPOINTS_FOLDER "checkpoints"
#define PM_DRAFT_FOLDER ".partial" // what is being written or deleted
#define PM_LOCK_FILE ".lock"

// Returned by value. Every path in a run's folder fits if that is no longer than PM_LONGEST_RUN.
typedef struct {
    char text[PATH_MAX];
} pm_path;
enum { PM_LONGEST_RUN = PATH_MAX - 1024 };

pm_path pm_path_in(const char *folder, const char *name);
pm_path pm_checkpoint_path(const char *run, int64_t step);

// Finishes the writer's text and writes it, whole or not at all.
bool pm_write_json_file(const char *path, pm_json_writer *writer, pm_error *err);

// Makes the draft folder into `run`/`name`, in place of any folder that is there.
bool pm_publish_draft(const char *run, const char *name, pm_error *err);

// Removes `path`, which lies in `run`. It vanishes at once, however long its files take to go.
bool pm_discard(const char *run, const char *path, pm_error *err);

// Clears up after a crash in either of those.
bool pm_tidy_run(const char *run, pm_error *err);
