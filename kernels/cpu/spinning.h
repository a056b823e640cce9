// OpenMP's threads spin while they wait for each other. On idle cores that is fastest; on busy ones
// they burn the time that the awaited thread needs, and run many times slower than one thread. This
// stops the spinning once the threads are seen to queue for cores. No result depends on it.
#pragma once

#include <stdbool.h>

// Start from {0}.
typedef struct {
    bool settled;
    double looked_at, running_seconds, queued_seconds;
} pm_spinning;

// Cheap enough for every micro-batch. It leaves a user's OMP_WAIT_POLICY or GOMP_SPINCOUNT alone.
void pm_spinning_review(pm_spinning *spinning);
