#include "kernels/cpu/blas.h"

#include <omp.h>
#include <pthread.h>
#include <sys/mman.h>

#include "common/library.h"
#include "common/memory.h"
#include "common/progress.h"

enum { BUFFER_BYTES = 128 << 20, LIBRARY_BYTES = 64 << 20 };

static bool check_room(int buffers, pm_error *err) {
    const size_t bytes = (size_t)buffers * BUFFER_BYTES + LIBRARY_BYTES;
    void *room = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room != MAP_FAILED) return munmap(room, bytes) == 0;
    return pm_fail(err,
                   "out of memory: OpenBLAS needs %s of address space for %d thread%s. Raise "
                   "ulimit -v, or lower OMP_NUM_THREADS.",
                   pm_show_bytes((double)bytes).text, buffers - 1, buffers == 2 ? "" : "s");
}

// OpenBLAS keeps a buffer for each thread of its own, and pools those that it gives up. So asking
// it for many threads and then for one leaves a buffer ready for each of ours.
static bool load(pm_blas *blas, bool borrowed, pm_error *err) {
    __typeof__(openblas_get_parallel) *threading = NULL;
    const pm_symbol symbols[] = {{"cblas_sgemm", (void *)&blas->sgemm},
                                 {"openblas_get_parallel", (void *)&threading},
                                 {"openblas_get_num_threads", (void *)&blas->get_threads},
                                 {"openblas_set_num_threads", (void *)&blas->set_threads}};
    const int threads = omp_get_max_threads();
    if (!check_room(threads + 1, err)) return false;
    if (!pm_load_library("libopenblas.so.0", PM_LIBRARY_PRIVATE, symbols, PM_COUNT(symbols), err))
        return pm_fail_at(err, "the CPU back end needs OpenBLAS, installed or on LD_LIBRARY_PATH");
    if (threading() == OPENBLAS_OPENMP && !borrowed) {
        blas->set_threads(threads + 1);
        blas->set_threads(1);
        omp_set_num_threads(threads); // which that has just changed
    }
    if (threading() != OPENBLAS_THREAD) blas->get_threads = NULL;
    blas->takes_many_callers = threading() != OPENBLAS_SEQUENTIAL;
    return true;
}

bool pm_blas_open(pm_blas *blas, bool borrowed, pm_error *err) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pm_blas loaded;
    static bool is_loaded;
    pthread_mutex_lock(&lock);
    const bool ok = is_loaded = is_loaded || load(&loaded, borrowed, err);
    *blas = loaded;
    pthread_mutex_unlock(&lock);
    return ok;
}

void pm_blas_for_each(const pm_blas *blas, int64_t count, int grain,
                      void (*visit)(const void *context, int64_t index), const void *context) {
    const int own_threads = blas->get_threads ? blas->get_threads() : 1;
    if (own_threads > 1) blas->set_threads(1);
#pragma omp parallel if (blas->takes_many_callers)
    {
        omp_set_num_threads(1); // for calls from inside this region only
#pragma omp for schedule(dynamic, grain)
        for (int64_t index = 0; index < count; index++) visit(context, index);
    }
    if (own_threads > 1) blas->set_threads(own_threads);
}
