// The operators on flat arrays: the optimizer, sums, multiply-add, and split values.
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/kernels/rig.h"

static void start(rig *r, int64_t elements) {
    rig_skip_if_large(elements);
    rig_batch(r, &(batch_shape){.lengths = {1}}, PM_WIDTH_UNIT, 64);
}

typedef struct {
    const char *name;
    int64_t blocks, step;
    double gradient_squares;
    float clip_norm;
    bool all_zero;
} adamw_case;

static const adamw_case adamw_cases[] = {
    {"the first step", .blocks = 1, .step = 1, .gradient_squares = 0.25, .clip_norm = 1},
    {"clipped", .blocks = 7, .step = 3, .gradient_squares = 49, .clip_norm = 2},
    {"clipping off", .blocks = 33, .step = 100000, .gradient_squares = 49},
    {"a gap between tensors", .blocks = 2, .step = 1, .clip_norm = 1, .all_zero = true},
    {"an infinite norm", .blocks = 3, .step = 2, .gradient_squares = INFINITY, .clip_norm = 1},
    {"a norm that is no number", .blocks = 3, .step = 2, .gradient_squares = NAN},
    {"many blocks", .blocks = 9001, .step = 20, .gradient_squares = 9, .clip_norm = 1},
};

typedef struct {
    pm_adamw op;
    tensor *weights, *momentum, *variance, *gradients, *decays;
    split_tensor split;
} update;

static void adamw_reference(rig *r, void *tensors) {
    const adamw_case *c = r->row;
    const update *u = tensors;
    const pm_adamw *op = &u->op;
    if (!isfinite(c->gradient_squares)) return;
    double clip = c->clip_norm > 0 ? fmin(1, c->clip_norm / (sqrt(c->gradient_squares) + 1e-6)) : 1;
    double momentum_bias = 1 - pow(op->beta1, (double)c->step);
    double variance_bias = 1 - pow(op->beta2, (double)c->step);
    for (int64_t i = 0; i < op->count; i++) {
        double *w = &u->weights->want[i], *m = &u->momentum->want[i], *v = &u->variance->want[i];
        double gradient = u->gradients->values[i] * clip;
        *w -= u->decays->values[i / PM_PARAMETER_BLOCK] * op->rate * op->weight_decay * *w;
        *m += (gradient - *m) * (1 - op->beta1);
        *v += (gradient * gradient - *v) * (1 - op->beta2);
        *w -= op->rate * (*m / momentum_bias) / (sqrt(*v / variance_bias) + op->epsilon);
    }
}

static void adamw_calls(rig *r, void *tensors) {
    update *u = tensors;
    u->op.weights = rig_split(r, u->split, u->weights);
    r->kernels->adamw(r->device, &u->op);
    r->kernels->join(r->device, &(pm_join){data_of(u->weights), u->op.weights, u->op.count, 1, 0});
}

static void adamw(rig *r) {
    const adamw_case *c = r->row;
    int64_t count = c->blocks * PM_PARAMETER_BLOCK;
    start(r, count);
    update u = {0};
    u.weights = rig_floats(r, "weights", UPDATED, c->blocks, PM_PARAMETER_BLOCK);
    u.momentum = rig_floats(r, "momentum", UPDATED, c->blocks, PM_PARAMETER_BLOCK);
    u.variance = rig_floats(r, "variance", UPDATED, c->blocks, PM_PARAMETER_BLOCK);
    u.gradients = rig_floats(r, "gradients", INPUT, c->blocks, PM_PARAMETER_BLOCK);
    u.split = rig_split_tensor(r, u.weights);
    u.decays = rig_tensor(r, (tensor){"decays", INPUT, BYTES, 1, .columns = c->blocks});
    tensor *squares = rig_tensor(r, (tensor){"squares", INPUT, DOUBLES, 1, .columns = 1});
    squares->values[0] = c->gradient_squares;
    rig_fill(r, u.variance, 0, 1);
    for (int64_t block = 0; block < c->blocks; block++) u.decays->values[block] = block % 3 != 1;
    tensor *arrays[] = {u.weights, u.momentum, u.variance, u.gradients};
    for (size_t i = 0; c->all_zero && i < PM_COUNT(arrays); i++) rig_fill(r, arrays[i], 0, 0);
    // The rate and epsilon are large so that a fault in any term shows in the weights.
    u.op = (pm_adamw){
        .count = count,
        .momentum = data_of(u.momentum),
        .variance = data_of(u.variance),
        .gradients = data_of(u.gradients),
        .decays = data_of(u.decays),
        .gradient_squares = data_of(squares),
        .rate = 0.25F,
        .beta1 = 0.9F,
        .beta2 = 0.95F,
        .epsilon = 0.01F,
        .weight_decay = 0.1F,
        .clip_norm = c->clip_norm,
        .step = c->step,
    };
    rig_check(r, adamw_reference, adamw_calls, &u);
}

typedef struct {
    const char *name;
    int64_t count, shift;
} array_case;

static const array_case array_cases[] = {
    {"one", .count = 1},
    {"three, off alignment", .count = 3, .shift = 1},
    {"a block", .count = 128},
    {"4099", .count = 4099},
    {"4099, off alignment", .count = 4099, .shift = 3},
    {"a million", .count = 1000003},
};

typedef struct {
    tensor *values, *factors;
    tensor *sum, *squares, *multiplied;
} arrays;

static void arrays_reference(rig *r, void *tensors) {
    const arrays *a = tensors;
    for (int64_t i = 0; i < ((const array_case *)r->row)->count; i++) {
        double value = a->values->values[i];
        want_more(a->sum, 0, 0, value);
        want_more(a->squares, 0, 0, value * value);
        want_exactly(a->multiplied, 0, i, a->factors->values[i] * a->multiplied->values[i] + value);
    }
}

static void arrays_calls(rig *r, void *tensors) {
    const arrays *a = tensors;
    int64_t count = ((const array_case *)r->row)->count;
    const float *values = data_of(a->values);
    r->kernels->sum(r->device, values, count, false, data_of(a->sum));
    r->kernels->sum(r->device, values, count, true, data_of(a->squares));
    r->kernels->multiply_add(r->device, data_of(a->multiplied), data_of(a->factors), values, count);
}

static tensor *array(rig *r, const char *name, tensor_role role, tensor_type type) {
    const array_case *c = r->row;
    return rig_tensor(
        r, (tensor){name, role, type, 1, c->count, .shift = c->shift, .gpu_tolerance = 1e-6});
}

static void elementwise(rig *r) {
    start(r, ((const array_case *)r->row)->count);
    arrays a = {0};
    a.values = array(r, "values", INPUT, FLOATS);
    a.factors = array(r, "factors", INPUT, FLOATS);
    a.multiplied = array(r, "multiplied", UPDATED, FLOATS);
    a.sum = rig_tensor(r, (tensor){"sum", UPDATED, DOUBLES, 1, 1, .gpu_tolerance = 1e-6});
    a.squares = rig_tensor(r, (tensor){"squares", UPDATED, DOUBLES, 1, 1, .gpu_tolerance = 1e-6});
    rig_fill(r, a.values, 1, 3);
    rig_check(r, arrays_reference, arrays_calls, &a);
}

// What a product reads of a value: the nearest activation, which for a NaN is a NaN.
static void check_rounded(const rig *r, float value, const void *element) {
    const double rounded = decode_element(ACTIVATIONS, r->device->activation_bytes, element);
    if (isnan(value))
        assert_true(isnan(rounded));
    else if (!r->device->is_gpu || isinf(value))
        assert_true(rounded == value);
    else if (fabsf(value) < FLT_MAX / 2)
        assert_true(fabs(rounded - value) <= ldexp(1, ilogbf(fmaxf(fabsf(value), FLT_MIN)) - 8));
}

// Every sign, exponent and leading digits, each with the low halves at which rounding turns.
static void splitting_loses_no_bit(rig *r) {
    static const uint32_t lows[] = {0, 1, 0x7fff, 0x8000, 0xffff};
    enum { COUNT = PM_COUNT(lows) << 16, RUNS = 3, STRIDE = 1001, RUN = 37 };
    start(r, 1);
    const size_t bytes = COUNT * sizeof(float);
    float *values = rig_allocate(4, bytes), *joined = values + COUNT, *runs = joined + COUNT;
    char *rounded = (char *)(runs + COUNT);
    for (uint32_t i = 0; i < COUNT; i++)
        memcpy(values + i, &(uint32_t){i << 16 | lows[i >> 16]}, sizeof(float));

    pm_error err;
    float *floats = r->kernels->allocate(r->device, PM_DEVICE_MEMORY, 3 * bytes, &err);
    assert_ok(floats, &err);
    const pm_halves split = {floats + COUNT, (int16_t *)(floats + 2L * COUNT)};
    r->kernels->copy(r->device, floats, values, bytes);
    r->kernels->split(r->device, split, floats, COUNT);
    r->kernels->copy(r->device, rounded, split.rounded, bytes);
    r->kernels->zero(r->device, floats, bytes);
    r->kernels->join(r->device, &(pm_join){floats, split, COUNT, 1, 0});
    r->kernels->copy(r->device, joined, floats, bytes);
    r->kernels->join(r->device, &(pm_join){floats, split, RUN, RUNS, STRIDE});
    r->kernels->copy(r->device, runs, floats, bytes);
    rig_finish(r);
    r->kernels->release(r->device, PM_DEVICE_MEMORY, floats);

    for (size_t i = 0; i < COUNT; i++) {
        check_rounded(r, values[i], rounded + i * r->device->activation_bytes);
        if (isnan(values[i]))
            assert_true(isnan(joined[i]));
        else
            assert_memory_equal(joined + i, values + i, sizeof(float));
    }
    for (size_t run = 0; run < RUNS; run++)
        assert_memory_equal(runs + run * RUN, values + run * STRIDE, RUN * sizeof(float));
    free(values);
}

int main(void) {
    const case_table tables[] = {CASES(adamw, adamw_cases), CASES(elementwise, array_cases),
                                 ONE_CASE(splitting_loses_no_bit)};
    return rig_main(tables, PM_COUNT(tables));
}
