#include "tests/kernels/fp8_products.h"

typedef struct {
    const char *name;
    int64_t m, n, k;
    int64_t gap;
} product_case;

enum { SUM = PM_FP8_SUM_TOKENS };

// An H100 takes 66 tiles of 256 x 256 in a wave, and k in steps of 128.
static const product_case cases[] = {
    {"one element", .m = 1, .n = 1, .k = 1},
    {"one row", .m = 1, .n = 264, .k = 32},
    {"one column", .m = 70, .n = 1, .k = 48, .gap = 8},
    {"an outer product", .m = 36, .n = 64, .k = 1},
    {"a quarter of a step", .m = 64, .n = 64, .k = 32},
    {"odd sizes", .m = 33, .n = 17, .k = 51, .gap = 8},
    {"just past 128", .m = 130, .n = 131, .k = 133},
    {"one tile and one step", .m = 256, .n = 256, .k = 128},
    {"ragged tiles and steps", .m = 531, .n = 277, .k = 300, .gap = 16},
    {"many steps", .m = 264, .n = 200, .k = 2056},
    {"just below a whole sum", .m = 9, .n = 6, .k = SUM - 1},
    {"a whole sum", .m = 6, .n = 9, .k = SUM},
    {"just above a whole sum", .m = 9, .n = 6, .k = SUM + 1},
    {"several sums", .m = 5, .n = 3, .k = 3 * SUM + 200},
    {"several sums in several tiles", .m = 264, .n = 264, .k = 2 * SUM + 300},
    {"a last wave of narrow tiles", .m = 776, .n = 4500, .k = 130},
    {"three waves", .m = 2824, .n = 3077, .k = 40},
    {"results that leave during the next tile", .m = 8, .n = 18001, .k = 1700},
    {"a column of more than 65,536", .m = 65536 + 9, .n = 1, .k = 1},
    {"two rows of more than 16,384", .m = 2, .n = 16384 + 9, .k = 2},
    {"more than 65,536 rows", .m = 65536 + 300, .n = 24, .k = 40},
    {"more than 16,384 columns", .m = 260, .n = 16384 + 70, .k = 20, .gap = 8},
};

static const product_case huge_cases[] = {
    {"more than 1,792 tiles", .m = 15 * 256 + 3, .n = 112 * 256 + 9, .k = 20},
    {"as many within 65,536 x 16,384", .m = 224 * 256 + 3, .n = 7 * 256 + 9, .k = 20},
};

// Only a real GPU has tiles, so the others leave out what is large.
static void skip_if_large(const rig *r, int64_t m, int64_t n, int64_t k) {
    const int64_t elements = m * n + (m + n) * k;
    if (!r->device->is_gpu && elements > 500000) skip_without_gpu();
    rig_skip_if_large(elements);
}

static void one_token(rig *r) {
    rig_batch(r, &(batch_shape){.lengths = {1}}, PM_WIDTH_UNIT, 64);
}

static void calls(rig *r, void *product) {
    r->kernels->matmul(r->device, &((fp8_product *)product)->op);
}

static void check_product(rig *r, product_shape shape) {
    fp8_product p;
    declare_product(r, &p, shape);
    rig_check(r, NULL, calls, &p);
    if (r->device->is_gpu && shape.numbers == ANY_NUMBERS && p.op.fp32_out)
        print_message("%s: the worst error is %.3f%% of %.3f%%\n", p.name,
                      100 * p.out->worst * p.tolerance, 100 * p.tolerance);
    rig_drop_from(r, p.a);
}

static void check_form(rig *r, product_form form) {
    const product_case *c = r->row;
    skip_if_large(r, c->m, c->n, c->k);
    one_token(r);
    check_product(r, (product_shape){form, c->m, c->n, c->k, false, WHOLE_NUMBERS, c->gap});
    check_product(r, (product_shape){form, c->m, c->n, c->k, true, WHOLE_NUMBERS, c->gap});
    check_product(r, (product_shape){form, c->m, c->n, c->k, c->k % 2, ANY_NUMBERS, c->gap});
}

static void to_activations(rig *r) {
    check_form(r, TO_ACTIVATIONS);
}

static void to_fp32(rig *r) {
    check_form(r, TO_FP32);
}

static void weight_gradient(rig *r) {
    check_form(r, WEIGHT_GRADIENT);
}

static void huge(rig *r) {
    const product_case *c = r->row;
    skip_if_large(r, c->m, c->n, c->k);
    one_token(r);
    const product_form form = c->m > c->n ? WEIGHT_GRADIENT : TO_ACTIVATIONS;
    check_product(r, (product_shape){form, c->m, c->n, c->k, .numbers = WHOLE_NUMBERS});
}

// Terms of one sign are the worst for a sum that cuts them off.
static void positive_terms(rig *r) {
    enum { SIDE = 4 };
    one_token(r);
    for (product_form form = TO_FP32; form <= WEIGHT_GRADIENT; form++) {
        fp8_product p;
        declare_product(r, &p,
                        (product_shape){form, SIDE, SIDE, 32768, .numbers = POSITIVE_NUMBERS});
        if (r->device->is_gpu && form == TO_FP32) p.tolerance = 0.95; // it is all one sum
        rig_check(r, NULL, calls, &p);
        const double kept = got_at(p.out, 0, 0) / p.out->expect(&p, 0, 0).want;
        print_message("%s: falls short by %.3f%%\n", p.name, 100 * (1 - kept));
        assert_true(kept < 1.001);
        rig_drop_from(r, p.a);
    }
}

static void neighbours(rig *r) {
    rig_batch(r, &(batch_shape){.lengths = {1, 2, 3, 130, 131}}, PM_WIDTH_UNIT, 64);
    fp8_product p;
    declare_product(r, &p,
                    (product_shape){TO_FP32, r->tokens, 40, 150, true, .numbers = ANY_NUMBERS});
    p.a->per_token = p.a_scales->per_token = p.out->per_token = true;
    rig_check(r, NULL, calls, &p);
    rig_check_neighbours(r, calls, &p);
}

typedef struct {
    const char *name;
    int64_t k;
    struct {
        int64_t m, n;
        bool is_bf16;
    } each[PM_MOST_PRODUCTS];
} group_case;

#define FP8(m, n)                                                                                  \
    { m, n, false }
#define BF16(m, n)                                                                                 \
    { m, n, true }

static const group_case groups[] = {
    {"one token", 1, {FP8(8, 8)}},
    {"four small ones", 77, {FP8(40, 128), FP8(256, 64), FP8(64, 128), FP8(129, 8)}},
    {"bf16 last", 130, {FP8(264, 72), FP8(72, 136), BF16(40, 136), BF16(136, 8)}},
    {"bf16 first and between", 300, {BF16(40, 64), FP8(128, 32), BF16(64, 8), FP8(32, 64)}},
    {"several sums", 2 * SUM + 77, {FP8(8, 8), BF16(8, 8)}},
    {"rows that would start a wave", 9, {FP8(280, 8), FP8(8, 16640)}},
    {"a Mamba-1 layer of 130M",
     700,
     {FP8(768, 1536), BF16(1536, 48), BF16(80, 1536), FP8(3072, 768)}},
    {"a Mamba-2 layer of 1.3B", 260, {FP8(2048, 4096), FP8(8512, 2048)}},
    {"several sums in several tiles", SUM + 200, {FP8(8, 1032), BF16(264, 8)}},
};

typedef struct {
    fp8_product each[PM_MOST_PRODUCTS];
    int count;
    tensor *norm_inputs, *norm_outputs;
} group;

// The norm that carries them has a test of its own.
static void group_calls(rig *r, void *tensors) {
    const group *g = tensors;
    pm_matmul ops[PM_MOST_PRODUCTS];
    for (int i = 0; i < g->count; i++) ops[i] = g->each[i].op;
    float *in = data_of(g->norm_inputs), *out = data_of(g->norm_outputs);
    const pm_norm norm = {PM_WIDTH_UNIT, 1, in, .normed = in, .inverse_rms = in};
    const pm_norm_gradients gradients = {in, out, .weight = out + PM_WIDTH_UNIT,
                                         .beside = {"test", ops, g->count}};
    r->kernels->norm_backward(r->device, &norm, &gradients);
}

static void grouped(rig *r) {
    const group_case *c = r->row;
    one_token(r);
    group g = {.norm_inputs = rig_floats(r, "norm's inputs", INPUT, 1, PM_WIDTH_UNIT),
               .norm_outputs = rig_floats(r, "norm's outputs", OPAQUE, 2, PM_WIDTH_UNIT)};
    for (; g.count < PM_MOST_PRODUCTS && c->each[g.count].m; g.count++) {
        const int64_t m = c->each[g.count].m, n = c->each[g.count].n;
        const product_form form = c->each[g.count].is_bf16 ? BF16_GRADIENT : WEIGHT_GRADIENT;
        skip_if_large(r, m, n, c->k);
        declare_product(
            r, &g.each[g.count],
            (product_shape){form, m, n, c->k, g.count % 3 == 0, .numbers = WHOLE_NUMBERS});
    }
    rig_check(r, NULL, group_calls, &g);
}

int main(void) {
    const case_table tables[] = {CASES(to_activations, cases),  CASES(to_fp32, cases),
                                 CASES(weight_gradient, cases), ONE_CASE(positive_terms),
                                 ONE_CASE(neighbours),          CASES(grouped, groups),
                                 CASES(huge, huge_cases)};
    return rig_main(tables, PM_COUNT(tables));
}
