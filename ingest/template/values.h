// What Python does with any value: truth, comparison, iteration, items and attributes.
#pragma once

#include "ingest/template/machine.h"

// A list or an object being put together; start from {0}.
typedef struct jinja_namespace {
    pm_datum *items;
    size_t count, capacity; // an object has two items a member
} jinja_list;

typedef struct jinja_loop {
    pm_datum items;    // a list
    size_t position;   // in `items`
    int64_t index;     // among those that passed the loop's condition
    pm_datum previous; // undefined at first
} jinja_loop;

void jinja_append(jinja *vm, jinja_list *list, pm_datum item);
void jinja_put(jinja *vm, jinja_list *object, pm_datum key, pm_datum value);
pm_datum jinja_as_list(const jinja_list *list, pm_datum_kind kind);
pm_datum jinja_as_generator(jinja *vm, const jinja_list *list);
// An object made of a message's parts counts as that message: it takes the first label within it.
pm_datum jinja_as_object(jinja *vm, const jinja_list *object);

static inline pm_datum jinja_undefined(pm_datum name) {
    bool named = name.kind == PM_DATUM_TEXT;
    return (pm_datum){PM_DATUM_UNDEFINED, .size = named ? name.size : 0,
                      .text = named ? name.text : ""};
}

static inline bool jinja_is_whole(pm_datum value) {
    return value.kind == PM_DATUM_BOOLEAN || value.kind == PM_DATUM_INTEGER;
}

static inline bool jinja_is_number(pm_datum value) {
    return jinja_is_whole(value) || value.kind == PM_DATUM_REAL;
}

static inline double jinja_real(pm_datum number) {
    return number.kind == PM_DATUM_REAL ? number.real : (double)number.integer;
}

static inline bool jinja_is_indexed(pm_datum value) {
    return value.kind >= PM_DATUM_LIST && value.kind <= PM_DATUM_RANGE;
}

static inline bool jinja_is_given(pm_datum argument) {
    return argument.kind != PM_DATUM_ABSENT && argument.kind != PM_DATUM_NONE;
}

const char *jinja_describe(pm_datum value); // "a list"
// Fails with "<user> cannot take <value>", or with the name of what is undefined.
_Noreturn void jinja_raise_type(jinja *vm, const char *user, pm_datum value);
pm_datum jinja_need_text(jinja *vm, const char *user, pm_datum value);
int64_t jinja_need_whole(jinja *vm, const char *user, pm_datum value);

bool jinja_is_true(pm_datum value);
bool jinja_equal(jinja *vm, pm_datum left, pm_datum right);
bool jinja_less(jinja *vm, pm_datum left, pm_datum right);
bool jinja_contains(jinja *vm, pm_datum container, pm_datum item);
// Orders pairs of key and value by key, in place; equal keys keep their order.
void jinja_sort_pairs(jinja *vm, pm_datum *pairs, size_t count, bool reverse);

size_t jinja_length(jinja *vm, pm_datum value);
pm_datum jinja_iterate(jinja *vm, pm_datum value); // the list that a loop over it would see
pm_datum jinja_pairs(jinja *vm, pm_datum object);  // a list of tuples

pm_datum jinja_lookup(jinja *vm, pm_datum object, pm_datum key);     // absent if it is not there
pm_datum jinja_attribute(jinja *vm, pm_datum holder, pm_datum name); // holder.name
pm_datum jinja_item(jinja *vm, pm_datum holder, pm_datum key);       // holder[key]
pm_datum jinja_slice(jinja *vm, pm_datum holder, const pm_datum bounds[3]);
