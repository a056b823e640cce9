#include <math.h>

#include "tests/kernels/rig.h"

typedef struct {
    const char *name;
    batch_shape batch;
    int64_t widths[PM_NORM_PARTS];
} part_case;

static const part_case cases[] = {
    {"one token", {{1}}, {4, 16, 16}},
    {"an odd rank", {{3, 1, 20}}, {37, 16, 16}},
    {"FalconMamba's rank", {{9, 40}}, {256, 16, 16}},
};

#define EPSILON 1e-6F

typedef struct {
    tensor *rows, *gradient, *inverse_rms;
} part_tensors;

static void reference_part(const part_tensors *s, int64_t token, int part, int64_t first,
                           int64_t width) {
    double squares = 0, d_scale = 0;
    for (int64_t i = first; i < first + width; i++) {
        squares += pow(value_at(s->rows, token, i), 2);
        d_scale += value_at(s->gradient, token, i) * value_at(s->rows, token, i);
    }
    const double scale = pow(squares / (double)width + EPSILON, -0.5);
    want_exactly(s->inverse_rms, token, part, scale);
    for (int64_t i = first; i < first + width; i++) {
        const double x = value_at(s->rows, token, i), d = value_at(s->gradient, token, i);
        want_exactly(s->rows, token, i, x * scale);
        want_exactly(s->gradient, token, i,
                     d * scale - d_scale * pow(scale, 3) * x / (double)width);
    }
}

static void reference(rig *r, void *tensors) {
    const part_case *c = r->row;
    for (int64_t token = 0; token < r->tokens; token++) {
        int64_t first = 0;
        for (int part = 0; part < PM_NORM_PARTS; first += c->widths[part++])
            reference_part(tensors, token, part, first, c->widths[part]);
    }
}

static void calls(rig *r, void *tensors) {
    const int64_t *widths = ((const part_case *)r->row)->widths;
    const part_tensors *s = tensors;
    const pm_part_norm op = {
        {widths[0], widths[1], widths[2]}, EPSILON, rows_of(s->rows), data_of(s->inverse_rms)};
    r->kernels->part_norm_forward(r->device, &op);
    r->kernels->part_norm_backward(r->device, &op, rows_of(s->gradient));
}

static void part_norm(rig *r) {
    const part_case *c = r->row;
    const int64_t columns = c->widths[0] + c->widths[1] + c->widths[2];
    rig_batch(r, &c->batch, PM_WIDTH_UNIT, 64);
    part_tensors s = {0};
    s.rows =
        rig_tensor(r, (tensor){"rows", UPDATED, ACTIVATIONS, PER_TOKEN, columns, 3, .shift = 1});
    s.gradient = rig_rows(r, "gradient", UPDATED, columns, 5);
    s.inverse_rms = rig_floats(r, "inverse_rms", OUTPUT, PER_TOKEN, PM_NORM_PARTS);
    rig_check(r, reference, calls, &s);
    if (r->segments > 1) rig_check_neighbours(r, calls, &s);
}

int main(void) {
    const case_table tables[] = {CASES(part_norm, cases)};
    return rig_main(tables, PM_COUNT(tables));
}
