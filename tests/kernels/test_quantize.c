#include <math.h>

#include "kernels/fp8_values.h"
#include "tests/kernels/fp8_copies.h"
#include "tests/kernels/fp8_formats.h"

#define FP32_STEPS 4e-7 // a few of them

typedef enum {
    PLAIN,     // tokens of many sizes
    ZERO_ROWS, // every second
    ALL_ZEROS,
    LARGE_CHANNEL,
    ONE_NAN, // in the middle row
    ONE_INFINITY,
    LARGEST_LAST, // the very last element
    TIES,         // every value and every middle between two, with a scale of 1
} contents;

typedef struct {
    const char *name;
    batch_shape batch; // a weight's outputs are its tokens
    int64_t columns;
    contents contents;
} quantize_case;

enum { TIE_COLUMNS = 512 };

static const quantize_case row_cases[] = {
    {"one element", {{1}}, 1, PLAIN},
    {"13 columns", {{1, 2, 30}}, 13, PLAIN},
    {"2051 columns", {{9}}, 2051, LARGEST_LAST},
    {"8212 columns", {{5}}, 8212, LARGEST_LAST},
    {"10,576 columns", {{3}}, 10576, PLAIN},
    {"16,384 columns", {{3}}, 16384, LARGEST_LAST},
    {"43,008 columns", {{2}}, 43008, PLAIN},
    {"70,000 columns", {{3}}, 70000, ONE_NAN},
    {"70,003 columns", {{2}}, 70003, LARGEST_LAST},
};

// For all three operators.
static const quantize_case cases[] = {
    {"one row of 8", {{1}}, 8, PLAIN},
    {"odd rows", {{1, 2, 30}}, 24, PLAIN},
    {"whole tiles", {{256}}, 128, PLAIN},
    {"ragged tiles", {{3, 130, 134}}, 200, LARGEST_LAST},
    {"768 columns", {{70}}, 768, PLAIN},
    {"5120 columns", {{17}}, 5120, LARGEST_LAST},
    {"21,504 columns", {{3}}, 21504, LARGEST_LAST},
    {"4099 rows", {{4099}}, 16, LARGEST_LAST},
    {"70,001 rows", {{70001}}, 8, LARGEST_LAST},
    {"many wide rows", {{1031}}, 1032, PLAIN},
    {"zero rows", {{9}}, 96, ZERO_ROWS},
    {"all zeros", {{5}}, 32, ALL_ZEROS},
    {"a channel 1,000 times the others", {{40}}, 264, LARGE_CHANNEL},
    {"a NaN", {{37}}, 520, ONE_NAN},
    {"an infinity", {{37}}, 520, ONE_INFINITY},
    {"ties", {{2}}, TIE_COLUMNS, TIES},
};

static double tie_at(tensor_type type, int64_t column) {
    const unsigned char byte = (unsigned char)(column / 2);
    const double tie = (fp8_meaning(type, byte) + fp8_meaning(type, byte + column % 2)) / 2;
    return isfinite(tie) ? tie : 0;
}

static tensor *input(rig *r, tensor_type type) {
    const quantize_case *c = r->row;
    skip_without_fp8(r);
    rig_batch(r, &c->batch, PM_WIDTH_UNIT, 64);
    rig_skip_if_large(r->tokens * c->columns);
    const int64_t ignored = pm_round_up(c->columns, 8) - c->columns;
    tensor *t = rig_tensor(r, (tensor){"from", INPUT, ACTIVATIONS, PER_TOKEN, c->columns,
                                       .gap = ignored + 8, .scratch_columns = ignored});
    for (int64_t row = 0; row < t->rows; row++) {
        double *values = t->values + row * t->columns,
               size = pow(10, -4 * pm_random_unit(&r->random));
        if (c->contents == ALL_ZEROS || (c->contents == ZERO_ROWS && row % 2)) size = 0;
        for (int64_t i = 0; i < t->columns; i++)
            values[i] = c->contents == TIES ? tie_at(type, i) : values[i] * size;
        if (c->contents == LARGE_CHANNEL) values[t->columns / 3] = 1000 * size;
    }
    double *middle = &t->values[t->rows / 2 * t->columns + t->columns * 2 / 3];
    if (c->contents == ONE_NAN) *middle = NAN;
    if (c->contents == ONE_INFINITY) *middle = -INFINITY;
    if (c->contents == LARGEST_LAST) t->values[t->rows * t->columns - 1] = -3;
    return t;
}

static double larger(double a, double b) {
    return isnan(a) || a > b ? a : b;
}

static double scale_of_rows(const tensor *t, int64_t first, int64_t end) {
    double largest = 0;
    for (int64_t i = first * t->columns; i < end * t->columns; i++)
        largest = larger(largest, fabs(t->values[i]));
    return larger(largest / 448, 1e-30);
}

static expectation near_scale(double scale) {
    return (expectation){scale, .allowed = FP32_STEPS * scale};
}

// Unless the factor is 1, its own rounding may decide a near tie.
static expectation rounded(tensor_type type, double value, double factor, double scale) {
    const double exact = value * factor, nearest = fp8_nearest(type, exact);
    const double other =
        fp8_nearest(type, exact + (exact - nearest > 0 ? 1 : -1) * FP32_STEPS * fabs(exact));
    return (expectation){factor == 1 ? nearest : (nearest + other) / 2,
                         factor == 1 ? 0 : fabs(nearest - other) / 2, .is_free = !isfinite(scale)};
}

typedef struct {
    tensor *from, *values, *transposed, *scales;
    tensor *x_scales, *dy_scales;
} quantize_tensors;

typedef expectation expecting(const void *tensors, int64_t row, int64_t column);

static tensor *judged_by(expecting *expect, const quantize_tensors *s, tensor *t) {
    t->expect = expect;
    t->context = s;
    return t;
}

static expectation row_scale(const void *tensors, int64_t row, int64_t column) {
    (void)column;
    return near_scale(scale_of_rows(((const quantize_tensors *)tensors)->from, row, row + 1));
}

static expectation scaled_value(const void *tensors, int64_t row, int64_t column) {
    const quantize_tensors *s = tensors;
    const double scale = got_at(s->scales, s->scales->per_token ? row : 0, 0);
    return rounded(E4M3, value_at(s->from, row, column), 1 / scale, scale);
}

static void row_calls(rig *r, void *tensors) {
    const quantize_tensors *s = tensors;
    const pm_fp8_rows to = {rows_of(s->values), .scales = data_of(s->scales)};
    r->kernels->quantize(r->device,
                         &(pm_quantize){r->tokens, s->from->columns, rows_of(s->from), to});
}

static void rows(rig *r) {
    quantize_tensors s = {.from = input(r, E4M3)};
    s.scales = judged_by(row_scale, &s, rig_floats(r, "scales", OUTPUT, PER_TOKEN, 1));
    s.values =
        judged_by(scaled_value, &s, rig_fp8(r, "values", OUTPUT, E4M3, PER_TOKEN, s.from->columns));
    rig_check(r, NULL, row_calls, &s);
    if (r->segments > 1) rig_check_neighbours(r, row_calls, &s);
}

static expectation weight_scale(const void *tensors, int64_t row, int64_t column) {
    (void)column;
    const quantize_tensors *s = tensors;
    return near_scale(scale_of_rows(s->from, row, s->from->rows));
}

static expectation same_but_transposed(const void *tensors, int64_t input, int64_t output) {
    return (expectation){.want =
                             got_at(((const quantize_tensors *)tensors)->values, output, input)};
}

static void weight_calls(rig *r, void *tensors) {
    const quantize_tensors *s = tensors;
    const pm_quantize_weight op = {s->from->rows,      s->from->columns,       rows_of(s->from),
                                   rows_of(s->values), rows_of(s->transposed), data_of(s->scales)};
    r->kernels->quantize_weight(r->device, &op);
}

static void weight(rig *r) {
    quantize_tensors s = {.from = input(r, E4M3)};
    const int64_t outputs = r->tokens, inputs = s.from->columns;
    s.scales = judged_by(weight_scale, &s, rig_floats(r, "scale", OUTPUT, 1, 1));
    s.values = judged_by(scaled_value, &s, rig_fp8(r, "values", OUTPUT, E4M3, outputs, inputs));
    s.transposed =
        judged_by(same_but_transposed, &s, rig_fp8(r, "transposed", OUTPUT, E4M3, inputs, outputs));
    rig_check(r, NULL, weight_calls, &s);
}

static expectation shared_scale(const void *tensors, int64_t row, int64_t column) {
    const quantize_tensors *s = tensors;
    double largest = 0;
    for (; row < s->from->rows; row++)
        largest = larger(largest,
                         value_at(s->x_scales, row, column) * value_at(s->dy_scales, row, column));
    return near_scale(larger(largest * 448 / 57344, 1e-30));
}

static expectation weighted_value(const void *tensors, int64_t channel, int64_t token) {
    const quantize_tensors *s = tensors;
    const double scale = got_at(s->scales, 0, 0);
    return rounded(E5M2, value_at(s->from, token, channel), s->dy_scales->values[token] / scale,
                   scale);
}

static void transposed_calls(rig *r, void *tensors) {
    const quantize_tensors *s = tensors;
    const pm_quantize_transposed op = {r->tokens,
                                       s->from->columns,
                                       rows_of(s->from),
                                       data_of(s->x_scales),
                                       data_of(s->dy_scales),
                                       rows_of(s->transposed),
                                       data_of(s->scales)};
    r->kernels->quantize_transposed(r->device, &op);
}

static void transposed(rig *r) {
    const quantize_case *c = r->row;
    quantize_tensors s = {.from = input(r, E5M2)};
    s.x_scales = rig_floats(r, "x's scales", INPUT, PER_TOKEN, 1);
    s.dy_scales = rig_floats(r, "dy's scales", INPUT, PER_TOKEN, 1);
    for (int64_t token = 0; token < r->tokens; token++) {
        const bool is_plain =
            c->contents == TIES || (c->contents == LARGEST_LAST && token == r->tokens - 1);
        s.x_scales->values[token] = scale_of_rows(s.from, token, token + 1);
        s.dy_scales->values[token] = is_plain ? 1 : pow(10, -3 - 6 * pm_random_unit(&r->random));
        if (c->contents == ZERO_ROWS && token % 3 == 0) s.dy_scales->values[token] = 1e-30;
    }
    s.scales = judged_by(shared_scale, &s, rig_floats(r, "scale", OUTPUT, 1, 1));
    s.transposed = judged_by(weighted_value, &s,
                             rig_fp8(r, "transposed", OUTPUT, E5M2, c->columns, r->tokens));
    rig_check(r, NULL, transposed_calls, &s);
}

static void check_host_rounding(float value) {
    assert_int_equal(pm_round_e4m3(value), fp8_nearest_byte(E4M3, value));
    assert_int_equal(pm_round_e5m2(value), fp8_nearest_byte(E5M2, value));
}

static bool is_same(double got, double want) {
    return isnan(want) ? isnan(got) : got == want && !signbit(got) == !signbit(want);
}

// Every tie is a bf16, so this tries each of those and the floats on either side.
static void host_values(rig *r) {
    (void)r;
    for (uint32_t high = 0; high <= UINT16_MAX; high++) {
        const uint16_t bits = (uint16_t)high;
        const float value = (float)decode_element(ACTIVATIONS, sizeof bits, &bits);
        check_host_rounding(value);
        check_host_rounding(nextafterf(value, INFINITY));
        check_host_rounding(nextafterf(value, -INFINITY));
    }
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        assert_true(is_same(pm_widen_e4m3((uint8_t)byte), fp8_meaning(E4M3, (uint8_t)byte)));
        assert_true(is_same(pm_widen_e5m2((uint8_t)byte), fp8_meaning(E5M2, (uint8_t)byte)));
    }
    assert_close(fp8_largest(E4M3), PM_E4M3_LARGEST, 0);
    assert_close(fp8_largest(E5M2), PM_E5M2_LARGEST, 0);
}

int main(void) {
    const case_table tables[] = {CASES(rows, cases), CASES(rows, row_cases), CASES(weight, cases),
                                 CASES(transposed, cases), ONE_CASE(host_values)};
    return rig_main(tables, PM_COUNT(tables));
}
