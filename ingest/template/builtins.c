// Finding and calling builtins; and the global functions.
#include "ingest/template/builtins.h"

#include "common/utf8.h"
#include "ingest/template/spelling.h"

enum { LONGEST_RANGE = 100000, DATE_BYTES = 256 }; // the first as in Jinja's sandbox

const jinja_builtin *jinja_find_builtin(const jinja_builtin *table, pm_datum name) {
    for (; name.size > 0 && table->name; table++) {
        if (*table->name == *name.text && pm_datum_is(name, table->name)) return table;
    }
    return NULL;
}

const jinja_builtin *jinja_need_filter(jinja *vm, pm_datum name) {
    const jinja_builtin *filter = jinja_find_builtin(jinja_text_filters, name);
    if (!filter) filter = jinja_find_builtin(jinja_list_filters, name);
    if (!filter) jinja_refuse(vm, "the filter \"%.*s\"", JINJA_SHOWN(name));
    return filter;
}

const jinja_builtin *jinja_need_test(jinja *vm, pm_datum name) {
    const jinja_builtin *test = jinja_find_builtin(jinja_tests, name);
    if (!test) jinja_refuse(vm, "the test \"%.*s\"", JINJA_SHOWN(name));
    return test;
}

static size_t find_parameter(jinja *vm, const jinja_builtin *builtin, const pm_datum *name,
                             size_t position) {
    for (size_t i = 0; i < JINJA_PARAMETERS && builtin->parameters[i]; i++) {
        if (name ? pm_datum_is(*name, builtin->parameters[i]) : i == position) return i;
    }
    if (name) jinja_refuse(vm, "the argument \"%.*s\" of %s", JINJA_SHOWN(*name), builtin->name);
    jinja_refuse(vm, "argument %zu of %s", position + 1, builtin->name);
}

pm_datum jinja_invoke(jinja *vm, const jinja_builtin *builtin, pm_datum subject,
                      const jinja_arguments *arguments) {
    jinja_call call = {builtin, subject, .arguments = arguments};
    bool takes_any = builtin->parameters[0] && *builtin->parameters[0] == '*';
    for (size_t i = 0; !takes_any && i < arguments->count; i++)
        call.given[find_parameter(vm, builtin, arguments->names[i], i)] = arguments->values[i];
    jinja_descend(vm);
    pm_datum result = builtin->run(vm, &call);
    jinja_ascend(vm);
    return result;
}

// ---- Global functions

static pm_datum run_range(jinja *vm, const jinja_call *call) {
    const pm_datum *given = call->given;
    bool has_start = given[1].kind != PM_DATUM_ABSENT;
    int64_t next = has_start ? jinja_need_whole(vm, "range", given[0]) : 0;
    int64_t stop = jinja_need_whole(vm, "range", given[has_start]);
    int64_t step = given[2].kind ? jinja_need_whole(vm, "range", given[2]) : 1;
    if (step == 0) jinja_raise(vm, "a range cannot have a step of 0");
    jinja_list list = {0};
    while (step > 0 ? next < stop : next > stop) {
        if (list.count == LONGEST_RANGE) jinja_exceed(vm, "a range's length");
        jinja_append(vm, &list, pm_datum_integer(next));
        if (__builtin_add_overflow(next, step, &next)) break;
    }
    return jinja_as_list(&list, PM_DATUM_RANGE);
}

// dict() and namespace()
static pm_datum run_collect(jinja *vm, const jinja_call *call) {
    const jinja_arguments *arguments = call->arguments;
    jinja_list *members = jinja_allocate(vm, 1, sizeof *members);
    *members = (jinja_list){0};
    for (size_t i = 0; i < arguments->count; i++) {
        pm_datum value = arguments->values[i];
        if (arguments->names[i]) {
            jinja_put(vm, members, *arguments->names[i], value);
            continue;
        }
        if (i > 0 || value.kind < PM_DATUM_OBJECT) jinja_raise_type(vm, call->builtin->name, value);
        if (value.kind != PM_DATUM_OBJECT)
            jinja_refuse(vm, "%s() of %s", call->builtin->name, jinja_describe(value));
        for (size_t k = 0; k < 2 * (size_t)value.size; k++)
            jinja_append(vm, members, value.items[k]);
    }
    if (call->builtin->variant == PM_DATUM_OBJECT) return jinja_as_object(vm, members);
    return (pm_datum){PM_DATUM_NAMESPACE, .space = members};
}

static pm_datum run_raise(jinja *vm, const jinja_call *call) {
    if (!call->given[0].kind) jinja_raise_type(vm, "raise_exception", call->given[0]);
    pm_datum message = jinja_to_text(vm, call->given[0]);
    jinja_raise(vm, "it says \"%.*s\"", JINJA_SHOWN(message));
}

static pm_datum run_strftime(jinja *vm, const jinja_call *call) {
    pm_datum format = jinja_need_text(vm, "strftime_now", call->given[0]);
    char terminated[DATE_BYTES] = "", *date = jinja_allocate(vm, DATE_BYTES, 1);
    struct tm fields;
    size_t size = 0;
    if (format.size < DATE_BYTES && localtime_r(&vm->input->now, &fields)) {
        memcpy(terminated, format.text, format.size);
        size = strftime(date, DATE_BYTES, terminated, &fields);
    }
    if ((size == 0 && format.size > 0) || !pm_is_utf8(date, size))
        jinja_refuse(vm, "the date format \"%.*s\"", JINJA_SHOWN(format));
    return pm_datum_text(date, size, jinja_text_label(vm, format));
}

static pm_datum run_unsupported(jinja *vm, const jinja_call *call) {
    jinja_refuse(vm, "the function %s()", call->builtin->name);
}

const jinja_builtin jinja_functions[] = {
    {"range", run_range, {"start", "stop", "step"}, 0},
    {"dict", run_collect, {"*"}, PM_DATUM_OBJECT},
    {"namespace", run_collect, {"*"}, PM_DATUM_NAMESPACE},
    {"raise_exception", run_raise, {"message"}, 0},
    {"strftime_now", run_strftime, {"format"}, 0},
    {"cycler", run_unsupported, {"*"}, 0},
    {"joiner", run_unsupported, {"*"}, 0},
    {"lipsum", run_unsupported, {"*"}, 0},
    {0},
};
