#include "common/signals.h"

#include <stdatomic.h>
#include <stddef.h>
#include <time.h>

#include "common/memory.h"

// A wrapper such as timeout or uv passes on a signal that its whole process group got as well.
enum { ECHO_MILLISECONDS = 500 };

static const struct {
    const char *name;
    int number;
    bool may_be_ignored; // by whoever started us, as nohup does, so that the job outlives the cause
} stop_signals[] = {
    {"SIGINT", SIGINT, false},  {"SIGTERM", SIGTERM, false}, {"SIGUSR1", SIGUSR1, false},
    {"SIGUSR2", SIGUSR2, true}, {"SIGHUP", SIGHUP, true},    {"SIGPIPE", SIGPIPE, true},
    {"SIGXCPU", SIGXCPU, true},
};

static atomic_int arrived;
static atomic_llong interrupted_at; // in milliseconds

static void end_on_second_interrupt(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    long long now = 1000LL * time.tv_sec + time.tv_nsec / 1000000, first = 0;
    if (atomic_compare_exchange_strong(&interrupted_at, &first, now)) return;
    if (now - first < ECHO_MILLISECONDS) return;
    signal(SIGINT, SIG_DFL);
    raise(SIGINT);
}

static void note_signal(int signal_number) {
    if (signal_number == SIGINT) end_on_second_interrupt();
    int none = 0;
    atomic_compare_exchange_strong(&arrived, &none, signal_number);
}

void pm_catch_stop_signals(void) {
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART}, before;
    sigemptyset(&action.sa_mask);
    for (size_t i = 0; i < PM_COUNT(stop_signals); i++) {
        sigaction(stop_signals[i].number, NULL, &before);
        if (stop_signals[i].may_be_ignored && before.sa_handler == SIG_IGN) continue;
        sigaction(stop_signals[i].number, &action, NULL);
    }
}

sigset_t pm_stop_signal_set(void) {
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < PM_COUNT(stop_signals); i++) sigaddset(&set, stop_signals[i].number);
    sigdelset(&set, SIGPIPE);
    return set;
}

void pm_release_stop_signals(void) {
    struct sigaction current;
    for (size_t i = 0; i < PM_COUNT(stop_signals); i++) {
        sigaction(stop_signals[i].number, NULL, &current);
        if (current.sa_handler == note_signal) signal(stop_signals[i].number, SIG_DFL);
    }
}

int pm_stop_signal(void) {
    return arrived;
}

static const char *signal_name(int signal_number) {
    for (size_t i = 0; i < PM_COUNT(stop_signals); i++)
        if (stop_signals[i].number == signal_number) return stop_signals[i].name;
    return "a signal";
}

bool pm_fail_stopped(pm_error *err, int signal_number, const char *way_out) {
    pm_fail(err, "stopped by %s; %s", signal_name(signal_number), way_out);
    err->status = PM_EXIT_SIGNAL + signal_number;
    return false;
}
