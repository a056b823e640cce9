// Ends a rank that would wait for ever. A lost message can leave the main thread inside any call of
// MPI, NCCL or CUDA, so a thread of its own looks for failures and keeps the time. For this folder
// and its tests.
#pragma once

#include "train/ranks/ranks.h"

typedef struct pm_watchdog pm_watchdog;

// Calls `launch->give_up` when a check fails, or after `launch->timeout_seconds` without a report.
// Time during which the process is suspended does not count.
pm_watchdog *pm_watchdog_start(const pm_launch *launch, pm_error *err);
void pm_watchdog_stop(pm_watchdog *watchdog);

// These take NULL, as pm_watchdog_stop does.
void pm_watchdog_set_rank(pm_watchdog *watchdog, int rank);

// Says that the main thread got further, and whether it will now wait for other ranks on the host.
void pm_watchdog_report(pm_watchdog *watchdog, bool waits_for_others);

// `check` runs on the watchdog's thread a few times a second. Once it has been replaced, by NULL
// for none, it is not running.
typedef bool pm_health_check(void *context, pm_error *err);
void pm_watchdog_set_check(pm_watchdog *watchdog, pm_health_check *check, void *context);

pm_watchdog *pm_ranks_watchdog(const pm_ranks *ranks); // NULL if none watches

// Puts "rank N on HOST: " before the message. Returns false.
bool pm_fail_on_rank(int rank, pm_error *err);
