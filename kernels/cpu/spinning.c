#include "kernels/cpu/spinning.h"

#include <omp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/threads.h"

static const double LOOK_SECONDS = 0.1, LEAST_QUEUED_SECONDS = 0.02, MOST_QUEUED_SHARE = 0.2;

// Where the kernel keeps no such account, the cores count as busy.
static void add_own_times(double *running_seconds, double *queued_seconds) {
    char line[96] = "0 1e9", *rest;
    FILE *file = fopen("/proc/thread-self/schedstat", "re");
    if (file) {
        if (!fgets(line, sizeof line, file)) line[0] = 0;
        (void)fclose(file);
    }
    *running_seconds += 1e-9 * strtod(line, &rest);
    *queued_seconds += 1e-9 * strtod(rest, NULL);
}

// libgomp reads its settings before `main`. But as its manual says under GOMP_SPINCOUNT, it hardly
// spins while it has more threads than there are cores. This team sleeps, and makes it so.
static void *keep_idle_team(void *size) {
#pragma omp parallel num_threads(*(int *)size)
    for (;;) pause();
    return NULL;
}

static void stop_spinning(void) {
    static atomic_flag stopped = ATOMIC_FLAG_INIT;
    static int team_size;
    if (atomic_flag_test_and_set(&stopped)) return;
    team_size = PM_MAX(omp_get_num_procs() - omp_get_max_threads(), 0) + 2;
    pthread_t thread;
    if (pm_start_thread(&thread, keep_idle_team, &team_size, &(pm_error){0}))
        pthread_detach(thread);
}

void pm_spinning_review(pm_spinning *spinning) {
    const double now = omp_get_wtime();
    if (spinning->settled || now - spinning->looked_at < LOOK_SECONDS) return;
    spinning->settled =
        omp_get_max_threads() == 1 || getenv("OMP_WAIT_POLICY") || getenv("GOMP_SPINCOUNT");
    if (spinning->settled) return;
    double running = 0, queued = 0;
#pragma omp parallel reduction(+ : running, queued)
    add_own_times(&running, &queued);
    const bool busy =
        queued - spinning->queued_seconds >
        PM_MAX(LEAST_QUEUED_SECONDS, MOST_QUEUED_SHARE * (running - spinning->running_seconds));
    *spinning = (pm_spinning){busy, now, running, queued};
    if (busy) stop_spinning();
}
