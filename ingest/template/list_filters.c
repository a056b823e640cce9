// The filters that go through a list.
#include "ingest/template/builtins.h"
#include "ingest/template/operators.h"
#include "ingest/template/spelling.h"

enum { LONGEST_INDEX_DIGITS = 9 };

// A part of an attribute's path that is all digits is an index.
static pm_datum path_key(pm_datum part) {
    int64_t index = 0;
    if (part.size == 0 || part.size > LONGEST_INDEX_DIGITS) return part;
    for (size_t i = 0; i < part.size; i++) {
        if (part.text[i] < '0' || part.text[i] > '9') return part;
        index = 10 * index + (part.text[i] - '0');
    }
    return pm_datum_integer(index);
}

// Follows a path such as "function.name". With no path, gives the item.
static pm_datum follow(jinja *vm, pm_datum item, pm_datum path) {
    jinja_charge(vm, 1);
    if (!jinja_is_given(path)) return item;
    if (path.kind != PM_DATUM_TEXT) return jinja_item(vm, item, path);
    for (int64_t dot; (dot = jinja_find(vm, path, pm_datum_word("."), 0)) >= 0;) {
        item = jinja_item(vm, item, path_key(jinja_cut(vm, path, 0, (size_t)dot)));
        path = jinja_cut(vm, path, (size_t)dot + 1, path.size);
    }
    return jinja_item(vm, item, path_key(path));
}

static pm_datum sorting_key(jinja *vm, pm_datum item, pm_datum path, pm_datum case_sensitive) {
    if (path.kind == PM_DATUM_TEXT && jinja_find(vm, path, pm_datum_word(","), 0) >= 0)
        jinja_refuse(vm, "sorting by several attributes");
    pm_datum key = follow(vm, item, path);
    if (key.kind != PM_DATUM_TEXT || jinja_is_true(case_sensitive)) return key;
    return jinja_change_case(vm, key, JINJA_LOWER);
}

static pm_datum run_length(jinja *vm, const jinja_call *call) {
    return pm_datum_integer((int64_t)jinja_length(vm, call->subject));
}

static pm_datum run_list(jinja *vm, const jinja_call *call) {
    return jinja_iterate(vm, call->subject);
}

// first, and last if the variant is true
static pm_datum run_end(jinja *vm, const jinja_call *call) {
    bool last = call->builtin->variant, generates = call->subject.kind == PM_DATUM_GENERATOR;
    if (last && generates) jinja_raise_type(vm, "last", call->subject);
    pm_datum list = jinja_iterate(vm, call->subject);
    if (list.size == 0) return jinja_undefined(pm_datum_word(call->builtin->name));
    if (generates) *call->subject.spent -= list.size - 1;
    return list.items[last ? list.size - 1 : 0];
}

static pm_datum generate(jinja *vm, pm_datum list) {
    return jinja_as_generator(vm, &(jinja_list){(pm_datum *)list.items, list.size, list.size});
}

static pm_datum run_reverse(jinja *vm, const jinja_call *call) {
    pm_datum backward[3] = {[2] = pm_datum_integer(-1)};
    if (call->subject.kind == PM_DATUM_TEXT) return jinja_slice(vm, call->subject, backward);
    pm_datum list = jinja_slice(vm, jinja_iterate(vm, call->subject), backward);
    return call->subject.kind == PM_DATUM_GENERATOR ? list : generate(vm, list);
}

static pm_datum run_items(jinja *vm, const jinja_call *call) {
    if (call->subject.kind == PM_DATUM_UNDEFINED) return jinja_as_generator(vm, &(jinja_list){0});
    if (call->subject.kind != PM_DATUM_OBJECT) jinja_raise_type(vm, "items", call->subject);
    return generate(vm, jinja_pairs(vm, call->subject));
}

static pm_datum run_join(jinja *vm, const jinja_call *call) {
    pm_datum list = jinja_iterate(vm, call->subject);
    pm_datum separator =
        call->given[0].kind ? jinja_to_text(vm, call->given[0]) : pm_datum_word("");
    jinja_writer out = {0};
    for (size_t i = 0; i < list.size; i++) {
        if (i > 0) jinja_write(vm, &out, separator);
        jinja_write(vm, &out, jinja_to_text(vm, follow(vm, list.items[i], call->given[1])));
    }
    return jinja_written(&out);
}

static pm_datum run_sum(jinja *vm, const jinja_call *call) {
    pm_datum list = jinja_iterate(vm, call->subject);
    pm_datum sum = call->given[1].kind ? call->given[1] : pm_datum_integer(0);
    for (size_t i = 0; i < list.size; i++)
        sum = jinja_operate(vm, JINJA_ADD, sum, follow(vm, list.items[i], call->given[0]));
    return sum;
}

// ---- Order

static pm_datum sort(jinja *vm, pm_datum list, pm_datum path, pm_datum case_sensitive,
                     bool reverse) {
    pm_datum *pairs = jinja_allocate(vm, list.size, 2 * sizeof *pairs);
    for (size_t i = 0; i < list.size; i++) {
        pm_datum *key = jinja_allocate(vm, 1, sizeof *key);
        *key = sorting_key(vm, list.items[i], path, case_sensitive);
        pairs[2 * i] = pm_datum_items(PM_DATUM_LIST, key, 1); // so that equal keys need no order
        pairs[2 * i + 1] = list.items[i];
    }
    jinja_sort_pairs(vm, pairs, list.size, reverse);
    for (size_t i = 0; i < list.size; i++) pairs[i] = pairs[2 * i + 1];
    return pm_datum_items(PM_DATUM_LIST, pairs, list.size);
}

static pm_datum run_sort(jinja *vm, const jinja_call *call) {
    return sort(vm, jinja_iterate(vm, call->subject), call->given[2], call->given[1],
                jinja_is_true(call->given[0]));
}

static pm_datum run_dictsort(jinja *vm, const jinja_call *call) {
    if (call->subject.kind != PM_DATUM_OBJECT) jinja_raise_type(vm, "dictsort", call->subject);
    pm_datum part = pm_datum_integer(pm_datum_is(call->given[1], "value"));
    return sort(vm, jinja_pairs(vm, call->subject), part, call->given[0],
                jinja_is_true(call->given[2]));
}

// min, and max if the variant is true
static pm_datum run_extreme(jinja *vm, const jinja_call *call) {
    pm_datum list = sort(vm, jinja_iterate(vm, call->subject), call->given[1], call->given[0],
                         call->builtin->variant);
    return list.size > 0 ? list.items[0] : jinja_undefined(pm_datum_word(call->builtin->name));
}

static pm_datum run_unique(jinja *vm, const jinja_call *call) {
    pm_datum list = jinja_iterate(vm, call->subject);
    jinja_list seen = {0}, kept = {0};
    for (size_t i = 0; i < list.size; i++) {
        pm_datum key = sorting_key(vm, list.items[i], call->given[1], call->given[0]);
        jinja_put(vm, &seen, key, key);
        if (seen.count > 2 * kept.count) jinja_append(vm, &kept, list.items[i]);
    }
    return jinja_as_generator(vm, &kept);
}

// ---- Filters that call another

static pm_datum name_at(jinja *vm, const jinja_call *call, size_t position) {
    if (position >= call->arguments->positional)
        jinja_raise(vm, "%s lacks an argument", call->builtin->name);
    return call->arguments->values[position];
}

static void drop_arguments(const jinja_arguments *all, size_t count, jinja_arguments *rest) {
    rest->count = all->count - count;
    rest->positional = all->positional - count;
    memcpy(rest->values, all->values + count, rest->count * sizeof *rest->values);
    memcpy((void *)rest->names, (const void *)(all->names + count),
           rest->count * sizeof(pm_datum *));
}

// Jinja takes anything false for an empty list here.
static pm_datum items_if_any(jinja *vm, pm_datum subject) {
    return jinja_iterate(vm, jinja_is_true(subject) ? subject : jinja_undefined(subject));
}

static pm_datum map_attribute(jinja *vm, const jinja_call *call) {
    pm_datum list = items_if_any(vm, call->subject);
    jinja_list mapped = {0};
    for (size_t i = 0; i < list.size; i++) {
        pm_datum value = follow(vm, list.items[i], call->given[0]);
        bool replaced = value.kind == PM_DATUM_UNDEFINED && jinja_is_given(call->given[1]);
        jinja_append(vm, &mapped, replaced ? call->given[1] : value);
    }
    return jinja_as_generator(vm, &mapped);
}

static pm_datum run_map(jinja *vm, const jinja_call *call) {
    static const jinja_builtin by_attribute = {"map", map_attribute, {"attribute", "default"}, 0};
    if (call->arguments->positional == 0 && call->arguments->count > 0)
        return jinja_invoke(vm, &by_attribute, call->subject, call->arguments);
    const jinja_builtin *filter =
        jinja_need_filter(vm, jinja_need_text(vm, "map", name_at(vm, call, 0)));
    jinja_arguments rest;
    drop_arguments(call->arguments, 1, &rest);
    pm_datum list = items_if_any(vm, call->subject);
    jinja_list mapped = {0};
    for (size_t i = 0; i < list.size; i++)
        jinja_append(vm, &mapped, jinja_invoke(vm, filter, list.items[i], &rest));
    return jinja_as_generator(vm, &mapped);
}

enum { BY_ATTRIBUTE = 1, REJECTS = 2 };

static pm_datum run_select(jinja *vm, const jinja_call *call) {
    size_t test_position = call->builtin->variant & BY_ATTRIBUTE;
    pm_datum path = test_position ? name_at(vm, call, 0) : pm_datum_absent();
    const jinja_builtin *test = NULL;
    jinja_arguments rest;
    if (call->arguments->positional > test_position) {
        test = jinja_need_test(vm, jinja_need_text(vm, "select", name_at(vm, call, test_position)));
        drop_arguments(call->arguments, test_position + 1, &rest);
    }
    pm_datum list = items_if_any(vm, call->subject);
    jinja_list kept = {0};
    for (size_t i = 0; i < list.size; i++) {
        pm_datum value = follow(vm, list.items[i], path);
        bool passes = jinja_is_true(test ? jinja_invoke(vm, test, value, &rest) : value);
        if (passes == !(call->builtin->variant & REJECTS)) jinja_append(vm, &kept, list.items[i]);
    }
    return jinja_as_generator(vm, &kept);
}

const jinja_builtin jinja_list_filters[] = {
    {"length", run_length, {0}, 0},
    {"count", run_length, {0}, 0},
    {"list", run_list, {0}, 0},
    {"first", run_end, {0}, false},
    {"last", run_end, {0}, true},
    {"reverse", run_reverse, {0}, 0},
    {"items", run_items, {0}, 0},
    {"join", run_join, {"d", "attribute"}, 0},
    {"sum", run_sum, {"attribute", "start"}, 0},
    {"sort", run_sort, {"reverse", "case_sensitive", "attribute"}, 0},
    {"dictsort", run_dictsort, {"case_sensitive", "by", "reverse"}, 0},
    {"min", run_extreme, {"case_sensitive", "attribute"}, false},
    {"max", run_extreme, {"case_sensitive", "attribute"}, true},
    {"unique", run_unique, {"case_sensitive", "attribute"}, 0},
    {"map", run_map, {"*"}, 0},
    {"select", run_select, {"*"}, 0},
    {"reject", run_select, {"*"}, REJECTS},
    {"selectattr", run_select, {"*"}, BY_ATTRIBUTE},
    {"rejectattr", run_select, {"*"}, BY_ATTRIBUTE | REJECTS},
    {0},
};
