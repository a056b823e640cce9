// Whose a run's folder is, and what a command should do with it. For rank 0 alone.
#pragma once

#include "common/files.h"
#include "train/run/options.h"
#include "train/run/run_file.h"

typedef enum {
    PM_START_FRESH,
    PM_START_BRANCHED,
    PM_START_RESUMED,
    PM_START_UP_TO_DATE
} pm_start_kind;

// Holds no pointer, so that it can be sent to the other ranks.
typedef struct {
    pm_start_kind kind;
    uint64_t mark;        // for the checkpoints to come
    pm_position position; // PM_START_RESUMED, and PM_START_BRANCHED, which a fresh start may become
    pm_train_summary summary; // PM_START_UP_TO_DATE
    int64_t best_step;
    double best_loss;
} pm_start;

// Start from the first three members, which say what is asked for.
typedef struct {
    const pm_train_options *options;
    const pm_settings *identity;
    int64_t steps;

    bool existed, holds_run;
    pm_series series;
    pm_run_state state;
    pm_lock *lock;
} pm_run_folder;

// The one decision, of the real command and of --dry-run: start, resume, up to date, or a refusal.
// Without --force it refuses another run; even with it, whatever a run would replace and pm-train
// did not write. If there is work to do, it takes the folder's lock and clears up after a crash;
// for --dry-run it writes nothing.
bool pm_folder_decide(pm_run_folder *folder, pm_start *start, pm_error *err);

// Marks the run as under way. With --force, first removes what an earlier run wrote, and no more.
bool pm_folder_begin(pm_run_folder *folder, const pm_start *start, pm_error *err);

// After pm_folder_begin, from any thread: fails once the folder has been removed, moved or taken by
// another trainer. Nothing in it may be touched then.
bool pm_folder_check_held(const pm_run_folder *folder, pm_error *err);

bool pm_folder_finish(pm_run_folder *folder, const pm_train_summary *summary, pm_error *err);

// Also for a folder of zeros. One that was made for this run and stayed empty is removed.
void pm_folder_close(pm_run_folder *folder);
