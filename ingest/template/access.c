// Items, attributes and slices. As in Jinja, a.b falls back on a["b"] and the other way round, and
// what is missing is undefined, which fails only when it is used.
#include "ingest/template/builtins.h"
#include "ingest/template/text.h"

pm_datum jinja_lookup(jinja *vm, pm_datum object, pm_datum key) {
    if (key.kind == PM_DATUM_TEXT) {
        jinja_charge(vm, (size_t)object.size * (1 + key.size / 16) / 4);
        return pm_datum_member(object, key);
    }
    for (size_t i = 0; i < object.size; i++) {
        if (jinja_equal(vm, object.items[2 * i], key)) return object.items[2 * i + 1];
    }
    return pm_datum_absent();
}

static pm_datum loop_attribute(jinja *vm, const jinja_loop *loop, pm_datum name) {
    int64_t left = (int64_t)loop->items.size - (int64_t)loop->position - 1;
    if (pm_datum_is(name, "index0")) return pm_datum_integer(loop->index);
    if (pm_datum_is(name, "first")) return pm_datum_boolean(loop->index == 0);
    if (pm_datum_is(name, "last")) return pm_datum_boolean(left <= 0);
    if (pm_datum_is(name, "index")) return pm_datum_integer(loop->index + 1);
    if (pm_datum_is(name, "length")) return pm_datum_integer(loop->items.size);
    if (pm_datum_is(name, "revindex")) return pm_datum_integer(left + 1);
    if (pm_datum_is(name, "revindex0")) return pm_datum_integer(left);
    if (pm_datum_is(name, "previtem")) return loop->previous;
    if (pm_datum_is(name, "nextitem"))
        return left > 0 ? loop->items.items[loop->position + 1] : jinja_undefined(name);
    jinja_refuse(vm, "loop.%.*s", JINJA_SHOWN(name));
}

// Absent if there is none.
static pm_datum own_attribute(jinja *vm, pm_datum holder, pm_datum name) {
    if (holder.kind == PM_DATUM_LOOP) return loop_attribute(vm, holder.loop, name);
    if (holder.kind == PM_DATUM_NAMESPACE) {
        const jinja_list *members = holder.space;
        return jinja_lookup(vm, pm_datum_items(PM_DATUM_OBJECT, members->items, members->count / 2),
                            name);
    }
    const jinja_builtin *method = jinja_find_method(vm, holder, name);
    if (!method) return pm_datum_absent();
    return method->run == jinja_forbid_change ? jinja_undefined(name)
                                              : (pm_datum){.kind = PM_DATUM_METHOD};
}

pm_datum jinja_attribute(jinja *vm, pm_datum holder, pm_datum name) {
    if (holder.kind == PM_DATUM_UNDEFINED) jinja_raise_type(vm, "a dot", holder);
    pm_datum found = own_attribute(vm, holder, name);
    if (!found.kind && holder.kind == PM_DATUM_OBJECT) found = jinja_lookup(vm, holder, name);
    return found.kind ? found : jinja_undefined(name);
}

static pm_datum item_at(jinja *vm, pm_datum holder, int64_t index) {
    bool is_text = holder.kind == PM_DATUM_TEXT;
    if (index < 0) index += (int64_t)jinja_length(vm, holder);
    if (index < 0 || index >= holder.size) return pm_datum_absent();
    if (!is_text) return holder.items[index];
    size_t start = jinja_char_offset(vm, holder, (size_t)index), end = start;
    if (start == holder.size) return pm_datum_absent();
    jinja_next_char(holder, &end);
    return jinja_cut(vm, holder, start, end);
}

pm_datum jinja_item(jinja *vm, pm_datum holder, pm_datum key) {
    pm_datum found = pm_datum_absent();
    if (holder.kind == PM_DATUM_UNDEFINED) jinja_raise_type(vm, "a subscript", holder);
    if (holder.kind == PM_DATUM_OBJECT)
        found = jinja_lookup(vm, holder, key);
    else if (jinja_is_whole(key) && (holder.kind == PM_DATUM_TEXT || jinja_is_indexed(holder)))
        found = item_at(vm, holder, key.integer);
    if (!found.kind && key.kind == PM_DATUM_TEXT) found = own_attribute(vm, holder, key);
    return found.kind ? found : jinja_undefined(key);
}

static int64_t slice_bound(jinja *vm, pm_datum bound, int64_t count, bool backward,
                           int64_t fallback) {
    if (!jinja_is_given(bound)) return fallback;
    int64_t index = jinja_need_whole(vm, "a slice", bound);
    if (index < 0) index += count;
    return PM_MAX(PM_MIN(index, count - backward), backward ? -1 : 0);
}

static pm_datum take_every(jinja *vm, pm_datum holder, int64_t start, int64_t stop, int64_t step) {
    pm_datum all = jinja_iterate(vm, holder);
    jinja_list taken = {0};
    jinja_writer out = {0};
    for (int64_t i = start; step > 0 ? i < stop : i > stop; i += step) {
        if (holder.kind == PM_DATUM_TEXT)
            jinja_write(vm, &out, all.items[i]);
        else
            jinja_append(vm, &taken, all.items[i]);
    }
    return holder.kind == PM_DATUM_TEXT ? jinja_written(&out) : jinja_as_list(&taken, holder.kind);
}

pm_datum jinja_slice(jinja *vm, pm_datum holder, const pm_datum bounds[3]) {
    if (holder.kind != PM_DATUM_TEXT && !jinja_is_indexed(holder))
        jinja_raise_type(vm, "a slice", holder);
    int64_t count = (int64_t)jinja_length(vm, holder);
    int64_t step = jinja_is_given(bounds[2]) ? jinja_need_whole(vm, "a slice", bounds[2]) : 1;
    if (step == 0) jinja_raise(vm, "a slice cannot have a step of 0");
    int64_t start = slice_bound(vm, bounds[0], count, step < 0, step < 0 ? count - 1 : 0);
    int64_t stop = slice_bound(vm, bounds[1], count, step < 0, step < 0 ? -1 : count);
    if (step != 1) return take_every(vm, holder, start, stop, PM_MIN(step, INT32_MAX));
    stop = PM_MAX(start, stop);
    if (holder.kind != PM_DATUM_TEXT)
        return pm_datum_items(holder.kind, holder.items + start, (size_t)(stop - start));
    return jinja_cut(vm, holder, jinja_char_offset(vm, holder, (size_t)start),
                     jinja_char_offset(vm, holder, (size_t)stop));
}
