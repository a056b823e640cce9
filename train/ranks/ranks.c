#include "train/ranks/ranks.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/memory.h"
#include "common/progress.h"
#include "train/ranks/nccl.h"
#include "train/ranks/open_mpi.h"
#include "train/ranks/watchdog.h"

struct pm_ranks {
    bool joined, imagined;
    int count, index, local_count, local_index, machine;
    pm_mpi mpi;
    pm_watchdog *watchdog;
};

enum { MOST_ITEMS_A_CALL = 1 << 28 }; // MPI counts are ints

static long number_in(const char *variable) {
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

// How many processes the launcher says that it started, or 0 without one. srun with one task is
// how a job on one GPU is run, and needs no MPI.
static long launched_count(void) {
    const long open_mpi = number_in("OMPI_COMM_WORLD_SIZE");
    if (open_mpi > 0) return open_mpi;
    const long others = PM_MAX(number_in("SLURM_STEP_NUM_TASKS"), number_in("PMI_SIZE"));
    return others > 1 ? others : 0;
}

// The launchers may be nested, as mpirun is in an sbatch script; the innermost comes first.
static int number_from_launcher(const char *const variables[3]) {
    for (int i = 0; i < 3; i++)
        if (getenv(variables[i])) return (int)PM_MIN(PM_MAX(number_in(variables[i]), 0), INT_MAX);
    return 0;
}

static const char *const rank_variables[] = {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"};
static const char *const local_rank_variables[] = {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
                                                   "SLURM_LOCALID"};

// Only a warning, since a Python job under torchrun may well call pm-train as a program of its own.
static void warn_of_torchrun(void) {
    const long count = getenv("TORCHELASTIC_RUN_ID") ? number_in("WORLD_SIZE") : 0;
    if (count > 1)
        pm_note("warning: torchrun started %ld processes, but cannot join them, so this one trains "
                "alone. Launch with mpirun -np %ld or srun --mpi=pmix, or add --alone.",
                count, count);
}

static bool find_place(const pm_mpi *mpi, pm_mpi_handle comm, int *index, int *count,
                       pm_error *err) {
    return pm_mpi_succeeded(mpi, mpi->rank(comm, index), "MPI_Comm_rank", err) &&
           pm_mpi_succeeded(mpi, mpi->size(comm, count), "MPI_Comm_size", err);
}

static bool join_launch(pm_ranks *ranks, long expected, pm_error *err) {
    const pm_mpi *mpi = &ranks->mpi;
    int provided = 0;
    pm_mpi_handle machine = NULL;
    if (!pm_mpi_load(&ranks->mpi, err) ||
        !pm_mpi_succeeded(mpi, mpi->init_thread(NULL, NULL, PM_MPI_THREAD_FUNNELED, &provided),
                          "MPI_Init_thread", err) ||
        !pm_mpi_succeeded(mpi, mpi->set_errhandler(mpi->world, mpi->errors_return),
                          "MPI_Comm_set_errhandler", err) ||
        !find_place(mpi, mpi->world, &ranks->index, &ranks->count, err))
        return false;
    if (ranks->count != expected)
        return pm_fail(
            err,
            "%ld processes were launched, but MPI joined only %d. Launch with Open MPI's "
            "mpirun, or with srun --mpi=pmix. For separate runs, add --alone.",
            expected, ranks->count);
    ranks->machine = ranks->index;
    return pm_mpi_succeeded(mpi,
                            mpi->split_type(mpi->world, PM_MPI_COMM_TYPE_SHARED, ranks->index,
                                            mpi->no_info, &machine),
                            "MPI_Comm_split_type", err) &&
           find_place(mpi, machine, &ranks->local_index, &ranks->local_count, err) &&
           pm_mpi_succeeded(
               mpi, mpi->bcast(&ranks->machine, sizeof ranks->machine, mpi->byte_type, 0, machine),
               "MPI_Bcast", err) &&
           pm_mpi_succeeded(mpi, mpi->free(&machine), "MPI_Comm_free", err);
}

static bool join_watched(pm_ranks *ranks, const pm_launch *launch, long expected, pm_error *err) {
    if (!pm_nccl_limit_channels(err)) return false;
    if (launch->give_up && expected > 1 && !(ranks->watchdog = pm_watchdog_start(launch, err)))
        return false;
    pm_watchdog_set_rank(ranks->watchdog, number_from_launcher(rank_variables));
    pm_watchdog_report(ranks->watchdog, true);
    ranks->joined = join_launch(ranks, expected, err);
    pm_watchdog_set_rank(ranks->watchdog, ranks->index);
    pm_watchdog_report(ranks->watchdog, false);
    return ranks->joined;
}

pm_ranks *pm_ranks_open(const pm_launch *launch, pm_error *err) {
    pm_ranks *ranks = pm_allocate(1, sizeof *ranks, err);
    if (!ranks) return NULL;
    *ranks = (pm_ranks){.count = 1, .local_count = 1};
    const long expected = launched_count();
    if (launch->alone) {
        ranks->local_index = number_from_launcher(local_rank_variables);
    } else if (expected == 0) {
        warn_of_torchrun();
    } else if (!join_watched(ranks, launch, expected, err)) {
        pm_ranks_close(ranks);
        return NULL;
    }
    return ranks;
}

pm_ranks *pm_ranks_imagine(int count, int local_count, pm_error *err) {
    pm_ranks *ranks = pm_allocate(1, sizeof *ranks, err);
    if (ranks) *ranks = (pm_ranks){.imagined = true, .count = count, .local_count = local_count};
    return ranks;
}

static bool has_others(const pm_ranks *ranks) {
    return ranks && ranks->joined && ranks->count > 1;
}

void pm_ranks_close(pm_ranks *ranks) {
    if (!ranks) return;
    pm_watchdog_report(ranks->watchdog, true);
    if (ranks->joined) ranks->mpi.finalize();
    pm_watchdog_stop(ranks->watchdog);
    free(ranks);
}

void pm_ranks_abort(pm_ranks *ranks, int status) {
    if (has_others(ranks)) {
        (void)fflush(NULL);
        ranks->mpi.abort(ranks->mpi.world, status);
    }
    pm_ranks_close(ranks);
}

void pm_ranks_name_in(const pm_ranks *ranks, pm_error *err) {
    if (has_others(ranks)) pm_fail_on_rank(ranks->index, err);
}

bool pm_ranks_launched(const pm_ranks *ranks) {
    return ranks && (ranks->joined || ranks->count > 1);
}

bool pm_ranks_imagined(const pm_ranks *ranks) {
    return ranks && ranks->imagined;
}

int pm_ranks_count(const pm_ranks *ranks) {
    return ranks ? ranks->count : 1;
}

int pm_ranks_index(const pm_ranks *ranks) {
    return ranks ? ranks->index : 0;
}

int pm_ranks_local_index(const pm_ranks *ranks) {
    return ranks ? ranks->local_index : 0;
}

int pm_ranks_local_count(const pm_ranks *ranks) {
    return ranks ? ranks->local_count : 1;
}

int pm_ranks_machine(const pm_ranks *ranks) {
    return ranks->machine;
}

const pm_mpi *pm_ranks_mpi(const pm_ranks *ranks) {
    return ranks && ranks->joined ? &ranks->mpi : NULL;
}

pm_watchdog *pm_ranks_watchdog(const pm_ranks *ranks) {
    return ranks->watchdog;
}

typedef struct {
    size_t item_bytes;
    pm_mpi_handle type;
    pm_mpi_handle operation; // or none, for a broadcast from `root`
    int root;
} sharing;

static bool share(pm_ranks *ranks, void *items, size_t count, sharing how, pm_error *err) {
    const pm_mpi *mpi = &ranks->mpi;
    for (size_t done = 0; done < count; done += MOST_ITEMS_A_CALL) {
        void *part = (char *)items + done * how.item_bytes;
        const int part_count = (int)PM_MIN(count - done, MOST_ITEMS_A_CALL);
        pm_watchdog_report(ranks->watchdog, true);
        const int code = how.operation
                             ? mpi->allreduce(PM_MPI_IN_PLACE, part, part_count, how.type,
                                              how.operation, mpi->world)
                             : mpi->bcast(part, part_count, how.type, how.root, mpi->world);
        pm_watchdog_report(ranks->watchdog, false);
        if (!pm_mpi_succeeded(mpi, code, how.operation ? "MPI_Allreduce" : "MPI_Bcast", err))
            return false;
    }
    return true;
}

bool pm_ranks_largest(pm_ranks *ranks, int64_t *values, size_t count, pm_error *err) {
    return !has_others(ranks) ||
           share(ranks, values, count,
                 (sharing){sizeof *values, ranks->mpi.int64_type, ranks->mpi.max, 0}, err);
}

bool pm_ranks_broadcast(pm_ranks *ranks, void *bytes, size_t size, pm_error *err) {
    return pm_ranks_broadcast_from(ranks, 0, bytes, size, err);
}

bool pm_ranks_broadcast_from(pm_ranks *ranks, int root, void *bytes, size_t size, pm_error *err) {
    return !has_others(ranks) ||
           share(ranks, bytes, size, (sharing){1, ranks->mpi.byte_type, NULL, root}, err);
}

bool pm_ranks_sum(pm_ranks *ranks, float *values, size_t count, pm_error *err) {
    return !has_others(ranks) ||
           share(ranks, values, count,
                 (sharing){sizeof *values, ranks->mpi.float_type, ranks->mpi.sum, 0}, err);
}
