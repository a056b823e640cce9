// The checkpoints of one run, in its checkpoints/, which may be a link to another disk.
#pragma once

#include "train/checkpoint/checkpoint.h"
#include "train/checkpoint/paths.h"

// A checkpoint is the run's if its position has one of the marks. `marks` is released by free().
typedef struct {
    const char *run;
    uint64_t *marks;
    size_t mark_count, mark_capacity;
} pm_series;

bool pm_series_add_mark(pm_series *series, uint64_t mark, pm_error *err);

// Where a checkpoint is written, before it is renamed to its pm_checkpoint_path.
pm_path pm_series_draft(const pm_series *series);

// ---- These change nothing

// The newest step with a folder, sound or not; 0 if there is none.
bool pm_series_newest(const char *run, int64_t *step, pm_error *err);

// Refuses a checkpoint of another run.
bool pm_series_check_marks(const pm_series *series, pm_error *err);

// The newest checkpoint whose checksums hold; `position->step` is 0 if the run has none. Newer,
// damaged ones are noted. It fails if all are damaged, or if one could not be checked.
bool pm_series_find(const pm_series *series, pm_position *position, pm_error *err);

// ---- Where these remove a checkpoint that holds other files too, those stay, in kept-STEP

// Renames the checkpoints past `step`, which pm_series_find has found damaged.
bool pm_series_set_aside(const pm_series *series, int64_t step, pm_error *err);

// Removes all of the run's but the newest `keep`.
bool pm_series_prune(const pm_series *series, int64_t keep, pm_error *err);

// Removes all, the damaged ones too.
bool pm_series_clear(const pm_series *series, pm_error *err);

// Clears up after a crash in a save or a removal.
bool pm_series_tidy(const pm_series *series, pm_error *err);
