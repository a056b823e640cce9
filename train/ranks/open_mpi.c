#include "train/ranks/open_mpi.h"

#include "common/library.h"
#include "common/memory.h"

enum { MAX_ERROR_STRING = 256 };

bool pm_mpi_load(pm_mpi *mpi, pm_error *err) {
    const pm_symbol symbols[] = {
        {"MPI_Init_thread", (void *)&mpi->init_thread},
        {"MPI_Finalize", (void *)&mpi->finalize},
        {"MPI_Abort", (void *)&mpi->abort},
        {"MPI_Error_string", (void *)&mpi->error_string},
        {"MPI_Comm_set_errhandler", (void *)&mpi->set_errhandler},
        {"MPI_Comm_rank", (void *)&mpi->rank},
        {"MPI_Comm_size", (void *)&mpi->size},
        {"MPI_Comm_split_type", (void *)&mpi->split_type},
        {"MPI_Comm_free", (void *)&mpi->free},
        {"MPI_Bcast", (void *)&mpi->bcast},
        {"MPI_Allreduce", (void *)&mpi->allreduce},
        {"MPI_Reduce_scatter_block", (void *)&mpi->reduce_scatter_block},
        {"MPI_Allgather", (void *)&mpi->allgather},
        {"MPI_Sendrecv", (void *)&mpi->sendrecv},
        {"ompi_mpi_comm_world", (void *)&mpi->world},
        {"ompi_mpi_errors_return", (void *)&mpi->errors_return},
        {"ompi_mpi_info_null", (void *)&mpi->no_info},
        {"ompi_mpi_op_sum", (void *)&mpi->sum},
        {"ompi_mpi_op_max", (void *)&mpi->max},
        {"ompi_mpi_byte", (void *)&mpi->byte_type},
        {"ompi_mpi_int64_t", (void *)&mpi->int64_type},
        {"ompi_mpi_float", (void *)&mpi->float_type},
        {"ompi_mpi_double", (void *)&mpi->double_type},
    };
    return pm_load_library("libmpi.so.40", PM_LIBRARY_GLOBAL, symbols, PM_COUNT(symbols), err) ||
           pm_fail_at(err,
                      "several ranks need Open MPI 3 or newer, installed or on LD_LIBRARY_PATH");
}

bool pm_mpi_succeeded(const pm_mpi *mpi, int code, const char *call, pm_error *err) {
    if (code == 0) return true;
    char text[MAX_ERROR_STRING + 1] = "";
    int length = 0;
    mpi->error_string(code, text, &length);
    return pm_fail(err, "%s: %s. Another rank may have failed: look for its message.", call, text);
}
