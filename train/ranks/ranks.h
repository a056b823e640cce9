// The processes of one mpirun or srun launch. Open MPI is loaded only in such a launch; otherwise
// there is one rank, and every call here returns at once. NULL also stands for one rank.
//
// Calls that take `err` are collective: all ranks make them in the same order, on the thread that
// opened the ranks.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

typedef struct pm_ranks pm_ranks;

// Start from {0}, which joins a launch and waits without limit.
typedef struct {
    bool alone; // join nobody; the launcher's place on this machine still picks the GPU
    // Called on another thread when a message is lost, or nothing has moved for `timeout_seconds`
    // (0: no limit). The main thread may be stuck, so it must end the process.
    void (*give_up)(const pm_error *err);
    double timeout_seconds;
} pm_launch;

// Once in a process, before any device is opened.
pm_ranks *pm_ranks_open(const pm_launch *launch, pm_error *err);
// Rank 0 of a launch that is only planned for. The others are taken to give the same values.
pm_ranks *pm_ranks_imagine(int count, int local_count, pm_error *err);
void pm_ranks_close(pm_ranks *ranks); // collective: only where all ranks are ending alike

// For a failure that the other ranks may not share, once its message is printed: ends them all
// with `status`. It returns only where there are no others, having closed `ranks`.
void pm_ranks_abort(pm_ranks *ranks, int status);

// Puts this rank's number and machine before the message, if there are other ranks.
void pm_ranks_name_in(const pm_ranks *ranks, pm_error *err);

bool pm_ranks_launched(const pm_ranks *ranks); // by mpirun or srun, even as the only rank
bool pm_ranks_imagined(const pm_ranks *ranks);
int pm_ranks_count(const pm_ranks *ranks);
int pm_ranks_index(const pm_ranks *ranks);       // from 0
int pm_ranks_local_index(const pm_ranks *ranks); // on this machine, for pm_device_open
int pm_ranks_local_count(const pm_ranks *ranks);

// Each value becomes the largest that any rank gave: how ranks agree to stop or to save.
bool pm_ranks_largest(pm_ranks *ranks, int64_t *values, size_t count, pm_error *err);
bool pm_ranks_broadcast(pm_ranks *ranks, void *bytes, size_t size, pm_error *err); // rank 0's
bool pm_ranks_broadcast_from(pm_ranks *ranks, int root, void *bytes, size_t size, pm_error *err);
bool pm_ranks_sum(pm_ranks *ranks, float *values, size_t count, pm_error *err);
