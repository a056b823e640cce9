// What may follow "is".
#include "ingest/template/builtins.h"
#include "ingest/template/operators.h"

#define KIND(name) (1 << PM_DATUM_##name)

enum {
    SEQUENCES =
        KIND(UNDEFINED) | KIND(TEXT) | KIND(OBJECT) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE),
    CALLABLES = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION) | KIND(METHOD),
};

static pm_datum is_kind(jinja *vm, const jinja_call *call) {
    (void)vm;
    return pm_datum_boolean(call->builtin->variant & (1 << call->subject.kind));
}

static pm_datum is_boolean(jinja *vm, const jinja_call *call) {
    (void)vm;
    return pm_datum_boolean(call->subject.kind == PM_DATUM_BOOLEAN &&
                            call->subject.integer == call->builtin->variant);
}

static pm_datum is_related(jinja *vm, const jinja_call *call) {
    if (!call->given[0].kind) jinja_raise_type(vm, call->builtin->name, call->given[0]);
    return jinja_operate(vm, (jinja_operator)call->builtin->variant, call->subject, call->given[0]);
}

static pm_datum leaves_remainder(jinja *vm, const jinja_call *call) {
    pm_datum divisor = call->builtin->parameters[0] ? call->given[0] : pm_datum_integer(2);
    pm_datum remainder = jinja_operate(vm, JINJA_REMAINDER, call->subject, divisor);
    return pm_datum_boolean(remainder.integer == call->builtin->variant);
}

// Only none, true and false have an identity that does not depend on Python's insides.
static pm_datum is_same(jinja *vm, const jinja_call *call) {
    pm_datum other = call->given[0];
    if (other.kind != call->subject.kind) return pm_datum_boolean(false);
    if (other.kind != PM_DATUM_NONE && other.kind != PM_DATUM_BOOLEAN)
        jinja_refuse(vm, "sameas with %s", jinja_describe(other));
    return pm_datum_boolean(jinja_equal(vm, call->subject, other));
}

const jinja_builtin jinja_tests[] = {
    {"defined", is_kind, {0}, ~KIND(UNDEFINED)},
    {"undefined", is_kind, {0}, KIND(UNDEFINED)},
    {"none", is_kind, {0}, KIND(NONE)},
    {"boolean", is_kind, {0}, KIND(BOOLEAN)},
    {"integer", is_kind, {0}, KIND(INTEGER)},
    {"float", is_kind, {0}, KIND(REAL)},
    {"number", is_kind, {0}, KIND(BOOLEAN) | KIND(INTEGER) | KIND(REAL)},
    {"string", is_kind, {0}, KIND(TEXT)},
    {"mapping", is_kind, {0}, KIND(OBJECT)},
    {"sequence", is_kind, {0}, SEQUENCES},
    {"iterable", is_kind, {0}, SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP)},
    {"callable", is_kind, {0}, CALLABLES},
    {"true", is_boolean, {0}, true},
    {"false", is_boolean, {0}, false},
    {"even", leaves_remainder, {0}, 0},
    {"odd", leaves_remainder, {0}, 1},
    {"divisibleby", leaves_remainder, {"num"}, 0},
    {"sameas", is_same, {"other"}, 0},
    {"in", is_related, {"seq"}, JINJA_IN},
    {"==", is_related, {"b"}, JINJA_EQUAL},
    {"eq", is_related, {"b"}, JINJA_EQUAL},
    {"equalto", is_related, {"b"}, JINJA_EQUAL},
    {"!=", is_related, {"b"}, JINJA_NOT_EQUAL},
    {"ne", is_related, {"b"}, JINJA_NOT_EQUAL},
    {"<", is_related, {"b"}, JINJA_LESS},
    {"lt", is_related, {"b"}, JINJA_LESS},
    {"lessthan", is_related, {"b"}, JINJA_LESS},
    {"<=", is_related, {"b"}, JINJA_AT_MOST},
    {"le", is_related, {"b"}, JINJA_AT_MOST},
    {">", is_related, {"b"}, JINJA_GREATER},
    {"gt", is_related, {"b"}, JINJA_GREATER},
    {"greaterthan", is_related, {"b"}, JINJA_GREATER},
    {">=", is_related, {"b"}, JINJA_AT_LEAST},
    {"ge", is_related, {"b"}, JINJA_AT_LEAST},
    {0},
};
