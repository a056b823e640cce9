// Links by MPI through host memory, for CPUs and for ranks that share a GPU. Each call waits for
// the device and is complete when it returns.
#include <stdlib.h>

#include "common/memory.h"
#include "train/ranks/links.h"
#include "train/ranks/open_mpi.h"
#include "train/ranks/watchdog.h"

typedef struct {
    pm_links links;
    const pm_mpi *mpi;
    pm_watchdog *watchdog;
    pm_device *device;
    int ranks, rank;
    void *outgoing, *incoming; // pinned
} mpi_links;

static size_t float_bytes(int64_t count) {
    return (size_t)count * sizeof(float);
}

// The wait also covers the last call's copy out of `incoming`.
static bool fetch(mpi_links *self, const void *from, size_t bytes) {
    if (self->links.failed) return false;
    if (bytes > 0) self->device->kernels->copy(self->device, self->outgoing, from, bytes);
    self->links.failed = !pm_device_finish(self->device, &self->links.failure);
    pm_watchdog_report(self->watchdog, true);
    return !self->links.failed;
}

static void deliver(mpi_links *self, int code, const char *call, void *to, size_t bytes) {
    pm_watchdog_report(self->watchdog, false);
    self->links.failed = !pm_mpi_succeeded(self->mpi, code, call, &self->links.failure);
    if (!self->links.failed && bytes > 0)
        self->device->kernels->copy(self->device, to, self->incoming, bytes);
}

static void swap(pm_links *links, const float *sent, int to, float *received, int from,
                 int64_t count) {
    mpi_links *self = (mpi_links *)links;
    const pm_mpi *mpi = self->mpi;
    if (!fetch(self, sent, to == PM_NO_RANK ? 0 : float_bytes(count))) return;
    const int code = mpi->sendrecv(
        self->outgoing, (int)count, mpi->float_type, to == PM_NO_RANK ? PM_MPI_PROC_NULL : to, 0,
        self->incoming, (int)count, mpi->float_type, from == PM_NO_RANK ? PM_MPI_PROC_NULL : from,
        0, mpi->world, NULL);
    deliver(self, code, "MPI_Sendrecv", received, from == PM_NO_RANK ? 0 : float_bytes(count));
}

static void sum(pm_links *links, double *values, int64_t count) {
    mpi_links *self = (mpi_links *)links;
    const pm_mpi *mpi = self->mpi;
    const size_t bytes = (size_t)count * sizeof *values;
    if (!fetch(self, values, bytes)) return;
    const int code = mpi->allreduce(self->outgoing, self->incoming, (int)count, mpi->double_type,
                                    mpi->sum, mpi->world);
    deliver(self, code, "MPI_Allreduce", values, bytes);
}

static void reduce_scatter(pm_links *links, float *values, int64_t slice_count) {
    mpi_links *self = (mpi_links *)links;
    const pm_mpi *mpi = self->mpi;
    if (!fetch(self, values, float_bytes(self->ranks * slice_count))) return;
    const int code = mpi->reduce_scatter_block(self->outgoing, self->incoming, (int)slice_count,
                                               mpi->float_type, mpi->sum, mpi->world);
    deliver(self, code, "MPI_Reduce_scatter_block", values + self->rank * slice_count,
            float_bytes(slice_count));
}

static void all_gather(pm_links *links, float *values, int64_t slice_count) {
    mpi_links *self = (mpi_links *)links;
    const pm_mpi *mpi = self->mpi;
    if (!fetch(self, values + self->rank * slice_count, float_bytes(slice_count))) return;
    const int code = mpi->allgather(self->outgoing, (int)slice_count, mpi->float_type,
                                    self->incoming, (int)slice_count, mpi->float_type, mpi->world);
    deliver(self, code, "MPI_Allgather", values, float_bytes(self->ranks * slice_count));
}

static void join(pm_links *links) {
    (void)links;
}

static void close_links(pm_links *links) {
    mpi_links *self = (mpi_links *)links;
    self->device->kernels->release(self->device, PM_PINNED_MEMORY, self->outgoing);
    free(self);
}

pm_links *pm_mpi_links_open(pm_ranks *ranks, pm_device *device, int64_t most_floats,
                            pm_error *err) {
    mpi_links *self = pm_allocate(1, sizeof *self, err);
    if (!self) return NULL;
    *self = (mpi_links){.links = {.swap = swap,
                                  .sum = sum,
                                  .start_reduce_scatter = reduce_scatter,
                                  .start_all_gather = all_gather,
                                  .join = join,
                                  .close = close_links},
                        .mpi = pm_ranks_mpi(ranks),
                        .watchdog = pm_ranks_watchdog(ranks),
                        .device = device,
                        .ranks = pm_ranks_count(ranks),
                        .rank = pm_ranks_index(ranks)};
    const size_t bytes = float_bytes(pm_round_up(most_floats, PM_PARAMETER_BLOCK));
    self->outgoing = device->kernels->allocate(device, PM_PINNED_MEMORY, 2 * bytes, err);
    if (!self->outgoing) {
        free(self);
        return NULL;
    }
    self->incoming = (char *)self->outgoing + bytes;
    return &self->links;
}
