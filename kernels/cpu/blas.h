// OpenBLAS, loaded when the first CPU device opens. As it loads, it maps 128 MiB for each core, and
// where a limit refuses that it tries again for ever. Linked in, it would do so before `main`, even
// for a GPU run or --help.
#pragma once

#include <cblas.h>
#include <stdint.h>

#include "common/error.h"

typedef struct {
    __typeof__(cblas_sgemm) *sgemm;
    __typeof__(openblas_set_num_threads) *set_threads;
    // NULL unless it has threads of its own, which the program that hosts us may be using.
    __typeof__(openblas_get_num_threads) *get_threads;
    bool takes_many_callers; // a sequential OpenBLAS may not be entered by two threads
} pm_blas;

// Takes all the address space that products will need, or fails with "out of memory". That lowers
// its number of threads for good, so a `borrowed` one is only loaded.
bool pm_blas_open(pm_blas *blas, bool borrowed, pm_error *err);

// Calls `visit` for each index below `count` on our threads, which take `grain` indices at a time.
// Only such a visit may call `sgemm`: OpenBLAS then stays on the caller's thread. Otherwise it
// would cut a product by the number of threads, and so change its rounding.
void pm_blas_for_each(const pm_blas *blas, int64_t count, int grain,
                      void (*visit)(const void *context, int64_t index), const void *context);
