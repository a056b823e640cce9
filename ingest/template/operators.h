// The binary operators that always evaluate both sides.
#pragma once

#include "ingest/template/machine.h"

typedef enum {
    JINJA_EQUAL,
    JINJA_NOT_EQUAL,
    JINJA_LESS,
    JINJA_AT_MOST,
    JINJA_GREATER,
    JINJA_AT_LEAST,
    JINJA_IN,
    JINJA_NOT_IN,
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_CONCATENATE,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_REMAINDER,
    JINJA_POWER,
} jinja_operator;

extern const char *const jinja_operator_signs[];

pm_datum jinja_operate(jinja *vm, jinja_operator which, pm_datum left, pm_datum right);
