// Filters, tests, methods and global functions: a table of each, and one way to call them.
#pragma once

#include "ingest/template/values.h"

enum { JINJA_PARAMETERS = 4 };

// Those given by position come first.
typedef struct {
    pm_datum values[PM_TEMPLATE_ARGUMENTS];
    const pm_datum *names[PM_TEMPLATE_ARGUMENTS];
    size_t count, positional;
} jinja_arguments;

typedef struct {
    const struct jinja_builtin *builtin;
    pm_datum subject;                 // what is filtered or tested, or has the method
    pm_datum given[JINJA_PARAMETERS]; // by parameter; absent if it was left out
    const jinja_arguments *arguments; // as they were written
} jinja_call;

typedef struct jinja_builtin {
    const char *name;
    pm_datum (*run)(jinja *vm, const jinja_call *call);
    const char *parameters[JINJA_PARAMETERS]; // {"*"} takes any
    int variant;                              // tells apart those that share `run`
} jinja_builtin;

// Each ends with an entry that has no name.
extern const jinja_builtin jinja_text_filters[], jinja_list_filters[], jinja_tests[],
    jinja_functions[];

const jinja_builtin *jinja_find_builtin(const jinja_builtin *table, pm_datum name); // or NULL
const jinja_builtin *jinja_need_filter(jinja *vm, pm_datum name); // refuses an unknown one
const jinja_builtin *jinja_need_test(jinja *vm, pm_datum name);
const jinja_builtin *jinja_find_method(jinja *vm, pm_datum holder, pm_datum name); // or NULL

pm_datum jinja_invoke(jinja *vm, const jinja_builtin *builtin, pm_datum subject,
                      const jinja_arguments *arguments);

// Methods that serve as filters too.
pm_datum jinja_run_strip(jinja *vm, const jinja_call *call);
pm_datum jinja_run_case(jinja *vm, const jinja_call *call);
pm_datum jinja_run_replace(jinja *vm, const jinja_call *call);
// What append, pop and their like do: transformers lets no template change a list or a mapping.
pm_datum jinja_forbid_change(jinja *vm, const jinja_call *call);
