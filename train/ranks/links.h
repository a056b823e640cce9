// Carries device memory between ranks: by NCCL where each rank has a GPU of its own, and otherwise
// by MPI through host memory.
//
// A call takes its place in the device's queue. Like an operator it returns nothing: the links keep
// their first failure. Each rank issues its swaps, then the calls that involve all ranks, in an
// order that all ranks share.
#pragma once

#include "kernels/kernels.h"
#include "train/ranks/ranks.h"

enum { PM_NO_RANK = -1 };

typedef struct pm_links pm_links;
struct pm_links {
    // Sends to one rank while receiving from another; either may be PM_NO_RANK.
    void (*swap)(pm_links *links, const float *sent, int to, float *received, int from,
                 int64_t count);
    void (*sum)(pm_links *links, double *values, int64_t count); // over all ranks

    // In place on `values` [ranks, slice_count], of which this rank owns one slice. These two may
    // run beside the operators that follow them, until `join`.
    void (*start_reduce_scatter)(pm_links *links, float *values, int64_t slice_count);
    void (*start_all_gather)(pm_links *links, float *values, int64_t slice_count);
    void (*join)(pm_links *links);

    void (*close)(pm_links *links);

    bool failed;
    pm_error failure;
};

// Collective. No call may move more than `most_floats`, which is below 2^31.
pm_links *pm_links_open(pm_ranks *ranks, pm_device *device, int64_t most_floats, pm_error *err);
bool pm_links_check(const pm_links *links, pm_error *err); // takes NULL

// How the ranks use their devices. It is the same on every rank.
typedef struct {
    int sharers;        // the most ranks that take memory from any one device
    int card_sharers;   // the same for whole cards, of which MIG makes several devices
    int64_t link_bytes; // what the links may take of a device, beside their callers' buffers
} pm_device_use;

// Collective. Fails unless all ranks have the same kind of device.
bool pm_survey_devices(pm_ranks *ranks, const pm_device *device, pm_device_use *use, pm_error *err);
