// The part of Open MPI's binary interface that we use (libmpi.so.40: versions 3 to 5). It is loaded
// at run time, so neither building nor training on one GPU needs MPI. For this folder and its
// tests.
#pragma once

#include "train/ranks/links.h"

typedef void *pm_mpi_handle; // a communicator, a type, an operation or the like

#define PM_MPI_IN_PLACE ((void *)1)
enum { PM_MPI_PROC_NULL = -2, PM_MPI_THREAD_FUNNELED = 1, PM_MPI_COMM_TYPE_SHARED = 0 };

typedef struct {
    int (*init_thread)(int *argc, char ***argv, int required, int *provided);
    int (*finalize)(void);
    int (*abort)(pm_mpi_handle comm, int status);
    int (*error_string)(int code, char *text, int *length);
    int (*set_errhandler)(pm_mpi_handle comm, pm_mpi_handle handler);
    int (*rank)(pm_mpi_handle comm, int *rank);
    int (*size)(pm_mpi_handle comm, int *size);
    int (*split_type)(pm_mpi_handle comm, int type, int key, pm_mpi_handle info,
                      pm_mpi_handle *part);
    int (*free)(pm_mpi_handle *comm);
    int (*bcast)(void *buffer, int count, pm_mpi_handle type, int root, pm_mpi_handle comm);
    int (*allreduce)(const void *sent, void *received, int count, pm_mpi_handle type,
                     pm_mpi_handle operation, pm_mpi_handle comm);
    int (*reduce_scatter_block)(const void *sent, void *received, int received_count,
                                pm_mpi_handle type, pm_mpi_handle operation, pm_mpi_handle comm);
    int (*allgather)(const void *sent, int sent_count, pm_mpi_handle sent_type, void *received,
                     int received_count, pm_mpi_handle received_type, pm_mpi_handle comm);
    int (*sendrecv)(const void *sent, int sent_count, pm_mpi_handle sent_type, int to, int sent_tag,
                    void *received, int received_count, pm_mpi_handle received_type, int from,
                    int received_tag, pm_mpi_handle comm, void *status);

    pm_mpi_handle world, errors_return, no_info, sum, max;
    pm_mpi_handle byte_type, int64_type, float_type, double_type;
} pm_mpi;

bool pm_mpi_load(pm_mpi *mpi, pm_error *err);
bool pm_mpi_succeeded(const pm_mpi *mpi, int code, const char *call, pm_error *err);

const pm_mpi *pm_ranks_mpi(const pm_ranks *ranks); // NULL unless the ranks were joined
int pm_ranks_machine(const pm_ranks *ranks);       // the lowest rank on this machine

pm_links *pm_mpi_links_open(pm_ranks *ranks, pm_device *device, int64_t most_floats, pm_error *err);
