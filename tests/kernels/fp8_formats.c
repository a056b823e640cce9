#include "tests/kernels/fp8_formats.h"

#include <math.h>

enum { SIGN = 128 };

typedef struct {
    int fractions, bias, last_finite;
    double sizes[SIGN];
} format;

static const format *format_of(tensor_type type) {
    static format formats[] = {{8, 7, .last_finite = 126}, {4, 15, .last_finite = 123}};
    format *f = &formats[type == E5M2];
    if (f->sizes[1] > 0) return f;
    for (int byte = 0; byte < SIGN; byte++) {
        const int exponent = byte / f->fractions;
        const double fraction = (double)(byte % f->fractions) / f->fractions;
        f->sizes[byte] = byte > f->last_finite ? NAN
                         : exponent > 0        ? ldexp(1 + fraction, exponent - f->bias)
                                               : ldexp(fraction, 1 - f->bias);
    }
    if (type == E5M2) f->sizes[f->last_finite + 1] = INFINITY;
    return f;
}

double fp8_meaning(tensor_type type, unsigned char byte) {
    const double size = format_of(type)->sizes[byte % SIGN];
    return byte < SIGN ? size : -size;
}

unsigned char fp8_nearest_byte(tensor_type type, double value) {
    if (isnan(value)) return SIGN - 1;
    const format *f = format_of(type);
    const double size = PM_MIN(fabs(value), f->sizes[f->last_finite]);
    // Sizes are evenly spaced from the power of two below.
    const int first = size < f->sizes[f->fractions] ? 0 : (ilogb(size) + f->bias) * f->fractions;
    const int steps = (int)((size - f->sizes[first]) / (f->sizes[first + 1] - f->sizes[first]));
    const int below = PM_MIN(first + steps, f->last_finite - 1);
    const double middle = (f->sizes[below] + f->sizes[below + 1]) / 2;
    const bool goes_up = size > middle || (size == middle && below % 2 == 1);
    return (unsigned char)(below + goes_up + (signbit(value) ? SIGN : 0));
}
