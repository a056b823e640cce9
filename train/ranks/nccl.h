// The part of NCCL's binary interface that we use (2.7 and newer), with the few CUDA driver calls
// that give it a stream. Both are loaded at run time. For this folder and its tests only.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "train/ranks/links.h"

typedef struct {
    char bytes[128];
} pm_nccl_id;

enum { PM_NCCL_SUM = 0, PM_NCCL_FLOAT32 = 7, PM_NCCL_FLOAT64 = 8, PM_NCCL_IN_PROGRESS = 7 };
enum { PM_CU_STREAM_NON_BLOCKING = 1, PM_CU_EVENT_DISABLE_TIMING = 2 };

// All return 0 for success. Communicators, streams and events are opaque pointers.
typedef struct {
    int (*get_unique_id)(pm_nccl_id *id);
    int (*init_rank)(void **comm, int ranks, pm_nccl_id id, int rank);
    int (*destroy)(void *comm);
    int (*abort)(void *comm);
    int (*async_error)(void *comm, int *error);
    const char *(*error_string)(int code);
    int (*group_start)(void);
    int (*group_end)(void);
    int (*send)(const void *sent, size_t count, int type, int peer, void *comm, void *stream);
    int (*recv)(void *received, size_t count, int type, int peer, void *comm, void *stream);
    int (*all_reduce)(const void *sent, void *received, size_t count, int type, int operation,
                      void *comm, void *stream);
    int (*reduce_scatter)(const void *sent, void *received, size_t received_count, int type,
                          int operation, void *comm, void *stream);
    int (*all_gather)(const void *sent, void *received, size_t sent_count, int type, void *comm,
                      void *stream);
} pm_nccl;

typedef struct {
    int (*current_device)(int *device);
    int (*device_uuid)(int64_t uuid[2], int device);
    int (*device_bus)(char *text, int bytes, int device);
    int (*error_string)(int code, const char **text);
    int (*create_stream)(void **stream, unsigned flags, int priority);
    int (*synchronize_stream)(void *stream);
    int (*destroy_stream)(void *stream);
    int (*create_event)(void **event, unsigned flags);
    int (*record_event)(void *event, void *stream);
    int (*wait_for_event)(void *stream, void *event, unsigned flags);
    int (*destroy_event)(void *event);
} pm_cuda_driver;

// At the first message to a peer in the same machine, NCCL takes buffers for each of its channels:
// up to 384 MiB a peer, in mid-run. States are small, so this lowers NCCL_MAX_P2P_NCHANNELS unless
// the user has set it. It must come before any other thread reads the environment.
bool pm_nccl_limit_channels(pm_error *err);
int64_t pm_nccl_reserve_bytes(int local_ranks); // all that NCCL may take of one GPU

bool pm_nccl_load(pm_nccl *nccl, pm_error *err);
bool pm_cuda_driver_load(pm_cuda_driver *driver, pm_error *err);
bool pm_cuda_succeeded(const pm_cuda_driver *driver, int code, pm_error *err);

// Collective: pm_survey_devices for ranks that each have a current GPU.
bool pm_survey_gpus(pm_ranks *ranks, const pm_cuda_driver *driver, pm_device_use *use,
                    pm_error *err);

// Collective. The GPU that `operator_stream` belongs to is this thread's current one.
pm_links *pm_nccl_links_open(pm_ranks *ranks, const pm_nccl *nccl, const pm_cuda_driver *driver,
                             void *operator_stream, pm_error *err);
