#include "ingest/template/machine.h"

#include <stdarg.h>
#include <stdio.h>

pm_render_outcome jinja_guard(jinja *vm, size_t data_bytes, void (*work)(jinja *, void *),
                              void *context, pm_error *err) {
    int64_t bytes = PM_TEMPLATE_MEMORY_BYTES + PM_TEMPLATE_MEMORY_PER_BYTE * (int64_t)data_bytes;
    vm->bytes_left = PM_MIN(bytes, INT32_MAX); // so that any size fits a datum
    vm->steps_left = PM_TEMPLATE_STEPS + PM_TEMPLATE_STEPS_PER_BYTE * (int64_t)data_bytes;
    vm->depth = 0;
    vm->line = 1;
    vm->outcome = PM_RENDERED;
    vm->err = err;
    if (setjmp(vm->exit) == 0) work(vm, context);
    return vm->outcome;
}

static _Noreturn void stop(jinja *vm, pm_render_outcome outcome) {
    vm->outcome = outcome;
    longjmp(vm->exit, 1);
}

void jinja_raise(jinja *vm, const char *format, ...) {
    char cause[600];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    pm_fail(vm->err, "line %d: %s", vm->line, cause);
    stop(vm, PM_RENDER_RAISED);
}

void jinja_refuse(jinja *vm, const char *format, ...) {
    char feature[600];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(feature, sizeof feature, format, arguments);
    va_end(arguments);
    pm_fail(vm->err, "line %d: %s is not supported", vm->line, feature);
    stop(vm, PM_RENDER_REFUSED);
}

void jinja_exceed(jinja *vm, const char *what) {
    pm_fail(vm->err, "line %d: stopped at the limit on %s", vm->line, what);
    stop(vm, PM_RENDER_REFUSED);
}

void *jinja_allocate(jinja *vm, size_t count, size_t item_bytes) {
    if (count > INT32_MAX || (int64_t)(count * item_bytes) > vm->bytes_left)
        jinja_exceed(vm, "memory and output");
    vm->bytes_left -= pm_round_up((int64_t)(count * item_bytes), 8);
    void *memory = pm_arena_take(&vm->arena, count * item_bytes, vm->err);
    if (!memory) stop(vm, PM_RENDER_FAILED);
    return memory;
}

void jinja_reserve(jinja *vm, void *array_address, size_t *capacity, size_t count, size_t more,
                   size_t item_bytes) {
    if (count + more <= *capacity) return;
    *capacity = PM_MAX(count + more, PM_MAX(2 * *capacity, 2));
    void *old, *grown = jinja_allocate(vm, *capacity, item_bytes);
    memcpy(&old, array_address, sizeof old);
    if (count > 0) memcpy(grown, old, count * item_bytes);
    memcpy(array_address, &grown, sizeof grown);
}
