// run.json, which says whose a folder is. It is the first file that a run writes, and the last.
#pragma once

#include "train/checkpoint/series.h"
#include "train/run/settings.h"
#include "train/run/summary.h"

// What the file holds beside the run's identity, its marks and, once it is finished, its summary.
typedef struct {
    int64_t model_steps; // that model/ was trained for; 0 if the run has not written it
    uint64_t trainer; // a random number of the process that last took the folder; 0 once it is done
} pm_run_state;

// The parsed file. Refuses one that another program or a newer release wrote.
json_object *pm_run_file_read(const char *run, pm_error *err);

pm_run_state pm_run_file_state(json_object *file);
bool pm_run_file_marks(json_object *file, pm_series *series, pm_error *err); // adds them

// `summary` is NULL while the run is under way.
bool pm_run_file_write(const pm_series *series, const pm_settings *identity, pm_run_state state,
                       const pm_train_summary *summary, pm_error *err);
