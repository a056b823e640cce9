#include "tests/kernels/fp8_products.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "tests/kernels/fp8_formats.h"

#define FP32_SUMS 1e-5
#define BF16_ROUNDING (1.0 / 256)

// Hopper cuts each term off 13 bits below the sum so far, and those errors add up like noise.
static double tensor_core_tolerance(const product_shape *s) {
    const int64_t terms = s->form == WEIGHT_GRADIENT ? PM_MIN(s->k, PM_FP8_SUM_TOKENS) : s->k;
    return s->numbers == POSITIVE_NUMBERS ? 0.5 : 0.01 * sqrt(PM_MAX(1, (double)terms / 2048));
}

// Each is exact in bf16 too.
static double draw(rig *r, tensor_type type, product_numbers numbers) {
    const tensor_type format = type == E5M2 ? E5M2 : E4M3;
    const double unit = pm_random_unit(&r->random);
    if (numbers == WHOLE_NUMBERS) return floor(5 * unit) - 2;
    if (numbers == POSITIVE_NUMBERS) return fp8_nearest(format, fp8_largest(format) * unit);
    return fp8_nearest(format, fp8_largest(format) * pow(2 * unit - 1, 5));
}

// A line is what lies along the sum.
static double *term_of(const tensor *t, bool lines_are_rows, int64_t line, int64_t k) {
    return &t->values[lines_are_rows ? line * t->columns + k : k * t->columns + line];
}

static tensor *operand(rig *r, const product_shape *s, const char *name, tensor_type type,
                       bool lines_are_rows, int64_t lines, int64_t period) {
    const int64_t rows = lines_are_rows ? lines : s->k, columns = lines_are_rows ? s->k : lines;
    tensor *t = type == ACTIVATIONS
                    ? rig_tensor(r, (tensor){name, INPUT, type, rows, .columns = columns})
                    : rig_fp8(r, name, INPUT, type, rows, columns);
    for (int64_t line = 0; line < lines; line++)
        for (int64_t k = 0; k < s->k; k++)
            *term_of(t, lines_are_rows, line, k) =
                line < period ? draw(r, type, s->numbers)
                              : *term_of(t, lines_are_rows, line - period, k);
    return t;
}

// Returns the largest size.
static double sum_terms(fp8_product *p) {
    double largest = 1;
    for (int64_t i = 0; i < PM_MIN(p->op.m, PRODUCT_ROWS); i++) {
        for (int64_t j = 0; j < PM_MIN(p->op.n, PRODUCT_COLUMNS); j++) {
            double sum = 0, squares = 0;
            for (int64_t k = 0; k < p->op.k; k++) {
                const double term = *term_of(p->a, !p->op.transpose_a, i, k) *
                                    *term_of(p->b, p->op.transpose_b, j, k);
                sum += term;
                squares += term * term;
            }
            p->sums[i][j] = sum;
            p->sizes[i][j] = fabs(sum) + sqrt(squares);
            largest = PM_MAX(largest, p->sizes[i][j]);
        }
    }
    return largest;
}

static expectation expect_result(const void *context, int64_t row, int64_t column) {
    const fp8_product *p = context;
    const double scale =
        (p->a_scales ? p->a_scales->values[row] : 1) * (p->b_scale ? p->b_scale->values[0] : 1);
    const int64_t i = row % PRODUCT_ROWS, j = column % PRODUCT_COLUMNS;
    const double before = p->op.accumulate ? value_at(p->out, row, column) : 0;
    const double product = scale * p->sums[i][j];
    const double rounding = p->out->element_bytes < sizeof(float) ? BF16_ROUNDING : FP32_SUMS;
    return (expectation){before + product,
                         .allowed = p->tolerance * scale * p->sizes[i][j] +
                                    rounding * (fabs(product) + fabs(before + product))};
}

static tensor *result(rig *r, fp8_product *p, const product_shape *s) {
    static const char *const forms[] = {"activations", "fp32", "a gradient", "a bf16 gradient"};
    static const char *const numbers[] = {"whole", "any", "positive"};
    snprintf(p->name, sizeof p->name, "%s%s, %" PRId64 " x %" PRId64 " x %" PRId64 ", %s numbers",
             s->accumulate ? "added to " : "", forms[s->form], s->m, s->n, s->k,
             numbers[s->numbers]);
    const tensor_type type = p->op.fp32_out ? FLOATS : ACTIVATIONS;
    const int64_t unit = 16 / (int64_t)element_bytes_of(r->device, type);
    const int64_t scratch = pm_round_up(s->n, unit) - s->n;
    return rig_tensor(r, (tensor){p->name, sum_role(s->accumulate), type, s->m, s->n,
                                  .gap = scratch + s->gap, .scratch_columns = scratch,
                                  .expect = expect_result, .context = p});
}

void declare_product(rig *r, fp8_product *p, product_shape s) {
    skip_without_fp8(r);
    const bool is_fp8 = s.form != BF16_GRADIENT, is_gradient = s.form >= WEIGHT_GRADIENT;
    const tensor_type a_type = is_fp8 ? E4M3 : ACTIVATIONS;
    p->op = (pm_matmul){"test",
                        s.m,
                        s.n,
                        s.k,
                        .transpose_a = is_gradient,
                        .transpose_b = is_fp8,
                        .fp32_out = s.form != TO_ACTIVATIONS,
                        .accumulate = s.accumulate};
    p->a = operand(r, &s, "a", a_type, !is_gradient, s.m, PRODUCT_ROWS);
    p->b = operand(r, &s, "b", s.form == WEIGHT_GRADIENT ? E5M2 : a_type, is_fp8, s.n,
                   PRODUCT_COLUMNS);
    p->a_scales = rig_floats(r, "a's scales", role_if(!is_gradient, INPUT), s.m, 1);
    p->b_scale = rig_floats(r, "b's scale", role_if(is_fp8, INPUT), 1, 1);
    p->out = result(r, p, &s);
    const double largest = sum_terms(p);
    rig_fill(r, p->a_scales, 0.25, 4);
    rig_fill(r, p->b_scale, 2 / largest, 4 / largest); // so that what is added to shows
    const bool is_exact = !r->device->is_gpu || s.numbers == WHOLE_NUMBERS;
    p->tolerance = is_exact ? FP32_SUMS : tensor_core_tolerance(&s);
    p->op.a = rows_of(p->a);
    p->op.b = rows_of(p->b);
    p->op.out = rows_of(p->out);
    p->op.a_scales = data_of(p->a_scales);
    p->op.b_scale = data_of(p->b_scale);
}
