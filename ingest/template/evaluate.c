#include "ingest/template/interpreter.h"

// A macro sees its own variables and the template's outermost ones, but not its caller's.
static pm_datum read_variable(jinja *vm, const jinja_node *node) {
    jinja_charge(vm, (vm->binding_count - vm->frame) / 16);
    for (size_t i = vm->binding_count; i > vm->frame; i--) {
        if (vm->bindings[i - 1].symbol == node->symbol) return vm->bindings[i - 1].value;
    }
    pm_datum *global = &vm->globals[node->symbol];
    if (!global->kind) *global = jinja_lookup(vm, vm->input->variables, node->value);
    if (global->kind) return *global;
    const jinja_builtin *function = jinja_find_builtin(jinja_functions, node->value);
    *global = function ? (pm_datum){PM_DATUM_FUNCTION, .function = function}
                       : jinja_undefined(node->value);
    return *global;
}

static pm_datum make_sequence(jinja *vm, const jinja_node *node) {
    jinja_list list = {0};
    bool is_object = node->value.kind == PM_DATUM_OBJECT;
    for (const jinja_node *item = node->a; item; item = item->next) {
        pm_datum value = jinja_evaluate(vm, item);
        if (is_object) {
            item = item->next;
            jinja_put(vm, &list, value, jinja_evaluate(vm, item));
        } else {
            jinja_append(vm, &list, value);
        }
    }
    return is_object ? jinja_as_object(vm, &list) : jinja_as_list(&list, node->value.kind);
}

// A loop that counts, as in `for i in range(n)`, has in hand the first object that it looks up.
static pm_datum read_item(jinja *vm, const jinja_node *node) {
    pm_datum holder = jinja_evaluate(vm, node->a);
    pm_datum item = jinja_item(vm, holder, jinja_evaluate(vm, node->b));
    if (vm->loops > 0 && !vm->turn && item.kind == PM_DATUM_OBJECT) vm->turn = item.label;
    return item;
}

static pm_datum read_slice(jinja *vm, const jinja_node *node) {
    const jinja_node *written[] = {node->b, node->c, node->d};
    pm_datum holder = jinja_evaluate(vm, node->a), bounds[3] = {{0}};
    for (size_t i = 0; i < 3; i++) {
        if (written[i]) bounds[i] = jinja_evaluate(vm, written[i]);
    }
    return jinja_slice(vm, holder, bounds);
}

// ---- Calls

static void add_argument(jinja *vm, jinja_arguments *arguments, const pm_datum *name,
                         pm_datum value) {
    if (arguments->count == PM_TEMPLATE_ARGUMENTS) jinja_exceed(vm, "arguments");
    arguments->names[arguments->count] = name;
    arguments->values[arguments->count++] = value;
    arguments->positional += !name;
}

static void add_keywords(jinja *vm, jinja_arguments *arguments, pm_datum object) {
    if (object.kind != PM_DATUM_OBJECT) jinja_raise_type(vm, "**", object);
    for (const pm_datum *pair = object.items; pair < object.items + 2 * object.size; pair += 2) {
        jinja_need_text(vm, "an argument's name", *pair);
        add_argument(vm, arguments, pair, pair[1]);
    }
}

static void evaluate_arguments(jinja *vm, const jinja_node *node, jinja_arguments *arguments) {
    arguments->count = arguments->positional = 0;
    for (; node; node = node->next) {
        if (node->kind == JINJA_KEYWORD) {
            add_argument(vm, arguments, &node->value, jinja_evaluate(vm, node->a));
        } else if (node->kind == JINJA_KEYWORDS) {
            add_keywords(vm, arguments, jinja_evaluate(vm, node->a));
        } else if (node->kind == JINJA_SPREAD) {
            pm_datum list = jinja_iterate(vm, jinja_evaluate(vm, node->a));
            for (size_t i = 0; i < list.size; i++) add_argument(vm, arguments, NULL, list.items[i]);
        } else {
            add_argument(vm, arguments, NULL, jinja_evaluate(vm, node));
        }
    }
}

static pm_datum invoke(jinja *vm, const jinja_builtin *builtin, pm_datum subject,
                       const jinja_node *written) {
    jinja_arguments arguments;
    evaluate_arguments(vm, written, &arguments);
    return jinja_invoke(vm, builtin, subject, &arguments);
}

static pm_datum call_value(jinja *vm, pm_datum callee, const jinja_node *written) {
    if (callee.kind == PM_DATUM_FUNCTION) return invoke(vm, callee.function, callee, written);
    if (callee.kind == PM_DATUM_METHOD) jinja_refuse(vm, "calling a method apart from its owner");
    if (callee.kind != PM_DATUM_MACRO) jinja_raise_type(vm, "a call", callee);
    jinja_arguments arguments;
    evaluate_arguments(vm, written, &arguments);
    return jinja_call_macro(vm, callee.macro, &arguments);
}

static pm_datum call(jinja *vm, const jinja_node *node) {
    if (node->a->kind != JINJA_ATTRIBUTE)
        return call_value(vm, jinja_evaluate(vm, node->a), node->b);
    pm_datum holder = jinja_evaluate(vm, node->a->a), name = node->a->value;
    const jinja_builtin *method = jinja_find_method(vm, holder, name);
    if (method) return invoke(vm, method, holder, node->b);
    pm_datum callee = jinja_attribute(vm, holder, name);
    if (callee.kind != PM_DATUM_UNDEFINED) return call_value(vm, callee, node->b);
    if (holder.kind == PM_DATUM_TEXT &&
        !jinja_find_method(vm, (pm_datum){.kind = PM_DATUM_OBJECT}, name))
        jinja_refuse(vm, "the method %.*s() of a string", JINJA_SHOWN(name));
    jinja_raise(vm, "%s has no method %.*s()", jinja_describe(holder), JINJA_SHOWN(name));
}

pm_datum jinja_apply_filters(jinja *vm, const jinja_node *filters, pm_datum text) {
    if (!filters) return text;
    jinja_descend(vm);
    text = invoke(vm, filters->builtin, jinja_apply_filters(vm, filters->a, text), filters->b);
    jinja_ascend(vm);
    return text;
}

// ---- All expressions

// Those that start by evaluating their `a`, which gave `first`.
static pm_datum continue_from(jinja *vm, const jinja_node *node, pm_datum first) {
    switch (node->kind) {
    case JINJA_ATTRIBUTE:
        return jinja_attribute(vm, first, node->value);
    case JINJA_APPLY:
        return invoke(vm, node->builtin, first, node->b);
    case JINJA_NOT:
        return pm_datum_boolean(!jinja_is_true(first));
    case JINJA_AND:
        return jinja_is_true(first) ? jinja_evaluate(vm, node->b) : first;
    case JINJA_OR:
        return jinja_is_true(first) ? first : jinja_evaluate(vm, node->b);
    case JINJA_CHOICE:
        if (jinja_is_true(first)) return jinja_evaluate(vm, node->b);
        return node->c ? jinja_evaluate(vm, node->c) : jinja_undefined(node->value);
    default:
        return jinja_operate(vm, node->operation, first, jinja_evaluate(vm, node->b));
    }
}

static pm_datum evaluate(jinja *vm, const jinja_node *node) {
    switch (node->kind) {
    case JINJA_CONSTANT:
        return node->value;
    case JINJA_VARIABLE:
        return read_variable(vm, node);
    case JINJA_SEQUENCE:
        return make_sequence(vm, node);
    case JINJA_ITEM:
        return read_item(vm, node);
    case JINJA_SLICE:
        return read_slice(vm, node);
    case JINJA_CALL:
        return call(vm, node);
    default:
        return continue_from(vm, node, jinja_evaluate(vm, node->a));
    }
}

pm_datum jinja_evaluate(jinja *vm, const jinja_node *node) {
    vm->line = node->line;
    jinja_descend(vm);
    pm_datum value = evaluate(vm, node);
    jinja_ascend(vm);
    return value;
}
