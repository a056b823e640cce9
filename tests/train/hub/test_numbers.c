#include <math.h>
#include <string.h>

#include "tests/support/support.h"
#include "train/hub/formats/numbers.h"

static const struct {
    pm_number_type type;
    int fraction_bits, bias;
    uint16_t infinity;
} formats[] = {{PM_BF16, 7, 127, 0x7f80}, {PM_FP16, 10, 15, 0x7c00}};

// The value of a positive number's bits, from the format's definition.
static double defined_value(int format, uint16_t bits) {
    int fraction_bits = formats[format].fraction_bits;
    int exponent = bits >> fraction_bits, fraction = bits & ((1 << fraction_bits) - 1);
    if (exponent > 0) fraction += 1 << fraction_bits;
    return ldexp(fraction, (exponent ? exponent : 1) - formats[format].bias - fraction_bits);
}

static float widen(int format, uint16_t bits) {
    float value = 0;
    pm_widen_numbers(formats[format].type, &bits, 1, &value);
    return value;
}

static uint16_t narrow(int format, float value) {
    uint16_t bits = 0;
    pm_narrow_numbers(formats[format].type, &value, 1, &bits);
    return bits;
}

static void every_value_and_every_tie_is_exact(void **state) {
    (void)state;
    for (int format = 0; format < 2; format++) {
        for (uint16_t bits = 0; bits < formats[format].infinity; bits++) {
            double value = defined_value(format, bits);
            assert_close(widen(format, bits), value, 0);
            assert_close(widen(format, bits | 0x8000), -value, 0);
            assert_int_equal(narrow(format, (float)-value), bits | 0x8000);
            assert_true(pm_numbers_finite(formats[format].type, &bits, 1));

            float tie = (float)((value + defined_value(format, bits + 1)) / 2);
            assert_int_equal(narrow(format, tie), bits + (bits & 1));
            assert_int_equal(narrow(format, nextafterf(tie, 0)), bits);
            assert_int_equal(narrow(format, nextafterf(tie, INFINITY)), bits + 1);
        }
    }
}

static void what_is_not_finite_stays_so(void **state) {
    (void)state;
    const uint32_t low_payload = 0x7f800001;
    float nan = 0;
    memcpy(&nan, &low_payload, sizeof nan);
    for (int format = 0; format < 2; format++) {
        assert_true(isnan(widen(format, narrow(format, nan))));
        assert_true(widen(format, narrow(format, -INFINITY)) == -INFINITY);
        assert_false(pm_numbers_finite(formats[format].type, &formats[format].infinity, 1));
    }
    assert_false(pm_numbers_finite(PM_FP32, (float[]){1, 2, nan}, 3));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_value_and_every_tie_is_exact),
        cmocka_unit_test(what_is_not_finite_stays_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
