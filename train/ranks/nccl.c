#include "train/ranks/nccl.h"

#include <stdlib.h>

#include "common/library.h"
#include "common/memory.h"

#define MIB (INT64_C(1) << 20)
#define COLLECTIVE_BYTES (1024 * MIB)
#define PEER_CHANNEL_BYTES (12 * MIB) // 10 MiB at one end and 2 at the other, in each direction
#define PEER_CHANNELS "4"

enum { MOST_PEER_CHANNELS = 64 };

bool pm_nccl_limit_channels(pm_error *err) {
    return setenv("NCCL_MAX_P2P_NCHANNELS", PEER_CHANNELS, false) == 0 ||
           pm_fail_errno(err, "cannot set NCCL_MAX_P2P_NCHANNELS");
}

static long number_in(const char *variable, const char *fallback) {
    const char *text = getenv(variable);
    return strtol(text ? text : fallback, NULL, 10);
}

// Peers in other machines share one set of buffers. NCCL rounds the channels up to a power of two.
int64_t pm_nccl_reserve_bytes(int local_ranks) {
    const long asked = PM_MAX(number_in("NCCL_MAX_P2P_NCHANNELS", PEER_CHANNELS),
                              number_in("NCCL_MIN_P2P_NCHANNELS", "1"));
    int64_t channels = 1;
    while (channels < PM_MIN(asked, MOST_PEER_CHANNELS)) channels *= 2;
    return COLLECTIVE_BYTES + (local_ranks - 1) * channels * PEER_CHANNEL_BYTES;
}

bool pm_nccl_load(pm_nccl *nccl, pm_error *err) {
    const pm_symbol symbols[] = {
        {"ncclGetUniqueId", (void *)&nccl->get_unique_id},
        {"ncclCommInitRank", (void *)&nccl->init_rank},
        {"ncclCommDestroy", (void *)&nccl->destroy},
        {"ncclCommAbort", (void *)&nccl->abort},
        {"ncclCommGetAsyncError", (void *)&nccl->async_error},
        {"ncclGetErrorString", (void *)&nccl->error_string},
        {"ncclGroupStart", (void *)&nccl->group_start},
        {"ncclGroupEnd", (void *)&nccl->group_end},
        {"ncclSend", (void *)&nccl->send},
        {"ncclRecv", (void *)&nccl->recv},
        {"ncclAllReduce", (void *)&nccl->all_reduce},
        {"ncclReduceScatter", (void *)&nccl->reduce_scatter},
        {"ncclAllGather", (void *)&nccl->all_gather},
    };
    return pm_load_library("libnccl.so.2", PM_LIBRARY_GLOBAL, symbols, PM_COUNT(symbols), err) ||
           pm_fail_at(
               err,
               "GPUs under mpirun or srun need NCCL 2.7 or newer, installed or on LD_LIBRARY_PATH");
}

bool pm_cuda_driver_load(pm_cuda_driver *driver, pm_error *err) {
    const pm_symbol symbols[] = {
        {"cuCtxGetDevice", (void *)&driver->current_device},
        {"cuDeviceGetUuid_v2", (void *)&driver->device_uuid},
        {"cuDeviceGetPCIBusId", (void *)&driver->device_bus},
        {"cuGetErrorString", (void *)&driver->error_string},
        {"cuStreamCreateWithPriority", (void *)&driver->create_stream},
        {"cuStreamSynchronize", (void *)&driver->synchronize_stream},
        {"cuStreamDestroy_v2", (void *)&driver->destroy_stream},
        {"cuEventCreate", (void *)&driver->create_event},
        {"cuEventRecord", (void *)&driver->record_event},
        {"cuStreamWaitEvent", (void *)&driver->wait_for_event},
        {"cuEventDestroy_v2", (void *)&driver->destroy_event},
    };
    return pm_load_library("libcuda.so.1", PM_LIBRARY_GLOBAL, symbols, PM_COUNT(symbols), err);
}

bool pm_cuda_succeeded(const pm_cuda_driver *driver, int code, pm_error *err) {
    if (code == 0) return true;
    const char *text = NULL;
    driver->error_string(code, &text);
    return pm_fail(err, "CUDA: %s. Check the card with nvidia-smi.", text ? text : "unknown error");
}
