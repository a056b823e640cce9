#include "train/ranks/watchdog.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/progress.h"
#include "common/threads.h"

enum { TICKS_A_SECOND = 20 };

// A rank that only waits for the others is given longer, so that the one at fault speaks first.
static const double WAITING_PATIENCE = 1.25;

struct pm_watchdog {
    pm_launch launch;
    pthread_t thread;
    atomic_bool stopping, waits_for_others;
    atomic_int rank;
    atomic_llong silent_ticks;

    pthread_mutex_t check_lock;
    pm_health_check *check;
    void *check_context;
};

bool pm_fail_on_rank(int rank, pm_error *err) {
    char host[HOST_NAME_MAX + 1] = "";
    (void)gethostname(host, sizeof host - 1);
    return pm_fail_at(err, "rank %d on %s", rank, host);
}

static bool run_check(pm_watchdog *watchdog, pm_error *err) {
    pthread_mutex_lock(&watchdog->check_lock);
    const bool ok = !watchdog->check || watchdog->check(watchdog->check_context, err);
    pthread_mutex_unlock(&watchdog->check_lock);
    return ok;
}

// Counts ticks and reads no clock, since a scheduler may suspend the whole job for hours.
static bool count_tick(pm_watchdog *watchdog, pm_error *err) {
    const bool waits = watchdog->waits_for_others;
    const double limit = watchdog->launch.timeout_seconds * (waits ? WAITING_PATIENCE : 1);
    const double silence = (double)++watchdog->silent_ticks / TICKS_A_SECOND;
    if (limit <= 0 || silence <= limit) return true;
    return pm_fail(err,
                   "%s for %s. The same command resumes; if a step or a save takes that long, "
                   "raise --rank-timeout.",
                   waits ? "the other ranks have not answered"
                         : "its own work, its GPU or a message to its GPU has been stuck",
                   pm_show_duration(limit).text);
}

static void *watch(void *argument) {
    pm_watchdog *watchdog = argument;
    const struct timespec tick = {.tv_nsec = 1000000000 / TICKS_A_SECOND};
    pm_error err;
    do {
        nanosleep(&tick, NULL);
        if (watchdog->stopping) return NULL;
    } while (run_check(watchdog, &err) && count_tick(watchdog, &err));
    pm_fail_on_rank(watchdog->rank, &err);
    watchdog->launch.give_up(&err);
    return NULL;
}

pm_watchdog *pm_watchdog_start(const pm_launch *launch, pm_error *err) {
    pm_watchdog *watchdog = pm_allocate(1, sizeof *watchdog, err);
    if (!watchdog) return NULL;
    *watchdog = (pm_watchdog){.launch = *launch, .check_lock = PTHREAD_MUTEX_INITIALIZER};
    if (pm_start_thread(&watchdog->thread, watch, watchdog, err)) return watchdog;
    free(watchdog);
    return NULL;
}

void pm_watchdog_stop(pm_watchdog *watchdog) {
    if (!watchdog) return;
    watchdog->stopping = true;
    pthread_join(watchdog->thread, NULL);
    free(watchdog);
}

void pm_watchdog_set_rank(pm_watchdog *watchdog, int rank) {
    if (watchdog) watchdog->rank = rank;
}

void pm_watchdog_report(pm_watchdog *watchdog, bool waits_for_others) {
    if (!watchdog) return;
    watchdog->silent_ticks = 0;
    watchdog->waits_for_others = waits_for_others;
}

void pm_watchdog_set_check(pm_watchdog *watchdog, pm_health_check *check, void *context) {
    if (!watchdog) return;
    pthread_mutex_lock(&watchdog->check_lock);
    watchdog->check = check;
    watchdog->check_context = context;
    pthread_mutex_unlock(&watchdog->check_lock);
}
