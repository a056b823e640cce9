#include <math.h>

#include "tests/kernels/fp8_products.h"

typedef enum { NO_COPY, SEPARATE_COPY, COPY_IN_PLACE } gradient_copy; // of the residual's gradient

typedef struct {
    const char *name;
    batch_shape batch;
    int64_t width;
    gradient_copy copy;
    bool fresh, accumulate, zero_weights, zero_rows, neighbours, beside;
    bool fp8;         // with FP8 copies of `normed` and `narrowed`
    int fp8_products; // beside: so many weights' gradients, of which the third and fourth are bf16
} norm_case;

#define FP8_IN_PLACE .copy = COPY_IN_PLACE, .fp8 = true

static const norm_case cases[] = {
    {"one token", .batch = {{1}}, .width = 32},
    {"the first layer", .batch = {{3}}, .width = 96, .accumulate = true},
    {"a middle layer", .batch = {{33, 32}}, .width = 768, .copy = COPY_IN_PLACE},
    {"the last norm", .batch = {{17}}, .width = 2560, .fresh = true, .copy = SEPARATE_COPY},
    {"fresh and in place", .batch = {{9}}, .width = 64, .fresh = true, .copy = COPY_IN_PLACE},
    {"width 1024", .batch = {{7}}, .width = 1024, .copy = SEPARATE_COPY},
    {"width 1536", .batch = {{7}}, .width = 1536, .copy = COPY_IN_PLACE},
    {"width 2048", .batch = {{7}}, .width = 2048, .accumulate = true},
    {"width 4096", .batch = {{5}}, .width = 4096, .copy = COPY_IN_PLACE},
    {"width 4480", .batch = {{5}}, .width = 4480, .copy = COPY_IN_PLACE, .beside = true},
    {"width 8192", .batch = {{9}}, .width = 8192, .accumulate = true},
    {"every edge", .batch = {EVERY_EDGE}, .width = 96, .copy = SEPARATE_COPY},
    {"4099 in all", .batch = {{4099}}, .width = 32, .accumulate = true},
    {"many wide rows", .batch = {{2051}}, .width = 768, .copy = COPY_IN_PLACE},
    {"zero weights", .batch = {{40}}, .width = 96, .zero_weights = true},
    {"zero rows", .batch = {{6}}, .width = 96, .zero_rows = true},
    {"neighbours", .batch = {{1, 2, 3, 4, 65}}, .width = 96, .copy = SEPARATE_COPY,
     .neighbours = true},
    {"beside a product, width 96", .batch = {{1031}}, .width = 96, .beside = true, .fresh = true},
    {"beside, width 768", .batch = {{301}}, .width = 768, .beside = true, .copy = COPY_IN_PLACE},
    {"beside, width 1536", .batch = {{7}}, .width = 1536, .beside = true, .zero_weights = true},
    {"beside, width 2048", .batch = {{7}}, .width = 2048, .beside = true, .accumulate = true},
    {"beside, width 2560", .batch = {{140}}, .width = 2560, .beside = true, .copy = COPY_IN_PLACE},
    {"beside, an uneven width", .batch = {{5}}, .width = 1568, .beside = true},
    {"beside, too wide for it", .batch = {{5}}, .width = 2592, .beside = true},
    {"70,000 documents", .batch = {{2, TIMES(70000)}}, .width = 32},
    {"FP8, one token", .batch = {{1}}, .width = 32, .copy = SEPARATE_COPY, .fp8 = true},
    {"FP8, zero rows", .batch = {{6, 1}}, .width = 96, .zero_rows = true, .fp8 = true},
    {"FP8, fresh", .batch = {{150, 1}}, .width = 96, .fresh = true, FP8_IN_PLACE},
    {"FP8, width 768", .batch = {{32, 1}}, .width = 768, FP8_IN_PLACE},
    {"FP8, width 1024", .batch = {{6, 1}}, .width = 1024, .copy = SEPARATE_COPY, .fp8 = true},
    {"FP8, width 1568", .batch = {{4, 1}}, .width = 1568, FP8_IN_PLACE},
    {"FP8, width 2048", .batch = {{6, 1}}, .width = 2048, FP8_IN_PLACE},
    {"FP8, width 2560", .batch = {{8, 1}}, .width = 2560, FP8_IN_PLACE},
    {"FP8, width 4096", .batch = {{4, 1}}, .width = 4096, FP8_IN_PLACE},
    {"FP8, width 4480", .batch = {{4, 1}}, .width = 4480, FP8_IN_PLACE},
    {"FP8, width 8192", .batch = {{4, 1}}, .width = 8192, FP8_IN_PLACE},
    {"FP8, many wide rows", .batch = {{2050, 1}}, .width = 160, FP8_IN_PLACE},
    {"FP8, beside a bf16 product", .batch = {{8, 1}}, .width = 768, FP8_IN_PLACE, .beside = true},
    {"FP8 products, no copies", .batch = {{9}}, .width = 768, .fp8_products = 2},
    {"FP8 products, width 512", .batch = {{40, 1}}, .width = 512, FP8_IN_PLACE, .fp8_products = 1},
    {"FP8 products, width 768", .batch = {{20, 1}}, .width = 768, FP8_IN_PLACE, .fp8_products = 4},
    {"FP8 products, width 1536", .batch = {{6, 1}}, .width = 1536, FP8_IN_PLACE, .fp8_products = 2},
    {"FP8 products, width 2048", .batch = {{6, 1}}, .width = 2048, FP8_IN_PLACE, .fp8_products = 4},
    {"FP8 products, width 2560", .batch = {{8, 1}}, .width = 2560, FP8_IN_PLACE, .fp8_products = 2},
    {"FP8 products, width 4096", .batch = {{4, 1}}, .width = 4096, FP8_IN_PLACE, .fp8_products = 3},
    {"FP8 products, many wide rows", .batch = {{1030, 1}}, .width = 512, FP8_IN_PLACE,
     .fp8_products = 4},
};

#define EPSILON 1e-5F

typedef struct {
    tensor *weight, *residual, *normed, *inverse_rms;
    tensor *d_normed, *d_residual, *narrowed, *d_weight;
    fp8_copy copies[2]; // of `normed` and of `narrowed`
    pm_matmul beside[PM_MOST_PRODUCTS];
    fp8_product fp8_products[PM_MOST_PRODUCTS];
} norm_tensors;

static void reference_token(const norm_tensors *s, int64_t token, int64_t width) {
    const double *x = s->residual->values + token * width;
    double squares = 0, d_scale = 0;
    for (int64_t i = 0; i < width; i++) {
        squares += x[i] * x[i];
        d_scale += value_at(s->d_normed, token, i) * s->weight->values[i] * x[i];
    }
    double scale = pow(squares / (double)width + EPSILON, -0.5);
    want_exactly(s->inverse_rms, token, 0, scale);
    for (int64_t i = 0; i < width; i++) {
        double weight = s->weight->values[i], d_normed = value_at(s->d_normed, token, i);
        want_exactly(s->normed, token, i, x[i] * scale * weight);
        want_more(s->d_weight, 0, i, d_normed * x[i] * scale);
        want_more(s->d_residual, token, i,
                  d_normed * weight * scale - d_scale * pow(scale, 3) * x[i] / (double)width);
        want_exactly(s->narrowed, token, i, s->d_residual->want[token * width + i]);
    }
}

static void reference(rig *r, void *tensors) {
    for (int64_t token = 0; token < r->tokens; token++)
        reference_token(tensors, token, r->limits.width);
}

static void calls(rig *r, void *tensors) {
    const norm_case *c = r->row;
    const norm_tensors *s = tensors;
    pm_norm op = {
        .width = c->width,
        .epsilon = EPSILON,
        .weight = data_of(s->weight),
        .residual = data_of(s->residual),
        .normed = data_of(s->normed),
        .inverse_rms = data_of(s->inverse_rms),
        .fp8 = fp8_member(&s->copies[0]),
    };
    r->kernels->norm_forward(r->device, &op);
    after_fp8_copy(r, &s->copies[0]);
    op.residual = NULL;
    pm_norm_gradients gradients = {
        .normed = data_of(s->d_normed),
        .residual = data_of(s->d_residual),
        .fresh_residual = c->fresh,
        .narrowed = data_of(s->narrowed),
        .weight = data_of(s->d_weight),
        .accumulate = c->accumulate,
        .beside = {"test", s->beside, c->beside + c->fp8_products},
        .fp8 = fp8_member(&s->copies[1]),
    };
    r->kernels->norm_backward(r->device, &op, &gradients);
    after_fp8_copy(r, &s->copies[1]);
}

static void declare_fp8(rig *r, norm_tensors *s) {
    const norm_case *c = r->row;
    if (c->fp8) s->copies[0] = fp8_copy_of(r, s->normed);
    if (c->fp8 && s->narrowed) s->copies[1] = fp8_copy_of(r, s->narrowed);
    for (int i = 0; i < c->fp8_products; i++) {
        const product_shape shape = {i < 2 ? WEIGHT_GRADIENT : BF16_GRADIENT,
                                     i % 2 ? 264 : 24,
                                     i % 2 ? 16 : 72,
                                     140,
                                     i % 2,
                                     .numbers = WHOLE_NUMBERS};
        declare_product(r, &s->fp8_products[i], shape);
        s->beside[i] = s->fp8_products[i].op;
    }
}

static void norm(rig *r) {
    const norm_case *c = r->row;
    int64_t width = c->width;
    rig_batch(r, &c->batch, width, 64);
    norm_tensors s = {0};
    s.weight = rig_floats(r, "weight", INPUT, 1, width);
    s.residual = rig_floats(r, "residual", INPUT, PER_TOKEN, width);
    s.normed = rig_rows(r, "normed", OUTPUT, width, 0);
    s.inverse_rms = rig_floats(r, "inverse_rms", OUTPUT, PER_TOKEN, 1);
    s.d_normed = rig_rows(r, "d normed", c->copy == COPY_IN_PLACE ? UPDATED : INPUT, width, 0);
    s.narrowed = c->copy == COPY_IN_PLACE
                     ? s.d_normed
                     : rig_rows(r, "narrowed", role_if(c->copy == SEPARATE_COPY, OUTPUT), width, 0);
    s.d_residual = rig_floats(r, "d residual", sum_role(!c->fresh), PER_TOKEN, width);
    s.d_weight = rig_floats(r, "d weight", sum_role(c->accumulate), 1, width);
    s.d_residual->gpu_tolerance = s.d_weight->gpu_tolerance = BF16_TOLERANCE;
    if (c->beside) s.beside[0] = rig_any_product(r);
    declare_fp8(r, &s);
    const double tiny[] = {0, -0.0, 1e-30, -1e-30, 1e-42, -1e-17};
    for (size_t i = 0; c->zero_weights && i < PM_COUNT(tiny); i++)
        s.weight->values[7 * i] = tiny[i];
    for (int64_t i = 0; c->zero_rows && i < 2 * width; i++) s.residual->values[i] = 0;
    rig_check(r, reference, calls, &s);
    if (c->fp8) check_fp8_copies(r, calls, &s, s.copies, PM_COUNT(s.copies));
    if (c->neighbours) rig_check_neighbours(r, calls, &s);
}

int main(void) {
    const case_table tables[] = {CASES(norm, cases)};
    return rig_main(tables, PM_COUNT(tables));
}
