// The filters that take one value. Those that go through a list are in list_filters.c.
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "ingest/template/builtins.h"
#include "ingest/template/operators.h"
#include "ingest/template/spelling.h"

enum { LONGEST_NUMBER = 64 };

static pm_datum run_default(jinja *vm, const jinja_call *call) {
    (void)vm;
    bool missing = call->subject.kind == PM_DATUM_UNDEFINED ||
                   (jinja_is_true(call->given[1]) && !jinja_is_true(call->subject));
    if (!missing) return call->subject;
    return call->given[0].kind ? call->given[0] : pm_datum_word("");
}

// string, and safe if the variant is true
static pm_datum run_string(jinja *vm, const jinja_call *call) {
    pm_datum text = jinja_to_text(vm, call->subject);
    text.safe |= call->builtin->variant;
    return text;
}

static pm_datum run_escape(jinja *vm, const jinja_call *call) {
    return jinja_escape_html(vm, jinja_to_text(vm, call->subject));
}

static pm_datum indentation(jinja *vm, pm_datum width) {
    if (width.kind == PM_DATUM_TEXT) return width;
    return jinja_operate(vm, JINJA_MULTIPLY, pm_datum_word(" "), width);
}

static pm_datum run_tojson(jinja *vm, const jinja_call *call) {
    const pm_datum *given = call->given;
    jinja_json_style style = {.ascii = jinja_is_true(given[0]),
                              .sort_keys = jinja_is_true(given[3]),
                              .item_separator =
                                  pm_datum_word(jinja_is_given(given[1]) ? "," : ", "),
                              .key_separator = pm_datum_word(": ")};
    if (jinja_is_given(given[1])) style.indent = indentation(vm, given[1]);
    if (jinja_is_given(given[2])) {
        pm_datum separators = jinja_iterate(vm, given[2]);
        if (separators.size != 2) jinja_raise(vm, "tojson takes two separators");
        style.item_separator = jinja_need_text(vm, "tojson", separators.items[0]);
        style.key_separator = jinja_need_text(vm, "tojson", separators.items[1]);
    }
    return jinja_to_json(vm, call->subject, &style);
}

// Gives the first line, without its end, and leaves the rest in `text`. Python knows many ends.
static pm_datum take_line(jinja *vm, pm_datum *text) {
    size_t end = 0, next = 0;
    for (; end < text->size; end = next) {
        int32_t code = jinja_next_char(*text, &next);
        if (code == '\r' && next < text->size && text->text[next] == '\n') next++;
        if ((code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
            code == 0x2028 || code == 0x2029)
            break;
    }
    jinja_charge(vm, 1 + end / 4);
    pm_datum line = jinja_cut(vm, *text, 0, end);
    *text = jinja_cut(vm, *text, next, text->size);
    return line;
}

static pm_datum run_indent(jinja *vm, const jinja_call *call) {
    pm_datum indent = indentation(vm, call->given[0].kind ? call->given[0] : pm_datum_integer(4));
    pm_datum text =
        jinja_join_two(vm, jinja_need_text(vm, "indent", call->subject), pm_datum_word("\n"));
    jinja_writer out = {0};
    for (bool first = true; text.size > 0; first = false) {
        pm_datum line = take_line(vm, &text);
        if (!first) jinja_write_word(vm, &out, "\n");
        if (first ? jinja_is_true(call->given[1]) : line.size > 0 || jinja_is_true(call->given[2]))
            jinja_write(vm, &out, indent);
        jinja_write(vm, &out, line);
    }
    return jinja_written(&out);
}

// The number that a text spells in decimal; or none.
static pm_datum parse_number(jinja *vm, pm_datum text) {
    char digits[LONGEST_NUMBER + 1] = "", *end = NULL;
    text = jinja_strip(vm, text, pm_datum_absent(), JINJA_BOTH);
    jinja_charge(vm, LONGEST_NUMBER / 4);
    memcpy(digits, text.text, PM_MIN(text.size, (uint32_t)LONGEST_NUMBER));
    if (text.size == 0 || text.size != strlen(digits) || strpbrk(digits, "xX("))
        return pm_datum_none();
    errno = 0;
    int64_t integer = strtoll(digits, &end, 10);
    if (!*end && errno == 0) return pm_datum_integer(integer);
    double real = strtod(digits, &end);
    return *end ? pm_datum_none() : (pm_datum){PM_DATUM_REAL, .real = real};
}

// int and float
static pm_datum run_number(jinja *vm, const jinja_call *call) {
    pm_datum number = call->subject;
    if (number.kind == PM_DATUM_UNDEFINED) jinja_raise_type(vm, call->builtin->name, number);
    if (number.kind == PM_DATUM_TEXT) number = parse_number(vm, number);
    bool wants_real = call->builtin->variant == PM_DATUM_REAL;
    if (!jinja_is_number(number) || (!wants_real && isnan(jinja_real(number))))
        return call->given[0].kind ? call->given[0]
                                   : (pm_datum){.kind = (uint8_t)call->builtin->variant};
    if (wants_real) return (pm_datum){PM_DATUM_REAL, .real = jinja_real(number)};
    if (jinja_is_whole(number)) return pm_datum_integer(number.integer);
    if (fabs(number.real) >= 0x1p63) jinja_refuse(vm, "arithmetic beyond 64 bits");
    return pm_datum_integer((int64_t)number.real);
}

static pm_datum run_abs(jinja *vm, const jinja_call *call) {
    if (!jinja_is_number(call->subject)) jinja_raise_type(vm, "abs", call->subject);
    pm_datum sign = pm_datum_integer(signbit(jinja_real(call->subject)) ? -1 : 1);
    return jinja_operate(vm, JINJA_MULTIPLY, call->subject, sign);
}

const jinja_builtin jinja_text_filters[] = {
    {"default", run_default, {"default_value", "boolean"}, 0},
    {"d", run_default, {"default_value", "boolean"}, 0},
    {"string", run_string, {0}, false},
    {"safe", run_string, {0}, true},
    {"escape", run_escape, {0}, 0},
    {"e", run_escape, {0}, 0},
    {"tojson", run_tojson, {"ensure_ascii", "indent", "separators", "sort_keys"}, 0},
    {"trim", jinja_run_strip, {"chars"}, JINJA_BOTH},
    {"lower", jinja_run_case, {0}, JINJA_LOWER},
    {"upper", jinja_run_case, {0}, JINJA_UPPER},
    {"capitalize", jinja_run_case, {0}, JINJA_CAPITALIZE},
    {"title", jinja_run_case, {0}, JINJA_TITLE_FILTER},
    {"replace", jinja_run_replace, {"old", "new", "count"}, true},
    {"indent", run_indent, {"width", "first", "blank"}, 0},
    {"int", run_number, {"default"}, PM_DATUM_INTEGER},
    {"float", run_number, {"default"}, PM_DATUM_REAL},
    {"abs", run_abs, {0}, 0},
    {0},
};
