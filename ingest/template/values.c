// Containers, truth and comparison. Items and attributes are in access.c.
#include "ingest/template/values.h"

#include "ingest/template/text.h"

// ---- Making containers

void jinja_append(jinja *vm, jinja_list *list, pm_datum item) {
    jinja_reserve(vm, &list->items, &list->capacity, list->count, 1, sizeof item);
    list->items[list->count++] = item;
}

void jinja_put(jinja *vm, jinja_list *object, pm_datum key, pm_datum value) {
    if (key.kind == PM_DATUM_LIST || key.kind == PM_DATUM_OBJECT)
        jinja_raise(vm, "%s cannot be a key", jinja_describe(key));
    for (size_t i = 0; i < object->count; i += 2) {
        if (!jinja_equal(vm, object->items[i], key)) continue;
        object->items[i + 1] = value;
        return;
    }
    jinja_append(vm, object, key);
    jinja_append(vm, object, value);
}

pm_datum jinja_as_list(const jinja_list *list, pm_datum_kind kind) {
    static const pm_datum nothing[1];
    return pm_datum_items(kind, list->items ? list->items : nothing, list->count);
}

pm_datum jinja_as_generator(jinja *vm, const jinja_list *list) {
    pm_datum generator = jinja_as_list(list, PM_DATUM_GENERATOR);
    generator.spent = jinja_allocate(vm, 1, sizeof *generator.spent);
    *generator.spent = 0;
    return generator;
}

static uint32_t label_of(jinja *vm, pm_datum value) {
    while (value.kind == PM_DATUM_LIST && !value.label && value.size > 0) {
        jinja_charge(vm, 1);
        value = value.items[0];
    }
    return value.kind == PM_DATUM_TEXT ? jinja_text_label(vm, value) : value.label;
}

pm_datum jinja_as_object(jinja *vm, const jinja_list *object) {
    pm_datum made = jinja_as_list(object, PM_DATUM_OBJECT);
    made.size /= 2;
    for (size_t i = 1; i < object->count && !made.label; i += 2)
        made.label = label_of(vm, object->items[i]);
    return made;
}

// ---- Types

const char *jinja_describe(pm_datum value) {
    static const char *const names[] = {
        "nothing",     "an undefined value", "none",     "a boolean", "an integer", "a float",
        "a string",    "a mapping",          "a list",   "a tuple",   "a range",    "a view",
        "a generator", "a namespace",        "the loop", "a macro",   "a function", "a method"};
    return names[value.kind];
}

void jinja_raise_type(jinja *vm, const char *user, pm_datum value) {
    if (value.kind == PM_DATUM_UNDEFINED && value.size > 0)
        jinja_raise(vm, "\"%.*s\" is undefined", JINJA_SHOWN(value));
    jinja_raise(vm, "%s cannot take %s", user, jinja_describe(value));
}

pm_datum jinja_need_text(jinja *vm, const char *user, pm_datum value) {
    if (value.kind != PM_DATUM_TEXT) jinja_raise_type(vm, user, value);
    return value;
}

int64_t jinja_need_whole(jinja *vm, const char *user, pm_datum value) {
    if (!jinja_is_whole(value)) jinja_raise_type(vm, user, value);
    return value.integer;
}

// ---- Truth and comparison

bool jinja_is_true(pm_datum value) {
    if (value.kind <= PM_DATUM_NONE) return false;
    if (jinja_is_number(value)) return jinja_real(value) != 0;
    return value.kind > PM_DATUM_VIEW || value.size > 0;
}

static size_t equal_items(jinja *vm, pm_datum left, pm_datum right) {
    size_t count = 0;
    jinja_descend(vm);
    while (count < left.size && count < right.size &&
           jinja_equal(vm, left.items[count], right.items[count]))
        count++;
    jinja_ascend(vm);
    return count;
}

static bool equal_members(jinja *vm, pm_datum left, pm_datum right) {
    bool equal = left.size == right.size;
    jinja_descend(vm);
    for (size_t i = 0; equal && i < left.size; i++)
        equal = jinja_equal(vm, left.items[2 * i + 1], jinja_lookup(vm, right, left.items[2 * i]));
    jinja_ascend(vm);
    return equal;
}

bool jinja_equal(jinja *vm, pm_datum left, pm_datum right) {
    jinja_charge(vm, 1);
    if (jinja_is_whole(left) && jinja_is_whole(right)) return left.integer == right.integer;
    if (jinja_is_number(left) && jinja_is_number(right))
        return jinja_real(left) == jinja_real(right);
    if (left.kind != right.kind) return false;
    if (left.kind <= PM_DATUM_NONE) return true;
    if (left.kind == PM_DATUM_TEXT) {
        if (left.size == right.size) jinja_charge(vm, left.size / 64);
        return pm_same_text(&left, &right);
    }
    if (left.kind == PM_DATUM_OBJECT) return equal_members(vm, left, right);
    if (!jinja_is_indexed(left)) jinja_refuse(vm, "comparing %s", jinja_describe(left));
    return left.size == right.size && equal_items(vm, left, right) == left.size;
}

bool jinja_less(jinja *vm, pm_datum left, pm_datum right) {
    jinja_charge(vm, 1);
    if (jinja_is_whole(left) && jinja_is_whole(right)) return left.integer < right.integer;
    if (jinja_is_number(left) && jinja_is_number(right))
        return jinja_real(left) < jinja_real(right);
    if (left.kind != right.kind || (left.kind != PM_DATUM_TEXT && !jinja_is_indexed(left)))
        jinja_raise(vm, "%s and %s have no order", jinja_describe(left), jinja_describe(right));
    size_t shorter = PM_MIN(left.size, right.size);
    if (left.kind == PM_DATUM_TEXT) {
        jinja_charge_scan(vm, shorter);
        int order = memcmp(left.text, right.text, shorter);
        return order ? order < 0 : left.size < right.size;
    }
    size_t same = equal_items(vm, left, right);
    return same == shorter ? left.size < right.size
                           : jinja_less(vm, left.items[same], right.items[same]);
}

bool jinja_contains(jinja *vm, pm_datum container, pm_datum item) {
    if (container.kind == PM_DATUM_TEXT)
        return jinja_find(vm, container, jinja_need_text(vm, "\"in\" a string", item), 0) >= 0;
    if (container.kind == PM_DATUM_OBJECT) {
        if (item.kind == PM_DATUM_LIST || item.kind == PM_DATUM_OBJECT)
            jinja_raise_type(vm, "\"in\" a mapping", item);
        return jinja_lookup(vm, container, item).kind != PM_DATUM_ABSENT;
    }
    pm_datum list = jinja_iterate(vm, container);
    for (size_t i = 0; i < list.size; i++) {
        if (!jinja_equal(vm, list.items[i], item)) continue;
        if (container.kind == PM_DATUM_GENERATOR) *container.spent -= list.size - (uint32_t)i - 1;
        return true;
    }
    return false;
}

// By insertion: qsort is not stable, and a comparison that fails could not jump out of it.
void jinja_sort_pairs(jinja *vm, pm_datum *pairs, size_t count, bool reverse) {
    for (size_t next = 1; next < count; next++) {
        pm_datum key = pairs[2 * next], value = pairs[2 * next + 1], *place = &pairs[2 * next];
        for (; place > pairs; place -= 2) {
            if (reverse ? !jinja_less(vm, place[-2], key) : !jinja_less(vm, key, place[-2])) break;
            memcpy(place, place - 2, 2 * sizeof *place);
        }
        place[0] = key;
        place[1] = value;
    }
}

// ---- Iteration

size_t jinja_length(jinja *vm, pm_datum value) {
    if (value.kind == PM_DATUM_UNDEFINED) return 0;
    if (value.kind == PM_DATUM_TEXT) return jinja_char_count(vm, value);
    if (value.kind == PM_DATUM_LOOP) jinja_refuse(vm, "loop|length");
    if (value.kind < PM_DATUM_OBJECT || value.kind > PM_DATUM_VIEW)
        jinja_raise_type(vm, "length", value);
    return value.size;
}

pm_datum jinja_iterate(jinja *vm, pm_datum value) {
    jinja_list list = {0};
    if (value.kind >= PM_DATUM_LIST && value.kind <= PM_DATUM_VIEW) {
        value.kind = PM_DATUM_LIST;
        return value;
    }
    if (value.kind == PM_DATUM_GENERATOR) {
        uint32_t first = *value.spent;
        *value.spent = value.size;
        return pm_datum_items(PM_DATUM_LIST, value.items + first, value.size - first);
    }
    if (value.kind == PM_DATUM_OBJECT) {
        for (size_t i = 0; i < value.size; i++) jinja_append(vm, &list, value.items[2 * i]);
    } else if (value.kind == PM_DATUM_TEXT) {
        jinja_reserve(vm, &list.items, &list.capacity, 0, value.size, sizeof value);
        while (value.size > 0) {
            size_t size = 0;
            jinja_next_char(value, &size);
            jinja_append(vm, &list, jinja_cut(vm, value, 0, size));
            value = jinja_cut(vm, value, size, value.size);
        }
    } else if (value.kind != PM_DATUM_UNDEFINED) {
        jinja_raise(vm, "%s is not iterable", jinja_describe(value));
    }
    return jinja_as_list(&list, PM_DATUM_LIST);
}

pm_datum jinja_pairs(jinja *vm, pm_datum object) {
    pm_datum *pairs = jinja_allocate(vm, object.size, sizeof *pairs);
    for (size_t i = 0; i < object.size; i++)
        pairs[i] = pm_datum_items(PM_DATUM_TUPLE, object.items + 2 * i, 2);
    return pm_datum_items(PM_DATUM_LIST, pairs, object.size);
}
