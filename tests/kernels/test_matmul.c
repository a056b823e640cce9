#include "tests/kernels/rig.h"

typedef struct {
    const char *name;
    int64_t m, n, k;
    int64_t gap, shift;
    float scale;
} matmul_case;

// Each runs with every choice of transposes, output type and accumulation.
static const matmul_case cases[] = {
    {"one element", .m = 1, .n = 1, .k = 1},
    {"one token", .m = 1, .n = 264, .k = 32},
    {"an outer product", .m = 36, .n = 64, .k = 1},
    {"aligned", .m = 64, .n = 128, .k = 32},
    {"aligned within wider rows", .m = 40, .n = 48, .k = 64, .gap = 32},
    {"a dt rank of 2", .m = 19, .n = 64, .k = 2, .gap = 32, .shift = 2},
    {"scaled", .m = 64, .n = 16, .k = 96, .scale = 0.3F},
    {"odd sizes", .m = 33, .n = 17, .k = 51},
    {"odd rows at odd addresses", .m = 7, .n = 13, .k = 29, .gap = 3, .shift = 1},
    {"a sum over 4099 tokens", .m = 8, .n = 6, .k = 4099},
    {"many blocks", .m = 531, .n = 277, .k = 19, .gap = 5},
};

typedef struct {
    pm_matmul op;
    tensor *a, *b, *out;
} product;

static void reference(rig *r, void *tensors) {
    (void)r;
    const product *p = tensors;
    for (int64_t i = 0; i < p->op.m; i++) {
        for (int64_t j = 0; j < p->op.n; j++) {
            for (int64_t k = 0; k < p->op.k; k++) {
                double a = p->op.transpose_a ? value_at(p->a, k, i) : value_at(p->a, i, k);
                double b = p->op.transpose_b ? value_at(p->b, j, k) : value_at(p->b, k, j);
                want_more(p->out, i, j, a * b * (p->op.scale != 0 ? p->op.scale : 1));
            }
        }
    }
}

static void calls(rig *r, void *tensors) {
    r->kernels->matmul(r->device, &((product *)tensors)->op);
}

static tensor *operand(rig *r, const matmul_case *c, const char *name, int64_t rows,
                       int64_t columns, bool transposed) {
    return rig_tensor(r, (tensor){name, INPUT, ACTIVATIONS, transposed ? columns : rows,
                                  transposed ? rows : columns, .gap = c->gap, .shift = c->shift});
}

enum { TRANSPOSE_A = 1, TRANSPOSE_B = 2, FP32_OUT = 4, ACCUMULATE = 8, ALL_CHOICES = 16 };

static product product_of(rig *r, const matmul_case *c, int choices) {
    product p = {.op = {"test", c->m, c->n, c->k, .transpose_a = choices & TRANSPOSE_A,
                        .transpose_b = choices & TRANSPOSE_B, .fp32_out = choices & FP32_OUT,
                        .accumulate = choices & ACCUMULATE, .scale = c->scale}};
    p.a = operand(r, c, p.op.transpose_a ? "a transposed" : "a", c->m, c->k, p.op.transpose_a);
    p.b = operand(r, c, p.op.transpose_b ? "b transposed" : "b", c->k, c->n, p.op.transpose_b);
    p.out = rig_tensor(r, (tensor){"out", sum_role(p.op.accumulate),
                                   p.op.fp32_out ? FLOATS : ACTIVATIONS, c->m, c->n, .gap = c->gap,
                                   .shift = c->shift, .noise = 0.1});
    p.op.a = rows_of(p.a);
    p.op.b = rows_of(p.b);
    p.op.out = rows_of(p.out);
    return p;
}

static void matmul(rig *r) {
    const matmul_case *c = r->row;
    rig_skip_if_large(c->m * c->n * c->k);
    rig_batch(r, &(batch_shape){.lengths = {1}}, PM_WIDTH_UNIT, 64);
    for (int choices = 0; choices < ALL_CHOICES; choices++) {
        product p = product_of(r, c, choices);
        rig_check(r, reference, calls, &p);
        rig_drop_from(r, p.a);
    }
}

typedef struct {
    const char *name;
    int64_t k, sides[PM_MOST_PRODUCTS][2];
    int64_t gap, shift;
} group_case;

// An H100 takes 66 tiles of 256 x 256 in a wave, and cuts those of the last into narrower ones.
static const group_case groups[] = {
    {"one token", .k = 1, .sides = {{8, 8}}},
    {"a small layer", .k = 77, .sides = {{40, 128}, {256, 64}, {64, 128}, {128, 8}}, .gap = 8},
    {"tiles of 64", .k = 130, .sides = {{264, 328}, {136, 160}}},
    {"tiles of 128", .k = 65, .sides = {{8, 5000}, {520, 200}}, .gap = 16},
    {"tiles of 192", .k = 3, .sides = {{776, 1400}, {4600, 160}}},
    {"every width in a full wave", .k = 70,
     .sides = {{4200, 48}, {3000, 128}, {3000, 160}, {8, 9000}}},
    {"two bands and three waves", .k = 2, .sides = {{2824, 3080}}},
    {"results that leave during the next tile", .k = 801, .sides = {{8, 9000}, {8, 9000}}},
    {"rows that would start a wave", .k = 9, .sides = {{280, 8}, {8, 16640}}},
    {"off alignment", .k = 70, .sides = {{64, 64}, {34, 64}}, .shift = 2},
};

typedef struct {
    product each[PM_MOST_PRODUCTS];
    int count;
    tensor *norm_inputs, *norm_outputs;
} group;

static void group_reference(rig *r, void *tensors) {
    group *g = tensors;
    for (int i = 0; i < g->count; i++) reference(r, &g->each[i]);
}

// The norm that carries them has a test of its own.
static void group_calls(rig *r, void *tensors) {
    const group *g = tensors;
    pm_matmul ops[PM_MOST_PRODUCTS];
    for (int i = 0; i < g->count; i++) ops[i] = g->each[i].op;
    float *in = data_of(g->norm_inputs), *out = data_of(g->norm_outputs);
    const pm_norm_gradients gradients = {in, out, .weight = out + PM_WIDTH_UNIT,
                                         .beside = {"test", ops, g->count}};
    r->kernels->norm_backward(
        r->device, &(pm_norm){PM_WIDTH_UNIT, 1, in, .normed = in, .inverse_rms = in}, &gradients);
}

static const int model_kinds[] = {TRANSPOSE_A | FP32_OUT, TRANSPOSE_B, TRANSPOSE_B | FP32_OUT, 0};

static void grouped(rig *r) {
    const group_case *c = r->row;
    rig_batch(r, &(batch_shape){.lengths = {1}}, PM_WIDTH_UNIT, 64);
    const size_t kinds = r->device->is_gpu ? PM_COUNT(model_kinds) : 1; // the CPU has no tiles
    for (const int *kind = model_kinds; kind < model_kinds + kinds; kind++) {
        group g = {.norm_inputs = rig_floats(r, "norm's inputs", INPUT, 1, PM_WIDTH_UNIT),
                   .norm_outputs = rig_floats(r, "norm's outputs", OPAQUE, 2, PM_WIDTH_UNIT)};
        for (; g.count < PM_MOST_PRODUCTS && c->sides[g.count][0]; g.count++) {
            const int64_t *sides = c->sides[g.count];
            const int64_t k = *kind & TRANSPOSE_A ? c->k : pm_round_up(c->k, 8); // aligned rows
            const matmul_case one = {c->name, sides[0], sides[1], k, c->gap, c->shift, 0};
            const bool adds = *kind & FP32_OUT && g.count % 2 == 0;
            rig_skip_if_large(one.m * one.n * one.k / 64);
            g.each[g.count] = product_of(r, &one, *kind | (adds ? ACCUMULATE : 0));
        }
        rig_check(r, group_reference, group_calls, &g);
        rig_drop_from(r, g.norm_inputs);
    }
}

// Rows of `a` and columns of `b` repeat after these, so that the reference can keep up.
enum { ROW_PERIOD = 67, COLUMN_PERIOD = 71 };

static void repeat_lines(tensor *t, bool columns, int64_t period) {
    for (int64_t row = 0; row < t->rows; row++)
        for (int64_t column = 0; column < t->columns; column++)
            t->values[row * t->columns + column] =
                columns ? value_at(t, row, column % period) : value_at(t, row % period, column);
}

static void periodic_reference(rig *r, void *tensors) {
    const product *p = tensors;
    double sums[ROW_PERIOD * COLUMN_PERIOD] = {0};
    product corner = {p->op, p->a, p->b, &(tensor){.columns = COLUMN_PERIOD, .want = sums}};
    corner.op.m = PM_MIN(p->op.m, ROW_PERIOD);
    corner.op.n = PM_MIN(p->op.n, COLUMN_PERIOD);
    reference(r, &corner);
    for (int64_t i = 0; i < p->op.m; i++)
        for (int64_t j = 0; j < p->op.n; j++)
            want_more(p->out, i, j, sums[i % ROW_PERIOD * COLUMN_PERIOD + j % COLUMN_PERIOD]);
}

typedef struct {
    const char *name;
    int choices;
} large_case;

static const large_case large_cases[] = {{"in_proj", TRANSPOSE_B},
                                         {"out_proj", TRANSPOSE_B | FP32_OUT | ACCUMULATE},
                                         {"an input's gradient", 0}};

static void make_periodic(const product *p) {
    repeat_lines(p->a, false, ROW_PERIOD);
    repeat_lines(p->b, !p->op.transpose_b, COLUMN_PERIOD);
}

// Large enough for an H100 to take it through our own kernel.
static void large(rig *r) {
    const matmul_case c = {"large", .m = 8411, .n = 1536, .k = 2056};
    if (!r->device->is_gpu) skip_without_gpu();
    rig_skip_if_large(c.m * c.n);
    rig_batch(r, &(batch_shape){.lengths = {1}}, PM_WIDTH_UNIT, 64);
    product p = product_of(r, &c, ((const large_case *)r->row)->choices);
    make_periodic(&p);
    rig_check(r, periodic_reference, calls, &p);
}

typedef struct {
    const char *name;
    int64_t tokens, outputs, inputs, rank;
    int64_t gap;
} adapter_case;

static const adapter_case *start_adapter_case(rig *r) {
    const adapter_case *c = r->row;
    if (!r->device->is_gpu && c->tokens * c->outputs > 1 << 20) skip_without_gpu();
    rig_skip_if_large(c->tokens * c->outputs / 8);
    rig_batch(r, &(batch_shape){.lengths = {1}}, PM_WIDTH_UNIT, 64);
    return c;
}

static void pair_calls(rig *r, void *tensors) {
    const product *pair = tensors;
    r->kernels->matmul_pair(r->device, &pair[0].op, &pair[1].op);
}

// An H100 sums the two in one kernel from 198 tiles on, and cuts what has over 65,536 rows, 16,384
// columns or 1,792 tiles.
static const adapter_case sums[] = {
    {"too small to fuse", 33, 40, 24, .rank = 16},
    {"an odd rank", 50700, 8, 8, .rank = 3},
    {"three waves", 50700, 8, 72, .rank = 16, .gap = 8},
    {"a rank of two steps", 50700, 8, 8, .rank = 72},
    {"cut between rows", 70000, 8, 8, .rank = 8},
    {"cut between columns", 776, 16648, 8, .rank = 8},
    {"Granite's out_proj", 8411, 1536, 3072, .rank = 16},
};

static void sum_reference(rig *r, void *tensors) {
    for (int i = 0; i < 2; i++) periodic_reference(r, (product *)tensors + i);
}

static void summed(rig *r) {
    const adapter_case *c = start_adapter_case(r);
    for (size_t kind = 0; kind < PM_COUNT(large_cases); kind++) {
        const matmul_case thin = {c->name, c->tokens, c->outputs, c->rank, c->gap, 0, 0};
        product pair[2] = {product_of(r, &thin, large_cases[kind].choices)};
        product *own = &pair[1];
        *own = pair[0];
        own->op.k = c->inputs;
        own->op.accumulate = true;
        own->a = operand(r, &thin, "x", c->tokens, c->inputs, false);
        own->b = operand(r, &thin, "weight", c->inputs, c->outputs, own->op.transpose_b);
        own->op.a = rows_of(own->a);
        own->op.b = rows_of(own->b);
        for (int i = 0; i < 2; i++) make_periodic(&pair[i]);
        rig_check(r, sum_reference, pair_calls, pair);
        rig_drop_from(r, pair[0].a);
    }
}

// A GPU takes strips of up to 1,024 outputs, and ranges of 128 tokens or more.
static const adapter_case thin_weights[] = {
    {"one token", 1, 8, .rank = 8},
    {"one stage", 16, 128, .rank = 16},
    {"ragged edges", 77, 200, .rank = 16, .gap = 8},
    {"a rank of 8 in three ranges", 300, 72, .rank = 8},
    {"three strips", 50, 2120, .rank = 16},
    {"too wide a rank", 40, 64, .rank = 24},
    {"off alignment", 40, 34, .rank = 16},
    {"Granite's in_proj", 3001, 6448, .rank = 16},
};

static void gradients_reference(rig *r, void *tensors) {
    for (int i = 0; i < 2; i++) reference(r, (product *)tensors + i);
}

static void both_gradients(rig *r) {
    const adapter_case *c = start_adapter_case(r);
    for (int accumulate = 0; accumulate < 2; accumulate++) {
        const matmul_case dx = {c->name, c->tokens, c->rank, c->outputs, c->gap, 0, 0.3F};
        product pair[2] = {product_of(r, &dx, 0)};
        product *dw = &pair[1];
        dw->a = pair[0].a;
        dw->b = operand(r, &dx, "x", c->tokens, c->rank, false);
        dw->out = rig_floats(r, "dw", sum_role(accumulate), c->outputs, c->rank);
        dw->op = (pm_matmul){"test",           c->outputs,
                             c->rank,          c->tokens,
                             rows_of(dw->a),   rows_of(dw->b),
                             rows_of(dw->out), .transpose_a = true,
                             .fp32_out = true, .accumulate = accumulate};
        rig_check(r, gradients_reference, pair_calls, pair);
        rig_drop_from(r, pair[0].a);
    }
}

int main(void) {
    const case_table tables[] = {CASES(matmul, cases), CASES(grouped, groups),
                                 CASES(large, large_cases), CASES(summed, sums),
                                 CASES(both_gradients, thin_weights)};
    return rig_main(tables, PM_COUNT(tables));
}
