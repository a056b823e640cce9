// The state of one compilation or rendering, and its limits. Names that start with jinja_ are for
// this folder alone.
//
// Nothing in this folder returns an error. All memory is the arena's, so a failure has nothing to
// undo, and jumps straight back to jinja_guard.
#pragma once

#include <setjmp.h>

#include "ingest/template/arena.h"
#include "ingest/template/template.h"

typedef struct {
    size_t symbol;
    pm_datum value;
} jinja_binding;

typedef struct pm_renderer {
    pm_arena arena;
    int64_t steps_left, bytes_left;
    int depth, line;
    jmp_buf exit;
    pm_render_outcome outcome;
    pm_error *err;

    const pm_template *template;
    const pm_render_input *input;
    pm_datum *globals;       // by symbol; absent until first used
    jinja_binding *bindings; // a stack of the variables of loops, macros and blocks
    size_t binding_count;
    size_t frame, scope; // where the running macro's bindings start, and the innermost block's
    int scopes, loops;   // how many are open
    uint32_t turn;       // see pm_stretch
} jinja;

// Sets the limits and runs `work`.
pm_render_outcome jinja_guard(jinja *vm, size_t data_bytes, void (*work)(jinja *, void *),
                              void *context, pm_error *err);

_Noreturn void jinja_raise(jinja *vm, const char *format, ...) PM_PRINTF(2); // as Jinja would
_Noreturn void jinja_refuse(jinja *vm, const char *format, ...)
    PM_PRINTF(2); // "... is not supported"
_Noreturn void jinja_exceed(jinja *vm, const char *what);

// For "%.*s" in a message: the start of a text.
#define JINJA_SHOWN(datum) (int)PM_MIN((datum).size, 400u), (datum).text

void *jinja_allocate(jinja *vm, size_t count, size_t item_bytes);
// Makes the array at `*(T **)array_address`, which holds `count` items, hold `more` after them.
void jinja_reserve(jinja *vm, void *array_address, size_t *capacity, size_t count, size_t more,
                   size_t item_bytes);

// All work that grows with a value's size is charged, so that steps bound the time.
static inline void jinja_charge(jinja *vm, size_t steps) {
    vm->steps_left -= (int64_t)steps;
    if (vm->steps_left < 0) jinja_exceed(vm, "steps");
}

static inline void jinja_charge_scan(jinja *vm, size_t bytes) {
    jinja_charge(vm, 1 + bytes / 16);
}

static inline void jinja_descend(jinja *vm) {
    jinja_charge(vm, 1);
    if (++vm->depth > PM_TEMPLATE_DEPTH) jinja_exceed(vm, "depth");
}

static inline void jinja_ascend(jinja *vm) {
    vm->depth--;
}
