// OpenBLAS would cut a product by the number of threads, and so change its rounding. Here it is cut
// by shape, and each block goes to OpenBLAS on one thread.
#include <omp.h>

#include "kernels/cpu/cpu.h"

enum { WANTED_BLOCKS = 16, SMALLEST_SIDE = 128 };

static void multiply_block(const pm_blas *blas, const pm_matmul *op, int64_t row, int64_t rows,
                           int64_t column, int64_t columns) {
    const float *a = op->transpose_a ? pm_cpu_row(op->a, 0) + row : pm_cpu_row(op->a, row);
    const float *b = op->transpose_b ? pm_cpu_row(op->b, column) : pm_cpu_row(op->b, 0) + column;
    blas->sgemm(CblasRowMajor, op->transpose_a ? CblasTrans : CblasNoTrans,
                op->transpose_b ? CblasTrans : CblasNoTrans, (blasint)rows, (blasint)columns,
                (blasint)op->k, pm_scale_of(op), a, (blasint)op->a.pitch, b, (blasint)op->b.pitch,
                op->accumulate ? 1 : 0, pm_cpu_row(op->out, row) + column, (blasint)op->out.pitch);
}

void pm_cpu_matmul(pm_device *device, const pm_matmul *op) {
    const pm_cpu *cpu = pm_cpu_if_sound(device);
    if (!cpu || op->m == 0 || op->n == 0) return;
    int64_t rows = op->m, columns = op->n;
    for (int blocks = 1; blocks < WANTED_BLOCKS; blocks *= 2) {
        int64_t *longer = rows >= columns ? &rows : &columns;
        if (*longer / 2 >= SMALLEST_SIDE)
            *longer = pm_round_up(pm_ceil_div(*longer, 2), PM_CPU_TILE);
    }
    const int blas_threads = cpu->blas.get_threads ? cpu->blas.get_threads() : 1;
    if (blas_threads > 1) cpu->blas.set_threads(1);
#pragma omp parallel if (cpu->blas.takes_many_callers)
    {
        omp_set_num_threads(1); // for calls from inside this region only
#pragma omp for collapse(2) schedule(dynamic)
        for (int64_t row = 0; row < op->m; row += rows)
            for (int64_t column = 0; column < op->n; column += columns)
                multiply_block(&cpu->blas, op, row, PM_MIN(rows, op->m - row), column,
                               PM_MIN(columns, op->n - column));
    }
    if (blas_threads > 1) cpu->blas.set_threads(blas_threads);
}
