#include "train/ranks/links.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "common/progress.h"
#include "train/ranks/nccl.h"
#include "train/ranks/open_mpi.h"

bool pm_links_check(const pm_links *links, pm_error *err) {
    if (!links || !links->failed) return true;
    *err = links->failure;
    return false;
}

// A GPU's number says nothing, since Slurm may show each rank its own as number 0. The MIG slices
// of a card have their own UUIDs, but one place on the bus, and NCCL takes them for one GPU.
typedef struct {
    int64_t uuid[2], machine;
    char bus[32];
} gpu_identity;

static bool identify_gpu(const pm_cuda_driver *driver, gpu_identity *own, pm_error *err) {
    int gpu = 0;
    return pm_cuda_succeeded(driver, driver->current_device(&gpu), err) &&
           pm_cuda_succeeded(driver, driver->device_uuid(own->uuid, gpu), err) &&
           pm_cuda_succeeded(driver, driver->device_bus(own->bus, sizeof own->bus - 1, gpu), err);
}

bool pm_survey_gpus(pm_ranks *ranks, const pm_cuda_driver *driver, pm_device_use *use,
                    pm_error *err) {
    const pm_mpi *mpi = pm_ranks_mpi(ranks);
    gpu_identity own = {.machine = pm_ranks_machine(ranks)};
    gpu_identity *all = pm_allocate((size_t)pm_ranks_count(ranks), sizeof *all, err);
    bool ok = all && identify_gpu(driver, &own, err) &&
              pm_mpi_succeeded(mpi,
                               mpi->allgather(&own, sizeof own, mpi->byte_type, all, sizeof own,
                                              mpi->byte_type, mpi->world),
                               "MPI_Allgather", err);
    int64_t of_device = 0, of_card = 0;
    for (int rank = 0; ok && rank < pm_ranks_count(ranks); rank++) {
        const bool same_device = memcmp(all[rank].uuid, own.uuid, sizeof own.uuid) == 0;
        of_device += same_device;
        of_card += same_device ||
                   (all[rank].machine == own.machine && strcmp(all[rank].bus, own.bus) == 0);
    }
    free(all);
    int64_t most[] = {of_device, of_card};
    ok = ok && pm_ranks_largest(ranks, most, PM_COUNT(most), err);
    *use = (pm_device_use){.sharers = (int)most[0], .card_sharers = (int)most[1]};
    return ok;
}

bool pm_survey_devices(pm_ranks *ranks, const pm_device *device, pm_device_use *use,
                       pm_error *err) {
    int64_t most[] = {device->is_gpu, !device->is_gpu, pm_ranks_local_count(ranks)};
    if (!pm_ranks_largest(ranks, most, PM_COUNT(most), err)) return false;
    if (most[0] && most[1])
        return pm_fail(err,
                       "some ranks have a GPU and some have none. Add --device cuda to see why.");
    const int local_ranks = (int)most[2], sharers = device->is_gpu ? 1 : local_ranks;
    *use = (pm_device_use){.sharers = sharers, .card_sharers = sharers};
    if (!device->is_gpu || !pm_ranks_launched(ranks)) return true;
    pm_cuda_driver driver;
    if (pm_ranks_mpi(ranks) && pm_ranks_count(ranks) > 1 &&
        !(pm_cuda_driver_load(&driver, err) && pm_survey_gpus(ranks, &driver, use, err)))
        return false;
    if (use->card_sharers == 1) use->link_bytes = pm_nccl_reserve_bytes(local_ranks);
    return true;
}

pm_links *pm_links_open(pm_ranks *ranks, pm_device *device, int64_t most_floats, pm_error *err) {
    pm_device_use use = {0};
    if (!pm_survey_devices(ranks, device, &use, err)) return NULL;
    if (device->is_gpu && use.card_sharers > 1)
        pm_note("%d ranks share one GPU%s, so they talk through host memory, which is slow. Launch "
                "one rank a GPU.",
                use.card_sharers,
                use.card_sharers > use.sharers ? " as MIG slices, which NCCL cannot join" : "");
    if (!device->is_gpu || use.card_sharers > 1)
        return pm_mpi_links_open(ranks, device, most_floats, err);

    pm_nccl nccl;
    pm_cuda_driver driver;
    if (!pm_nccl_load(&nccl, err) || !pm_cuda_driver_load(&driver, err)) return NULL;
    return pm_nccl_links_open(ranks, &nccl, &driver, device->cuda_stream, err);
}
