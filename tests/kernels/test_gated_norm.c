#include "tests/kernels/fp8_copies.h"
#include "tests/kernels/silu.h"

typedef struct {
    const char *name;
    batch_shape batch;
    int64_t channels, groups;
    bool in_place, accumulate, zeros, neighbours, fp8;
} gated_case;

static const gated_case cases[] = {
    {"one token", .batch = {{1}}, .channels = 32, .groups = 1},
    {"groups of 8", .batch = {{9}}, .channels = 64, .groups = 8, .accumulate = true},
    {"more tokens than blocks", .batch = {{150, 1}}, .channels = 160, .groups = 2},
    {"in place", .batch = {{33}}, .channels = 1536, .groups = 1, .in_place = true},
    {"5120 channels", .batch = {{9}}, .channels = 5120, .groups = 1},
    {"7680 channels in 8 groups", .batch = {{5}}, .channels = 7680, .groups = 8},
    {"16,384 channels", .batch = {{5}}, .channels = 16384, .groups = 1, .in_place = true},
    {"zero weights, gates and rows", .batch = {{40}}, .channels = 96, .groups = 1, .zeros = true},
    {"neighbours", .batch = {{1, 2, 3, 30}}, .channels = 96, .groups = 2, .neighbours = true},
    {"4099 wide rows", .batch = {{4099}}, .channels = 512, .groups = 1},
    {"FP8, one token", {{1}}, .channels = 32, .groups = 1, .fp8 = true},
    {"FP8, groups of 8", {{8, 1}}, .channels = 64, .groups = 8, .fp8 = true},
    {"FP8, more tokens than blocks", {{150, 1}}, .channels = 160, .groups = 1, .fp8 = true},
    {"FP8, zeros", {{8, 1}}, .channels = 96, .groups = 1, .zeros = true, .fp8 = true},
    {"FP8, in place", {{16, 1}}, .channels = 1536, .groups = 1, .in_place = true, .fp8 = true},
    {"FP8, 4096 channels", {{4, 1}}, .channels = 4096, .groups = 1, .in_place = true, .fp8 = true},
    {"FP8, 5120 channels", {{4, 1}}, .channels = 5120, .groups = 1, .fp8 = true},
    {"FP8, 8 groups in place",
     {{4, 1}},
     .channels = 7680,
     .groups = 8,
     .in_place = true,
     .fp8 = true},
    {"FP8, 16,384 channels",
     {{2, 1}},
     .channels = 16384,
     .groups = 1,
     .in_place = true,
     .fp8 = true},
    {"FP8, 4099 rows", {{4098, 1}}, .channels = 96, .groups = 1, .in_place = true, .fp8 = true},
};

#define EPSILON 1e-5F

typedef struct {
    tensor *weight, *in, *gate, *out, *inverse_rms;
    tensor *d_weight, *d_in, *d_gate, *d_out;
    fp8_copy copy;
} gated_tensors;

static double gated_at(const gated_tensors *s, int64_t token, int64_t channel) {
    return value_at(s->in, token, channel) * exact_silu(value_at(s->gate, token, channel));
}

static void reference_group(const gated_tensors *s, int64_t token, int64_t group, int64_t count) {
    double squares = 0, d_scale = 0;
    for (int64_t i = group * count; i < (group + 1) * count; i++) {
        squares += pow(gated_at(s, token, i), 2);
        d_scale += value_at(s->d_out, token, i) * s->weight->values[i] * gated_at(s, token, i);
    }
    const double scale = pow(squares / (double)count + EPSILON, -0.5);
    want_exactly(s->inverse_rms, token, group, scale);
    for (int64_t i = group * count; i < (group + 1) * count; i++) {
        const double g = gated_at(s, token, i), gate = value_at(s->gate, token, i);
        const double weight = s->weight->values[i], d_out = value_at(s->d_out, token, i);
        const double d_g = d_out * weight * scale - d_scale * pow(scale, 3) * g / (double)count;
        want_exactly(s->out, token, i, g * scale * weight);
        want_more(s->d_weight, 0, i, d_out * g * scale);
        want_exactly(s->d_in, token, i, d_g * exact_silu(gate));
        want_exactly(s->d_gate, token, i, d_g * value_at(s->in, token, i) * exact_silu_slope(gate));
    }
}

static void reference(rig *r, void *tensors) {
    const gated_case *c = r->row;
    for (int64_t token = 0; token < r->tokens; token++)
        for (int64_t group = 0; group < c->groups; group++)
            reference_group(tensors, token, group, c->channels / c->groups);
}

static void calls(rig *r, void *tensors) {
    const gated_case *c = r->row;
    const gated_tensors *s = tensors;
    pm_gated_norm op = {
        c->channels,         c->groups,        EPSILON,         data_of(s->weight),
        rows_of(s->in),      rows_of(s->gate), rows_of(s->out), data_of(s->inverse_rms),
        fp8_member(&s->copy)};
    r->kernels->gated_norm_forward(r->device, &op);
    after_fp8_copy(r, &s->copy);
    op.in = (pm_rows){0};
    const pm_gated_norm_gradients gradients = {rows_of(s->d_out), rows_of(s->d_in),
                                               rows_of(s->d_gate), data_of(s->d_weight),
                                               c->accumulate};
    r->kernels->gated_norm_backward(r->device, &op, &gradients);
}

static void gated_norm(rig *r) {
    const gated_case *c = r->row;
    const tensor_role read = c->in_place ? UPDATED : INPUT;
    rig_batch(r, &c->batch, PM_WIDTH_UNIT, c->channels);
    gated_tensors s = {0};
    s.weight = rig_floats(r, "weight", INPUT, 1, c->channels);
    s.in = rig_rows(r, "in", read, c->channels, 8);
    s.gate = rig_rows(r, "gate", INPUT, c->channels, 16);
    s.out = c->in_place ? s.in : rig_rows(r, "out", OUTPUT, c->channels, 24);
    s.inverse_rms = rig_floats(r, "inverse_rms", OUTPUT, PER_TOKEN, c->groups);
    s.d_out = rig_rows(r, "d out", read, c->channels, 32);
    s.d_in = c->in_place ? s.d_out : rig_rows(r, "d in", OUTPUT, c->channels, 0);
    s.d_gate = rig_rows(r, "d gate", OUTPUT, c->channels, 40);
    s.d_weight = rig_floats(r, "d weight", sum_role(c->accumulate), 1, c->channels);
    s.d_weight->gpu_tolerance = BF16_TOLERANCE;
    s.inverse_rms->gpu_tolerance = 1e-3;
    rig_fill(r, s.gate, -4, 4);
    for (int64_t i = 0; c->zeros && i < c->channels; i++) {
        if (i % 7 == 0) s.weight->values[i] = 0;
        s.in->values[i] = 0;
        s.gate->values[c->channels + i] = i % 2 ? 0 : s.gate->values[i];
        s.gate->values[2 * c->channels + i] = i % 2 ? -120 : 120;
    }
    if (c->fp8) s.copy = fp8_copy_of(r, s.out);
    rig_check(r, reference, calls, &s);
    if (c->fp8) check_fp8_copies(r, calls, &s, &s.copy, 1);
    if (c->neighbours) rig_check_neighbours(r, calls, &s);
}

int main(void) {
    const case_table tables[] = {CASES(gated_norm, cases)};
    return rig_main(tables, PM_COUNT(tables));
}
