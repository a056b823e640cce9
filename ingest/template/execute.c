#include "ingest/template/interpreter.h"
#include "ingest/template/spelling.h"

typedef enum { GO_ON, BREAK, CONTINUE } flow;

static flow run_body(jinja *vm, const jinja_node *node, jinja_writer *out);

// ---- Variables

// Gives what close_scope needs.
static size_t open_scope(jinja *vm) {
    size_t outer = vm->scope;
    vm->scope = vm->binding_count;
    vm->scopes++;
    return outer;
}

static void close_scope(jinja *vm, size_t outer) {
    vm->binding_count = vm->scope;
    vm->scope = outer;
    vm->scopes--;
}

static void bind(jinja *vm, size_t symbol, pm_datum value) {
    if (vm->scopes == 0) {
        vm->globals[symbol] = value;
        return;
    }
    size_t place = vm->scope;
    while (place < vm->binding_count && vm->bindings[place].symbol != symbol) place++;
    jinja_charge(vm, 1 + (place - vm->scope) / 16);
    if (place == PM_TEMPLATE_VARIABLES) jinja_exceed(vm, "variables");
    vm->bindings[place] = (jinja_binding){symbol, value};
    vm->binding_count += place == vm->binding_count;
}

static void assign(jinja *vm, const jinja_node *target, pm_datum value) {
    if (target->kind == JINJA_VARIABLE) {
        bind(vm, target->symbol, value);
    } else if (target->kind == JINJA_ATTRIBUTE) {
        pm_datum holder = jinja_evaluate(vm, target->a);
        if (holder.kind != PM_DATUM_NAMESPACE)
            jinja_raise(vm, "only a namespace's attributes can be set");
        jinja_put(vm, holder.space, target->value, value);
    } else {
        pm_datum list = jinja_iterate(vm, value);
        size_t count = 0;
        for (target = target->a; target && count < list.size; target = target->next)
            assign(vm, target, list.items[count++]);
        if (target || count < list.size)
            jinja_raise(vm, "%u values do not fit the names that they are to have", list.size);
    }
}

// ---- Loops

static bool passes(jinja *vm, const jinja_node *node, pm_datum item) {
    size_t outer = open_scope(vm);
    assign(vm, node->a, item);
    bool passed = jinja_is_true(jinja_evaluate(vm, node->c));
    close_scope(vm, outer);
    return passed;
}

static pm_datum passing_items(jinja *vm, const jinja_node *node, pm_datum items) {
    jinja_list kept = {0};
    for (size_t i = 0; i < items.size; i++) {
        if (passes(vm, node, items.items[i])) jinja_append(vm, &kept, items.items[i]);
    }
    return jinja_as_list(&kept, PM_DATUM_LIST);
}

static flow run_iteration(jinja *vm, const jinja_node *node, jinja_loop *loop, jinja_writer *out) {
    pm_datum item = loop->items.items[loop->position];
    uint32_t outer_turn = vm->turn;
    size_t outer = open_scope(vm);
    if (!vm->turn && item.kind == PM_DATUM_OBJECT) vm->turn = item.label;
    vm->loops++;
    bind(vm, JINJA_LOOP_SYMBOL, (pm_datum){PM_DATUM_LOOP, .loop = loop});
    assign(vm, node->a, item);
    flow next = run_body(vm, node->d, out);
    vm->loops--;
    vm->turn = outer_turn;
    close_scope(vm, outer);
    loop->previous = item;
    loop->index++;
    return next;
}

static void run_scope(jinja *vm, const jinja_node *body, jinja_writer *out) {
    size_t outer = open_scope(vm);
    run_body(vm, body, out);
    close_scope(vm, outer);
}

// The condition may depend on what the body does, so it is asked as late as it can be.
static void run_for(jinja *vm, const jinja_node *node, jinja_writer *out) {
    jinja_loop *loop = jinja_allocate(vm, 1, sizeof *loop);
    *loop = (jinja_loop){jinja_iterate(vm, jinja_evaluate(vm, node->b)),
                         .previous = jinja_undefined(pm_datum_word("previtem"))};
    if (node->c && node->looks_ahead) loop->items = passing_items(vm, node, loop->items);
    bool completed_one = false;
    for (; loop->position < loop->items.size; loop->position++) {
        if (node->c && !node->looks_ahead && !passes(vm, node, loop->items.items[loop->position]))
            continue;
        flow next = run_iteration(vm, node, loop, out);
        if (next == BREAK) break;
        completed_one |= next == GO_ON;
    }
    if (!completed_one) run_scope(vm, node->e, out);
}

// ---- Macros and blocks

static pm_datum find_argument(const jinja_arguments *arguments, size_t position, pm_datum name) {
    if (position < arguments->positional) return arguments->values[position];
    for (size_t i = arguments->positional; i < arguments->count; i++) {
        if (pm_same_text(arguments->names[i], &name)) return arguments->values[i];
    }
    return pm_datum_absent();
}

pm_datum jinja_call_macro(jinja *vm, const jinja_node *macro, const jinja_arguments *arguments) {
    size_t outer_frame = vm->frame, outer = open_scope(vm), position = 0, used = 0;
    vm->frame = vm->scope;
    for (const jinja_node *parameter = macro->b; parameter; parameter = parameter->next) {
        pm_datum value = find_argument(arguments, position++, parameter->value);
        jinja_charge(vm, arguments->count / 4);
        used += value.kind != PM_DATUM_ABSENT;
        if (!value.kind)
            value =
                parameter->a ? jinja_evaluate(vm, parameter->a) : jinja_undefined(parameter->value);
        bind(vm, parameter->symbol, value);
    }
    if (used < arguments->count)
        jinja_raise(vm, "the macro %.*s does not take these arguments",
                    JINJA_SHOWN(macro->a->value));
    jinja_writer out = {.prints = true};
    run_body(vm, macro->c, &out);
    close_scope(vm, outer);
    vm->frame = outer_frame;
    return jinja_written(&out);
}

static void run_capture(jinja *vm, const jinja_node *node, jinja_writer *out) {
    jinja_writer captured = {.prints = true};
    run_scope(vm, node->c, &captured);
    pm_datum value = jinja_apply_filters(vm, node->b, jinja_written(&captured));
    if (node->a)
        assign(vm, node->a, value);
    else
        jinja_write(vm, out, jinja_need_text(vm, "{% filter %}", value));
}

static void run_generation(jinja *vm, const jinja_node *node, jinja_writer *out) {
    bool outer = out->generation;
    out->generation = true;
    run_scope(vm, node->a, out);
    out->generation = outer;
}

// ---- All statements

static flow run_statement(jinja *vm, const jinja_node *node, jinja_writer *out) {
    switch (node->kind) {
    case JINJA_PRINT:
        jinja_write(vm, out, jinja_to_text(vm, jinja_evaluate(vm, node->a)));
        return GO_ON;
    case JINJA_IF:
        return run_body(vm, jinja_is_true(jinja_evaluate(vm, node->a)) ? node->b : node->c, out);
    case JINJA_FOR:
        run_for(vm, node, out);
        return GO_ON;
    case JINJA_SET:
        assign(vm, node->a, jinja_evaluate(vm, node->b));
        return GO_ON;
    case JINJA_CAPTURE:
        run_capture(vm, node, out);
        return GO_ON;
    case JINJA_MACRO:
        assign(vm, node->a, (pm_datum){PM_DATUM_MACRO, .macro = node});
        return GO_ON;
    case JINJA_GENERATION:
        run_generation(vm, node, out);
        return GO_ON;
    default:
        return node->kind == JINJA_BREAK ? BREAK : CONTINUE;
    }
}

static flow run_body(jinja *vm, const jinja_node *node, jinja_writer *out) {
    flow next = GO_ON;
    jinja_descend(vm);
    for (; node && next == GO_ON; node = node->next) {
        jinja_charge(vm, 1);
        next = run_statement(vm, node, out);
    }
    jinja_ascend(vm);
    return next;
}

void jinja_execute(jinja *vm, const jinja_node *body, jinja_writer *out) {
    run_body(vm, body, out);
}
