// OpenBLAS would cut a product by the number of threads, and so change its rounding. Here it is cut
// by shape, and each block goes to OpenBLAS on one thread.
#include <omp.h>

#include "kernels/cpu/cpu.h"
#include "kernels/fp8_values.h"

enum { WANTED_BLOCKS = 16, SMALLEST_SIDE = 128, FP8_SIDE = 128 };

static void multiply_block(const pm_blas *blas, const pm_matmul *op, int64_t row, int64_t rows,
                           int64_t column, int64_t columns) {
    const float *a = op->transpose_a ? pm_cpu_row(op->a, 0) + row : pm_cpu_row(op->a, row);
    const float *b = op->transpose_b ? pm_cpu_row(op->b, column) : pm_cpu_row(op->b, 0) + column;
    blas->sgemm(CblasRowMajor, op->transpose_a ? CblasTrans : CblasNoTrans,
                op->transpose_b ? CblasTrans : CblasNoTrans, (blasint)rows, (blasint)columns,
                (blasint)op->k, pm_scale_of(op), a, (blasint)op->a.pitch, b, (blasint)op->b.pitch,
                op->accumulate ? 1 : 0, pm_cpu_row(op->out, row) + column, (blasint)op->out.pitch);
}

typedef float fp8_block[FP8_SIDE][FP8_SIDE];

typedef struct {
    float a[UINT8_MAX + 1], b[UINT8_MAX + 1];
} fp8_meanings; // of each byte in the two operands

static void widen_block(fp8_block to, const float *meanings, pm_rows from, int64_t row,
                        int64_t rows, int64_t column, int64_t columns) {
    for (int64_t i = 0; i < rows; i++) {
        const uint8_t *values = pm_cpu_fp8_row(from, row + i) + column;
        for (int64_t j = 0; j < columns; j++) to[i][j] = meanings[values[j]];
    }
}

static void multiply_fp8_block(const pm_blas *blas, const pm_matmul *op,
                               const fp8_meanings *meanings, int64_t row, int64_t column) {
    const int64_t rows = PM_MIN(FP8_SIDE, op->m - row), columns = PM_MIN(FP8_SIDE, op->n - column);
    fp8_block a, b, sums = {0};
    for (int64_t first = 0; first < op->k; first += FP8_SIDE) {
        const int64_t terms = PM_MIN(FP8_SIDE, op->k - first);
        if (op->transpose_a)
            widen_block(a, meanings->a, op->a, first, terms, row, rows);
        else
            widen_block(a, meanings->a, op->a, row, rows, first, terms);
        widen_block(b, meanings->b, op->b, column, columns, first, terms);
        blas->sgemm(CblasRowMajor, op->transpose_a ? CblasTrans : CblasNoTrans, CblasTrans,
                    (blasint)rows, (blasint)columns, (blasint)terms, 1, a[0], FP8_SIDE, b[0],
                    FP8_SIDE, 1, sums[0], FP8_SIDE);
    }
    for (int64_t i = 0; i < rows; i++) {
        const float scale = (op->a_scales ? op->a_scales[row + i] : 1) * *op->b_scale;
        float *out = pm_cpu_row(op->out, row + i) + column;
        for (int64_t j = 0; j < columns; j++)
            out[j] = sums[i][j] * scale + (op->accumulate ? out[j] : 0);
    }
}

static void multiply_fp8(const pm_blas *blas, const pm_matmul *op) {
    fp8_meanings meanings;
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        meanings.a[byte] = pm_widen_e4m3((uint8_t)byte);
        meanings.b[byte] = op->transpose_a ? pm_widen_e5m2((uint8_t)byte) : meanings.a[byte];
    }
#pragma omp parallel if (blas->takes_many_callers)
    {
        omp_set_num_threads(1);
#pragma omp for collapse(2) schedule(dynamic)
        for (int64_t row = 0; row < op->m; row += FP8_SIDE)
            for (int64_t column = 0; column < op->n; column += FP8_SIDE)
                multiply_fp8_block(blas, op, &meanings, row, column);
    }
}

void pm_cpu_matmul(pm_device *device, const pm_matmul *op) {
    const pm_cpu *cpu = pm_cpu_if_sound(device);
    if (!cpu || op->m == 0 || op->n == 0) return;
    if (op->b_scale) {
        multiply_fp8(&cpu->blas, op);
        return;
    }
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
