// Records a run in run.db and for TensorBoard, on a thread of its own, about once a second.
// Neither a slow disk nor a reader that holds run.db makes training wait: rows are kept until they
// can be written.
//
// Every call takes a NULL journal and does nothing, for the ranks that do not log.
#pragma once

#include "schema/run.h"
#include "train/run/folder.h"

typedef struct pm_journal pm_journal;

// Drops the rows past `steps_done`. `folder` and `settings` must outlive the journal.
pm_journal *pm_journal_open(const pm_run_folder *folder, int64_t steps_done,
                            pm_run_setting *settings, size_t setting_count, pm_error *err);

// Both fail once the thread has found that the folder is no longer the run's. The sources' names
// must outlive the journal.
bool pm_journal_add_step(pm_journal *journal, const pm_run_step *row, pm_error *err);
bool pm_journal_add_eval(pm_journal *journal, const pm_run_eval *row, pm_run_source_eval *sources,
                         size_t source_count, pm_error *err);

// Tries once to write the rows so far, on the calling thread, which may be any.
void pm_journal_flush(pm_journal *journal);

// Writes what is left, the profile and the run's `state`, and frees the journal.
bool pm_journal_close(pm_journal *journal, const char *state, pm_run_operator *profile,
                      size_t operator_count, pm_error *err);
