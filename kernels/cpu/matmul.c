// A product is cut into blocks by its shape alone, and each goes to OpenBLAS on one thread.
#include "kernels/cpu/cpu.h"
#include "kernels/fp8_values.h"

enum { WANTED_BLOCKS = 16, SMALLEST_SIDE = 128, FP8_SIDE = 128 };

// A product, and the size of the blocks of its result.
typedef struct {
    const pm_blas *blas;
    const pm_matmul *op;
    int64_t rows, columns;
    const float *a_meanings, *b_meanings; // in FP8: of each byte
} product;

typedef struct {
    int64_t row, rows, column, columns;
} block;

static block block_at(const product *p, int64_t index) {
    const int64_t across = pm_ceil_div(p->op->n, p->columns);
    const int64_t row = index / across * p->rows, column = index % across * p->columns;
    return (block){row, PM_MIN(p->rows, p->op->m - row), column,
                   PM_MIN(p->columns, p->op->n - column)};
}

static void for_each_block(const product *p, void (*multiply)(const void *, int64_t)) {
    const int64_t count = pm_ceil_div(p->op->m, p->rows) * pm_ceil_div(p->op->n, p->columns);
    pm_blas_for_each(p->blas, count, 1, multiply, p);
}

static void multiply_block(const void *context, int64_t index) {
    const product *p = context;
    const pm_matmul *op = p->op;
    const block at = block_at(p, index);
    const float *a = op->transpose_a ? pm_cpu_row(op->a, 0) + at.row : pm_cpu_row(op->a, at.row);
    const float *b =
        op->transpose_b ? pm_cpu_row(op->b, at.column) : pm_cpu_row(op->b, 0) + at.column;
    p->blas->sgemm(CblasRowMajor, op->transpose_a ? CblasTrans : CblasNoTrans,
                   op->transpose_b ? CblasTrans : CblasNoTrans, (blasint)at.rows,
                   (blasint)at.columns, (blasint)op->k, pm_scale_of(op), a, (blasint)op->a.pitch, b,
                   (blasint)op->b.pitch, op->accumulate ? 1 : 0,
                   pm_cpu_row(op->out, at.row) + at.column, (blasint)op->out.pitch);
}

static void multiply_fp32(const pm_blas *blas, const pm_matmul *op) {
    product p = {blas, op, .rows = op->m, .columns = op->n};
    for (int blocks = 1; blocks < WANTED_BLOCKS; blocks *= 2) {
        int64_t *longer = p.rows >= p.columns ? &p.rows : &p.columns;
        if (*longer / 2 >= SMALLEST_SIDE)
            *longer = pm_round_up(pm_ceil_div(*longer, 2), PM_CPU_TILE);
    }
    for_each_block(&p, multiply_block);
}

typedef float fp8_block[FP8_SIDE][FP8_SIDE];

static void widen_block(fp8_block to, const float *meanings, pm_rows from, int64_t row,
                        int64_t rows, int64_t column, int64_t columns) {
    for (int64_t i = 0; i < rows; i++) {
        const uint8_t *values = pm_cpu_fp8_row(from, row + i) + column;
        for (int64_t j = 0; j < columns; j++) to[i][j] = meanings[values[j]];
    }
}

static void multiply_fp8_block(const void *context, int64_t index) {
    const product *p = context;
    const pm_matmul *op = p->op;
    const block at = block_at(p, index);
    fp8_block a, b, sums = {0};
    for (int64_t first = 0; first < op->k; first += FP8_SIDE) {
        const int64_t terms = PM_MIN(FP8_SIDE, op->k - first);
        if (op->transpose_a)
            widen_block(a, p->a_meanings, op->a, first, terms, at.row, at.rows);
        else
            widen_block(a, p->a_meanings, op->a, at.row, at.rows, first, terms);
        widen_block(b, p->b_meanings, op->b, at.column, at.columns, first, terms);
        p->blas->sgemm(CblasRowMajor, op->transpose_a ? CblasTrans : CblasNoTrans, CblasTrans,
                       (blasint)at.rows, (blasint)at.columns, (blasint)terms, 1, a[0], FP8_SIDE,
                       b[0], FP8_SIDE, 1, sums[0], FP8_SIDE);
    }
    for (int64_t i = 0; i < at.rows; i++) {
        const float scale = (op->a_scales ? op->a_scales[at.row + i] : 1) * *op->b_scale;
        float *out = pm_cpu_row(op->out, at.row + i) + at.column;
        for (int64_t j = 0; j < at.columns; j++)
            out[j] = sums[i][j] * scale + (op->accumulate ? out[j] : 0);
    }
}

static void multiply_fp8(const pm_blas *blas, const pm_matmul *op) {
    float e4m3[UINT8_MAX + 1], e5m2[UINT8_MAX + 1];
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        e4m3[byte] = pm_widen_e4m3((uint8_t)byte);
        e5m2[byte] = pm_widen_e5m2((uint8_t)byte);
    }
    const product p = {blas, op, FP8_SIDE, FP8_SIDE, e4m3, op->transpose_a ? e5m2 : e4m3};
    for_each_block(&p, multiply_fp8_block);
}

void pm_cpu_matmul(pm_device *device, const pm_matmul *op) {
    const pm_cpu *cpu = pm_cpu_if_sound(device);
    if (!cpu || op->m == 0 || op->n == 0) return;
    if (op->b_scale)
        multiply_fp8(&cpu->blas, op);
    else
        multiply_fp32(&cpu->blas, op);
}

void pm_cpu_matmul_pair(pm_device *device, const pm_matmul *first, const pm_matmul *second) {
    pm_cpu_matmul(device, first);
    pm_cpu_matmul(device, second);
}
