// Checks that the ranks of one launch were asked for the same work. Nothing else would tell a sweep
// from one run, or a stale copy of a store from the real one.
#pragma once

#include "common/options.h"
#include "schema/run.h"
#include "train/ranks/ranks.h"

// Both are collective. Where ranks differ, all fail with one message, and `*all_failed` is set.

// Compares the value of every option in `table` but those named in `own`, which ends with NULL.
// Paths other than the required ones are left out too: a rank may read a local copy.
bool pm_ranks_check_options(pm_ranks *ranks, const pm_option *table, const char *const *own,
                            bool *all_failed, pm_error *err);

bool pm_ranks_check_settings(pm_ranks *ranks, const pm_run_setting *settings, size_t count,
                             bool *all_failed, pm_error *err);
