// Turns every ordinary way of stopping a job into a request that long loops poll: Ctrl-C, a lost
// terminal, a closed pipe, and the signals with which launchers and schedulers end a job or warn
// it.
#pragma once

#include <signal.h>

#include "common/error.h"

void pm_catch_stop_signals(void);   // a second Ctrl-C ends the process at once
void pm_release_stop_signals(void); // they end the process again
int pm_stop_signal(void);           // the first signal that arrived, or 0

// For other threads to block. It lacks SIGPIPE, which goes only to the thread that wrote.
sigset_t pm_stop_signal_set(void);

// Fills `err` with "stopped by <signal>; <way_out>" and exit status 128 + signal. Returns false.
bool pm_fail_stopped(pm_error *err, int signal_number, const char *way_out);
