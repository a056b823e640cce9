#include "ingest/template/spelling.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "ingest/template/values.h"

enum { NUMBER_BYTES = 40, ESCAPE_BYTES = 16, STEPS_PER_PRINTF = 16 };

// Python's repr and JSON differ only in details, so one walk writes both.
typedef struct {
    jinja *vm;
    jinja_writer out;
    const jinja_json_style *style;
    bool json;
    int level;
} speller;

// ---- Numbers

// The fewest digits that read back as the same number.
static void format_real(jinja *vm, double real, char text[NUMBER_BYTES]) {
    int decimals = 0;
    for (;; decimals++) {
        jinja_charge(vm, STEPS_PER_PRINTF);
        (void)snprintf(text, NUMBER_BYTES, "%.*e", decimals, real);
        if (strtod(text, NULL) == real) break;
    }
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        (void)snprintf(text, NUMBER_BYTES, "%.*f", PM_MAX(decimals - exponent, 1), real);
}

static void spell_number(speller *self, pm_datum number) {
    char digits[NUMBER_BYTES];
    pm_datum text = pm_datum_text(digits, 0, number.label);
    jinja_charge(self->vm, STEPS_PER_PRINTF / 4);
    if (number.kind == PM_DATUM_INTEGER)
        (void)snprintf(digits, sizeof digits, "%" PRId64, number.integer);
    else if (number.digits)
        text = pm_datum_text(number.digits, number.size, number.label);
    else if (isnan(number.real))
        text.text = self->json ? "NaN" : "nan";
    else if (isinf(number.real))
        text.text = &(self->json ? "-Infinity" : "-inf")[number.real > 0];
    else
        format_real(self->vm, number.real, digits);
    if (text.size == 0) text.size = (uint32_t)strlen(text.text);
    jinja_write(self->vm, &self->out, text);
}

// ---- Strings

static bool is_printable(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS;
}

static bool needs_escape(const speller *self, int32_t code, char quote) {
    if (code < 0x7F) return code < ' ' || code == '\\' || code == quote;
    return self->json ? self->style->ascii : !is_printable(code);
}

static int format_escape(bool json, int32_t code, char escape[ESCAPE_BYTES]) {
    static const char letters[128] = {['\n'] = 'n',  ['\r'] = 'r', ['\t'] = 't', ['\\'] = '\\',
                                      ['\''] = '\'', ['"'] = '"',  ['\b'] = 'b', ['\f'] = 'f'};
    unsigned value = (unsigned)code;
    if (code < 128 && letters[code] && (json || (code != '\b' && code != '\f'))) {
        escape[0] = '\\';
        escape[1] = letters[code];
        return 2;
    }
    if (!json && code < 0x100) return snprintf(escape, ESCAPE_BYTES, "\\x%02x", value);
    if (code < 0x10000) return snprintf(escape, ESCAPE_BYTES, "\\u%04x", value);
    if (!json) return snprintf(escape, ESCAPE_BYTES, "\\U%08x", value);
    return snprintf(escape, ESCAPE_BYTES, "\\u%04x\\u%04x", 0xD7C0 + (value >> 10),
                    0xDC00 + (value & 0x3FF));
}

static void spell_string(speller *self, pm_datum text) {
    jinja *vm = self->vm;
    bool double_quoted =
        self->json || (memchr(text.text, '\'', text.size) && !memchr(text.text, '"', text.size));
    const char *quote = double_quoted ? "\"" : "'";
    jinja_charge(vm, text.size / 4);
    jinja_write_word(vm, &self->out, quote);
    for (size_t end = 0; end < text.size;) {
        size_t start = end;
        int32_t code = jinja_next_char(text, &end);
        if (!needs_escape(self, code, *quote)) continue;
        char escape[ESCAPE_BYTES];
        jinja_charge(vm, STEPS_PER_PRINTF / 4);
        jinja_write(vm, &self->out, jinja_cut(vm, text, 0, start));
        jinja_write_instead(vm, &self->out, jinja_cut(vm, text, start, end), escape,
                            (size_t)format_escape(self->json, code, escape));
        text = jinja_cut(vm, text, end, text.size);
        end = 0;
    }
    jinja_write(vm, &self->out, text);
    jinja_write_word(vm, &self->out, quote);
}

// ---- Containers

static void spell(speller *self, pm_datum value);

static void break_line(speller *self) {
    if (!self->style->indent.kind) return;
    jinja_write_word(self->vm, &self->out, "\n");
    jinja_charge(self->vm, (size_t)self->level);
    for (int i = 0; i < self->level; i++) jinja_write(self->vm, &self->out, self->style->indent);
}

static void spell_key(speller *self, pm_datum key) {
    const char *quote = self->json && key.kind != PM_DATUM_TEXT ? "\"" : "";
    if (self->json && key.kind > PM_DATUM_TEXT) jinja_raise_type(self->vm, "a key of JSON", key);
    jinja_write_word(self->vm, &self->out, quote);
    spell(self, key);
    jinja_write_word(self->vm, &self->out, quote);
    jinja_write(self->vm, &self->out, self->style->key_separator);
}

static const pm_datum *sorted_members(jinja *vm, pm_datum object) {
    pm_datum *pairs = jinja_allocate(vm, object.size, 2 * sizeof *pairs);
    memcpy(pairs, object.items, 2 * sizeof *pairs * object.size);
    jinja_sort_pairs(vm, pairs, object.size, false);
    return pairs;
}

static void spell_container(speller *self, pm_datum value) {
    jinja *vm = self->vm;
    bool is_object = value.kind == PM_DATUM_OBJECT;
    bool is_tuple = value.kind == PM_DATUM_TUPLE && !self->json;
    const pm_datum *next =
        is_object && self->style->sort_keys ? sorted_members(vm, value) : value.items;
    jinja_write_word(vm, &self->out, is_object ? "{" : is_tuple ? "(" : "[");
    self->level++;
    for (size_t i = 0; i < value.size; i++) {
        if (i > 0) jinja_write(vm, &self->out, self->style->item_separator);
        break_line(self);
        if (is_object) spell_key(self, *next++);
        spell(self, *next++);
    }
    self->level--;
    if (value.size > 0) break_line(self);
    if (is_tuple && value.size == 1) jinja_write_word(vm, &self->out, ",");
    jinja_write_word(vm, &self->out, is_object ? "}" : is_tuple ? ")" : "]");
}

static void spell_constant(speller *self, const char *json, const char *python, uint32_t label) {
    const char *word = self->json ? json : python;
    jinja_write(self->vm, &self->out, pm_datum_text(word, strlen(word), label));
}

static void spell(speller *self, pm_datum value) {
    jinja_descend(self->vm);
    if (value.kind == PM_DATUM_NONE)
        spell_constant(self, "null", "None", value.label);
    else if (value.kind == PM_DATUM_BOOLEAN && value.integer)
        spell_constant(self, "true", "True", value.label);
    else if (value.kind == PM_DATUM_BOOLEAN)
        spell_constant(self, "false", "False", value.label);
    else if (jinja_is_number(value))
        spell_number(self, value);
    else if (value.kind == PM_DATUM_TEXT && (self->json || !value.safe))
        spell_string(self, value);
    else if (value.kind >= PM_DATUM_OBJECT && value.kind <= PM_DATUM_TUPLE)
        spell_container(self, value);
    else if (self->json)
        jinja_raise_type(self->vm, "tojson", value);
    else if (value.kind == PM_DATUM_UNDEFINED)
        jinja_write_word(self->vm, &self->out, "Undefined");
    else
        jinja_refuse(self->vm, "printing %s", jinja_describe(value));
    jinja_ascend(self->vm);
}

pm_datum jinja_to_text(jinja *vm, pm_datum value) {
    if (value.kind == PM_DATUM_TEXT) return value;
    if (value.kind == PM_DATUM_UNDEFINED) return pm_datum_word("");
    jinja_json_style style = {.item_separator = pm_datum_word(", "),
                              .key_separator = pm_datum_word(": ")};
    speller self = {vm, .style = &style};
    spell(&self, value);
    return jinja_written(&self.out);
}

pm_datum jinja_to_json(jinja *vm, pm_datum value, const jinja_json_style *style) {
    speller self = {vm, .style = style, .json = true};
    spell(&self, value);
    return jinja_written(&self.out);
}
