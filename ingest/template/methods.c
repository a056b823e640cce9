// Python's methods of strings, mappings and lists.
#include "ingest/template/builtins.h"
#include "ingest/template/spelling.h"

// ---- Strings

static pm_datum text_argument(jinja *vm, const jinja_call *call, size_t index) {
    return jinja_need_text(vm, call->builtin->name, call->given[index]);
}

// Negative for no limit.
static int64_t limit_argument(jinja *vm, const jinja_call *call, size_t index) {
    pm_datum limit = call->given[index];
    return jinja_is_given(limit) ? jinja_need_whole(vm, call->builtin->name, limit) : -1;
}

pm_datum jinja_run_strip(jinja *vm, const jinja_call *call) {
    if (jinja_is_given(call->given[0])) text_argument(vm, call, 0);
    return jinja_strip(vm, jinja_to_text(vm, call->subject), call->given[0],
                       call->builtin->variant);
}

pm_datum jinja_run_case(jinja *vm, const jinja_call *call) {
    return jinja_change_case(vm, jinja_to_text(vm, call->subject),
                             (jinja_case)call->builtin->variant);
}

// The filter, whose variant is true, takes anything for a string.
pm_datum jinja_run_replace(jinja *vm, const jinja_call *call) {
    pm_datum text = jinja_to_text(vm, call->subject), parts[2];
    for (size_t i = 0; i < 2; i++)
        parts[i] = call->builtin->variant && call->given[i].kind ? jinja_to_text(vm, call->given[i])
                                                                 : text_argument(vm, call, i);
    if (parts[0].size == 0) jinja_refuse(vm, "replacing the empty string");
    jinja_writer out = {0};
    for (int64_t left = limit_argument(vm, call, 2); left != 0; left -= left > 0) {
        int64_t found = jinja_find(vm, text, parts[0], 0);
        if (found < 0) break;
        jinja_write(vm, &out, jinja_cut(vm, text, 0, (size_t)found));
        jinja_write(vm, &out, parts[1]);
        text = jinja_cut(vm, text, (size_t)found + parts[0].size, text.size);
    }
    jinja_write(vm, &out, text);
    return jinja_written(&out);
}

static bool has_affix(jinja *vm, pm_datum text, pm_datum affix, int side) {
    if (affix.size > text.size) return false;
    jinja_charge_scan(vm, affix.size);
    size_t start = side == JINJA_LEFT ? 0 : text.size - affix.size;
    return memcmp(text.text + start, affix.text, affix.size) == 0;
}

static pm_datum run_has_affix(jinja *vm, const jinja_call *call) {
    pm_datum affixes = call->given[0];
    if (affixes.kind != PM_DATUM_TUPLE) affixes = pm_datum_items(PM_DATUM_TUPLE, call->given, 1);
    for (size_t i = 0; i < affixes.size; i++) {
        pm_datum affix = jinja_need_text(vm, call->builtin->name, affixes.items[i]);
        if (has_affix(vm, call->subject, affix, call->builtin->variant))
            return pm_datum_boolean(true);
    }
    return pm_datum_boolean(false);
}

static pm_datum run_remove_affix(jinja *vm, const jinja_call *call) {
    pm_datum text = call->subject, affix = text_argument(vm, call, 0);
    if (!has_affix(vm, text, affix, call->builtin->variant)) return text;
    return call->builtin->variant == JINJA_LEFT ? jinja_cut(vm, text, affix.size, text.size)
                                                : jinja_cut(vm, text, 0, text.size - affix.size);
}

static int64_t find_from(jinja *vm, pm_datum text, pm_datum part, int side) {
    if (side == JINJA_LEFT) return jinja_find(vm, text, part, 0);
    for (; text.size >= part.size; text.size--) {
        if (has_affix(vm, text, part, JINJA_RIGHT)) return text.size - part.size;
    }
    return -1;
}

static pm_datum run_find(jinja *vm, const jinja_call *call) {
    int64_t found =
        find_from(vm, call->subject, text_argument(vm, call, 0), call->builtin->variant);
    if (found < 0) return pm_datum_integer(-1);
    pm_datum before = jinja_cut(vm, call->subject, 0, (size_t)found);
    return pm_datum_integer((int64_t)jinja_char_count(vm, before));
}

static pm_datum split_at_spaces(jinja *vm, pm_datum text, int64_t left) {
    jinja_list words = {0};
    for (;; left -= left > 0) {
        text = jinja_strip(vm, text, pm_datum_absent(), JINJA_LEFT);
        if (text.size == 0) return jinja_as_list(&words, PM_DATUM_LIST);
        size_t end = left == 0 ? text.size : 0;
        for (size_t next = end; end < text.size && !jinja_is_space(jinja_next_char(text, &next));)
            end = next;
        jinja_charge(vm, end / 4);
        jinja_append(vm, &words, jinja_cut(vm, text, 0, end));
        text = jinja_cut(vm, text, end, text.size);
    }
}

static pm_datum run_split(jinja *vm, const jinja_call *call) {
    pm_datum text = call->subject;
    int64_t left = limit_argument(vm, call, 1);
    int side = call->builtin->variant;
    if (!jinja_is_given(call->given[0]) && side == JINJA_LEFT)
        return split_at_spaces(vm, text, left);
    if (!jinja_is_given(call->given[0])) jinja_refuse(vm, "rsplit with no separator");
    pm_datum separator = text_argument(vm, call, 0);
    if (separator.size == 0) jinja_raise(vm, "split cannot take an empty separator");
    jinja_list parts = {0};
    for (; left != 0; left -= left > 0) {
        int64_t found = find_from(vm, text, separator, side);
        if (found < 0) break;
        pm_datum before = jinja_cut(vm, text, 0, (size_t)found);
        pm_datum after = jinja_cut(vm, text, (size_t)found + separator.size, text.size);
        jinja_append(vm, &parts, side == JINJA_LEFT ? before : after);
        text = side == JINJA_LEFT ? after : before;
    }
    jinja_append(vm, &parts, text);
    pm_datum list = jinja_as_list(&parts, PM_DATUM_LIST);
    return side == JINJA_LEFT ? list
                              : jinja_slice(vm, list, (pm_datum[3]){[2] = pm_datum_integer(-1)});
}

static pm_datum run_count(jinja *vm, const jinja_call *call) {
    pm_datum part = text_argument(vm, call, 0);
    if (part.size == 0) return pm_datum_integer((int64_t)jinja_char_count(vm, call->subject) + 1);
    int64_t count = 0;
    for (int64_t at = 0; (at = jinja_find(vm, call->subject, part, (size_t)at)) >= 0;
         at += part.size)
        count++;
    return pm_datum_integer(count);
}

static pm_datum run_join(jinja *vm, const jinja_call *call) {
    pm_datum parts = jinja_iterate(vm, call->given[0]);
    jinja_writer out = {0};
    jinja_charge(vm, parts.size);
    for (size_t i = 0; i < parts.size; i++) {
        if (i > 0) jinja_write(vm, &out, call->subject);
        jinja_write(vm, &out, jinja_need_text(vm, "join", parts.items[i]));
    }
    return jinja_written(&out);
}

// ---- Mappings

static pm_datum run_get(jinja *vm, const jinja_call *call) {
    if (!call->given[0].kind) jinja_raise_type(vm, "get", call->given[0]);
    pm_datum found = jinja_lookup(vm, call->subject, call->given[0]);
    if (!found.kind) found = call->given[1];
    return found.kind ? found : pm_datum_none();
}

enum { KEYS, VALUES, ITEMS };

static pm_datum run_view(jinja *vm, const jinja_call *call) {
    pm_datum pairs = jinja_pairs(vm, call->subject);
    int part = call->builtin->variant;
    jinja_list view = {0};
    for (size_t i = 0; i < pairs.size; i++)
        jinja_append(vm, &view, part == ITEMS ? pairs.items[i] : pairs.items[i].items[part]);
    return jinja_as_list(&view, PM_DATUM_VIEW);
}

static pm_datum run_copy(jinja *vm, const jinja_call *call) {
    (void)vm;
    return call->subject;
}

pm_datum jinja_forbid_change(jinja *vm, const jinja_call *call) {
    jinja_raise(vm, "a template may not change %s, as %s() would", jinja_describe(call->subject),
                call->builtin->name);
}

// A method that is only named, as in `text.format is defined`, must still be found.
static pm_datum run_unsupported(jinja *vm, const jinja_call *call) {
    jinja_refuse(vm, "the method %s() of %s", call->builtin->name, jinja_describe(call->subject));
}

static const jinja_builtin text_methods[] = {
    {"startswith", run_has_affix, {"prefix"}, JINJA_LEFT},
    {"endswith", run_has_affix, {"suffix"}, JINJA_RIGHT},
    {"strip", jinja_run_strip, {"chars"}, JINJA_BOTH},
    {"lstrip", jinja_run_strip, {"chars"}, JINJA_LEFT},
    {"rstrip", jinja_run_strip, {"chars"}, JINJA_RIGHT},
    {"split", run_split, {"sep", "maxsplit"}, JINJA_LEFT},
    {"rsplit", run_split, {"sep", "maxsplit"}, JINJA_RIGHT},
    {"removeprefix", run_remove_affix, {"prefix"}, JINJA_LEFT},
    {"removesuffix", run_remove_affix, {"suffix"}, JINJA_RIGHT},
    {"find", run_find, {"sub"}, JINJA_LEFT},
    {"rfind", run_find, {"sub"}, JINJA_RIGHT},
    {"count", run_count, {"sub"}, 0},
    {"replace", jinja_run_replace, {"old", "new", "count"}, false},
    {"join", run_join, {"iterable"}, 0},
    {"lower", jinja_run_case, {0}, JINJA_LOWER},
    {"upper", jinja_run_case, {0}, JINJA_UPPER},
    {"capitalize", jinja_run_case, {0}, JINJA_CAPITALIZE},
    {"title", jinja_run_case, {0}, JINJA_TITLE_METHOD},
    {"format", run_unsupported, {"*"}, 0},
    {"index", run_unsupported, {"*"}, 0},
    {0},
};

static const jinja_builtin object_methods[] = {
    {"get", run_get, {"key", "default"}, 0},
    {"items", run_view, {0}, ITEMS},
    {"keys", run_view, {0}, KEYS},
    {"values", run_view, {0}, VALUES},
    {"copy", run_copy, {0}, 0},
    {"clear", jinja_forbid_change, {"*"}, 0},
    {"pop", jinja_forbid_change, {"*"}, 0},
    {"setdefault", jinja_forbid_change, {"*"}, 0},
    {"update", jinja_forbid_change, {"*"}, 0},
    {0},
};

static const jinja_builtin list_methods[] = {
    {"copy", run_copy, {0}, 0},
    {"count", run_unsupported, {"*"}, 0},
    {"index", run_unsupported, {"*"}, 0},
    {"append", jinja_forbid_change, {"*"}, 0},
    {"extend", jinja_forbid_change, {"*"}, 0},
    {"insert", jinja_forbid_change, {"*"}, 0},
    {"pop", jinja_forbid_change, {"*"}, 0},
    {0},
};

const jinja_builtin *jinja_find_method(jinja *vm, pm_datum holder, pm_datum name) {
    jinja_charge(vm, 1);
    if (holder.kind == PM_DATUM_TEXT) return jinja_find_builtin(text_methods, name);
    if (holder.kind == PM_DATUM_OBJECT) return jinja_find_builtin(object_methods, name);
    return holder.kind == PM_DATUM_LIST ? jinja_find_builtin(list_methods, name) : NULL;
}
