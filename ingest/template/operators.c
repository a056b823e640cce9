#include "ingest/template/operators.h"

#include <math.h>

#include "ingest/template/spelling.h"
#include "ingest/template/values.h"

const char *const jinja_operator_signs[] = {"==", "!=", "<", "<=", ">", ">=", "in", "not in",
                                            "+",  "-",  "~", "*",  "/", "//", "%",  "**"};

static bool compare(jinja *vm, jinja_operator which, pm_datum left, pm_datum right) {
    switch (which) {
    case JINJA_EQUAL:
        return jinja_equal(vm, left, right);
    case JINJA_NOT_EQUAL:
        return !jinja_equal(vm, left, right);
    case JINJA_LESS:
        return jinja_less(vm, left, right);
    case JINJA_AT_MOST:
        return jinja_less(vm, left, right) || jinja_equal(vm, left, right);
    case JINJA_GREATER:
        return jinja_less(vm, right, left);
    case JINJA_AT_LEAST:
        return jinja_less(vm, right, left) || jinja_equal(vm, left, right);
    default:
        return jinja_contains(vm, right, left) == (which == JINJA_IN);
    }
}

// ---- Numbers

// False on overflow. Division rounds down, and a remainder has the divisor's sign.
static bool calculate_whole(jinja *vm, jinja_operator which, int64_t a, int64_t b,
                            int64_t *result) {
    if (which == JINJA_ADD) return !__builtin_add_overflow(a, b, result);
    if (which == JINJA_SUBTRACT) return !__builtin_sub_overflow(a, b, result);
    if (which == JINJA_MULTIPLY) return !__builtin_mul_overflow(a, b, result);
    if (which == JINJA_POWER) {
        for (*result = 1; b > 0; b--) {
            jinja_charge(vm, 1);
            if (__builtin_mul_overflow(*result, a, result)) return false;
        }
        return true;
    }
    if (a == INT64_MIN && b == -1) return false;
    bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    *result = which == JINJA_FLOOR_DIVIDE ? a / b - rounded_up : a % b + (rounded_up ? b : 0);
    return true;
}

static double calculate_real(jinja *vm, jinja_operator which, double a, double b) {
    switch (which) {
    case JINJA_ADD:
        return a + b;
    case JINJA_SUBTRACT:
        return a - b;
    case JINJA_MULTIPLY:
        return a * b;
    case JINJA_DIVIDE:
        return a / b;
    default:
        jinja_refuse(vm, "%s with a fraction", jinja_operator_signs[which]);
    }
}

static pm_datum calculate(jinja *vm, jinja_operator which, pm_datum left, pm_datum right) {
    if (which >= JINJA_DIVIDE && which <= JINJA_REMAINDER && jinja_real(right) == 0)
        jinja_raise(vm, "division by zero");
    bool too_long = (left.kind == PM_DATUM_REAL && left.digits) ||
                    (right.kind == PM_DATUM_REAL && right.digits);
    bool whole = jinja_is_whole(left) && jinja_is_whole(right) && which != JINJA_DIVIDE &&
                 (which != JINJA_POWER || right.integer >= 0);
    int64_t result = 0;
    if (too_long || (whole && !calculate_whole(vm, which, left.integer, right.integer, &result)))
        jinja_refuse(vm, "arithmetic beyond 64 bits");
    if (whole) return pm_datum_integer(result);
    return (pm_datum){PM_DATUM_REAL,
                      .real = calculate_real(vm, which, jinja_real(left), jinja_real(right))};
}

// ---- Texts and lists

// Adding to a safe text escapes the other side, even though nothing else is escaped.
static pm_datum add_texts(jinja *vm, pm_datum left, pm_datum right) {
    if (!left.safe && !right.safe) return jinja_join_two(vm, left, right);
    pm_datum sum = jinja_join_two(vm, jinja_escape_html(vm, left), jinja_escape_html(vm, right));
    sum.safe = true;
    return sum;
}

static void extend(jinja *vm, jinja_list *list, pm_datum more) {
    for (size_t i = 0; i < more.size; i++) jinja_append(vm, list, more.items[i]);
}

static pm_datum add_lists(jinja *vm, pm_datum left, pm_datum right) {
    jinja_list sum = {0};
    jinja_reserve(vm, &sum.items, &sum.capacity, 0, (size_t)left.size + right.size, sizeof left);
    extend(vm, &sum, left);
    extend(vm, &sum, right);
    return jinja_as_list(&sum, left.kind);
}

static pm_datum repeat(jinja *vm, pm_datum value, int64_t times) {
    jinja_writer out = {0};
    jinja_list list = {0};
    for (; times > 0 && value.size > 0; times--) {
        jinja_charge(vm, 1);
        if (value.kind == PM_DATUM_TEXT)
            jinja_write(vm, &out, value);
        else
            extend(vm, &list, value);
    }
    return value.kind == PM_DATUM_TEXT ? jinja_written(&out) : jinja_as_list(&list, value.kind);
}

static bool is_series(pm_datum value) {
    return value.kind == PM_DATUM_TEXT || value.kind == PM_DATUM_LIST ||
           value.kind == PM_DATUM_TUPLE;
}

pm_datum jinja_operate(jinja *vm, jinja_operator which, pm_datum left, pm_datum right) {
    if (which <= JINJA_NOT_IN) return pm_datum_boolean(compare(vm, which, left, right));
    if (which == JINJA_CONCATENATE)
        return jinja_join_two(vm, jinja_to_text(vm, left), jinja_to_text(vm, right));
    if (jinja_is_number(left) && jinja_is_number(right)) return calculate(vm, which, left, right);
    if (which == JINJA_ADD && left.kind == right.kind && is_series(left))
        return left.kind == PM_DATUM_TEXT ? add_texts(vm, left, right) : add_lists(vm, left, right);
    if (which == JINJA_MULTIPLY && is_series(left) && jinja_is_whole(right))
        return repeat(vm, left, right.integer);
    if (which == JINJA_MULTIPLY && jinja_is_whole(left) && is_series(right))
        return repeat(vm, right, left.integer);
    if (which == JINJA_REMAINDER && left.kind == PM_DATUM_TEXT)
        jinja_refuse(vm, "formatting with %%");
    const char *sign = jinja_operator_signs[which];
    if (left.kind == PM_DATUM_UNDEFINED) jinja_raise_type(vm, sign, left);
    if (right.kind == PM_DATUM_UNDEFINED) jinja_raise_type(vm, sign, right);
    jinja_raise(vm, "%s cannot take %s and %s", sign, jinja_describe(left), jinja_describe(right));
}
