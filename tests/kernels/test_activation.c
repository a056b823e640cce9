#include "tests/kernels/fp8_copies.h"
#include "tests/kernels/silu.h"

typedef struct {
    const char *name;
    pm_activation_kind kind;
    batch_shape batch;
    int64_t channels;
    double spread; // of the input; default 4
    bool in_place; // the gradients and the values share their rows
    bool fp8;
} activation_case;

static const activation_case cases[] = {
    {"SwiGLU, one token", PM_SWIGLU, {{1}}, .channels = 8},
    {"SwiGLU, several blocks", PM_SWIGLU, {{3, 1, 70}}, .channels = 200},
    {"SwiGLU, from -120 to 120", PM_SWIGLU, {{9, 2}}, .channels = 64, .spread = 120},
    {"SwiGLU, in place", PM_SWIGLU, {{9, 30}}, .channels = 96, .in_place = true},
    {"ReLU squared, one token", PM_RELU_SQUARED, {{1}}, .channels = 8},
    {"ReLU squared, several blocks", PM_RELU_SQUARED, {{3, 1, 70}}, .channels = 200},
    {"ReLU squared, in place", PM_RELU_SQUARED, {{9, 30}}, .channels = 96, .in_place = true},
    {"FP8 SwiGLU, one token", PM_SWIGLU, {{1}}, .channels = 8, .fp8 = true},
    {"FP8 SwiGLU, many tokens", PM_SWIGLU, {{150, 1}}, .channels = 200, .fp8 = true},
    {"FP8 SwiGLU, 4096 channels", PM_SWIGLU, {{4, 1}}, 4096, .in_place = true, .fp8 = true},
    {"FP8 SwiGLU, 8200 channels", PM_SWIGLU, {{2, 1}}, 8200, .in_place = true, .fp8 = true},
    {"FP8 SwiGLU, 21,504 channels", PM_SWIGLU, {{1, 1}}, 21504, .in_place = true, .fp8 = true},
    {"FP8 ReLU squared, one token", PM_RELU_SQUARED, {{1}}, .channels = 8, .fp8 = true},
    {"FP8 ReLU squared, many tokens", PM_RELU_SQUARED, {{150, 1}}, .channels = 24, .fp8 = true},
    {"FP8 ReLU squared, 3080", PM_RELU_SQUARED, {{4, 1}}, 3080, .in_place = true, .fp8 = true},
    {"FP8 ReLU squared, 21,504", PM_RELU_SQUARED, {{1, 1}}, 21504, .in_place = true, .fp8 = true},
};

typedef struct {
    tensor *in, *out, *out_again, *d_in, *d_out;
    fp8_copy copies[2]; // of `out` and of `d_in`
} activation_tensors;

static void reference(rig *r, void *tensors) {
    const activation_case *c = r->row;
    const activation_tensors *s = tensors;
    for (int64_t token = 0; token < r->tokens; token++)
        for (int64_t i = 0; i < c->channels; i++) {
            const double in = value_at(s->in, token, i), d_out = value_at(s->d_out, token, i);
            double out = in > 0 ? in * in : 0, slope = in > 0 ? 2 * in : 0;
            if (c->kind == PM_SWIGLU) {
                const double up = value_at(s->in, token, c->channels + i);
                out = exact_silu(in) * up;
                slope = exact_silu_slope(in) * up;
                want_exactly(s->d_in, token, c->channels + i, d_out * exact_silu(in));
            }
            want_exactly(s->out, token, i, out);
            want_exactly(s->out_again, token, i, out);
            want_exactly(s->d_in, token, i, d_out * slope);
        }
}

static void calls(rig *r, void *tensors) {
    const activation_case *c = r->row;
    const activation_tensors *s = tensors;
    pm_activation op = {c->kind,         c->channels, rows_of(s->in),
                        rows_of(s->out), r->tokens,   fp8_member(&s->copies[0])};
    r->kernels->activation_forward(r->device, &op);
    after_fp8_copy(r, &s->copies[0]);
    op.out = rows_of(s->out_again);
    const pm_activation_gradients gradients = {rows_of(s->d_out), rows_of(s->d_in),
                                               fp8_member(&s->copies[1])};
    r->kernels->activation_backward(r->device, &op, &gradients);
    after_fp8_copy(r, &s->copies[1]);
}

static void activation(rig *r) {
    const activation_case *c = r->row;
    const int64_t inputs = c->kind == PM_SWIGLU ? 2 * c->channels : c->channels;
    const double spread = c->spread > 0 ? c->spread : 4;
    rig_batch(r, &c->batch, PM_WIDTH_UNIT, 64);
    activation_tensors s = {0};
    s.in = rig_rows(r, "in", c->in_place ? UPDATED : INPUT, inputs, 8);
    s.d_out = rig_rows(r, "d out", c->in_place ? UPDATED : INPUT, c->channels, 16);
    s.out = rig_rows(r, "out", OUTPUT, c->channels, 24);
    s.out_again = c->in_place ? s.d_out : rig_rows(r, "out again", OUTPUT, c->channels, 0);
    s.d_in = c->in_place ? s.in : rig_rows(r, "d in", OUTPUT, inputs, 32);
    rig_fill(r, s.in, -spread, spread);
    if (c->fp8) {
        s.copies[0] = fp8_copy_of(r, s.out);
        s.copies[1] = fp8_copy_of(r, s.d_in);
    }
    rig_check(r, reference, calls, &s);
    if (c->fp8) check_fp8_copies(r, calls, &s, s.copies, PM_COUNT(s.copies));
    if (r->segments > 1 && !c->in_place) rig_check_neighbours(r, calls, &s);
}

int main(void) {
    const case_table tables[] = {CASES(activation, cases)};
    return rig_main(tables, PM_COUNT(tables));
}
