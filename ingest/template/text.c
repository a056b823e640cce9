#include "ingest/template/text.h"

#include <utf8proc.h>

#include "common/utf8.h"
#include "ingest/tokenizer/unicode.h"

// ---- Writing

static void add_stretch(jinja *vm, jinja_writer *out, pm_stretch added) {
    if (vm->turn && (out->prints || !added.turn)) added.turn = vm->turn;
    added.generation |= out->generation;
    pm_stretch *last = out->stretch_count ? &out->stretches[out->stretch_count - 1] : NULL;
    if (last && last->label == added.label && last->turn == added.turn &&
        last->generation == added.generation) {
        last->size += added.size;
        return;
    }
    jinja_reserve(vm, &out->stretches, &out->stretch_capacity, out->stretch_count, 1, sizeof added);
    out->stretches[out->stretch_count++] = added;
}

static void add_bytes(jinja *vm, jinja_writer *out, const char *bytes, size_t size) {
    jinja_reserve(vm, &out->text, &out->capacity, out->size, size, 1);
    memcpy(out->text + out->size, bytes, size);
    out->size += size;
}

// What the text's first stretch has from the text's start on. The text is not empty.
static pm_stretch first_stretch(pm_datum text) {
    if (!text.stretches) return (pm_stretch){text.size, .label = text.label};
    pm_stretch first = text.stretches[0];
    first.size -= text.skip;
    return first;
}

void jinja_write(jinja *vm, jinja_writer *out, pm_datum text) {
    if (text.size == 0) return;
    add_bytes(vm, out, text.text, text.size);
    for (uint32_t left = text.size, i = 0; left > 0; i++) {
        pm_stretch stretch = i == 0 ? first_stretch(text) : text.stretches[i];
        stretch.size = PM_MIN(stretch.size, left);
        left -= stretch.size;
        add_stretch(vm, out, stretch);
    }
}

void jinja_write_word(jinja *vm, jinja_writer *out, const char *word) {
    jinja_write(vm, out, pm_datum_word(word));
}

void jinja_write_instead(jinja *vm, jinja_writer *out, pm_datum original, const char *bytes,
                         size_t size) {
    pm_stretch stretch = first_stretch(original);
    stretch.size = (uint32_t)size;
    add_bytes(vm, out, bytes, size);
    add_stretch(vm, out, stretch);
}

pm_datum jinja_written(const jinja_writer *out) {
    pm_datum text = pm_datum_text(out->size ? out->text : "", out->size, 0);
    text.stretches = out->stretches;
    return text;
}

pm_datum jinja_join_two(jinja *vm, pm_datum left, pm_datum right) {
    jinja_writer out = {0};
    jinja_reserve(vm, &out.text, &out.capacity, 0, (size_t)left.size + right.size, 1);
    jinja_write(vm, &out, left);
    jinja_write(vm, &out, right);
    return jinja_written(&out);
}

// ---- Reading

pm_datum jinja_cut(jinja *vm, pm_datum text, size_t start, size_t end) {
    text.text += start;
    text.size = (uint32_t)(end - start);
    if (text.size == 0) text.stretches = NULL;
    if (!text.stretches) return text;
    for (text.skip += (uint32_t)start; text.skip >= text.stretches->size; text.stretches++) {
        jinja_charge(vm, 1);
        text.skip -= text.stretches->size;
    }
    return text;
}

uint32_t jinja_text_label(jinja *vm, pm_datum text) {
    while (text.size > 0) {
        pm_stretch first = first_stretch(text);
        if (first.label) return first.label;
        text = jinja_cut(vm, text, PM_MIN(first.size, text.size), text.size);
    }
    return text.label;
}

int32_t jinja_next_char(pm_datum text, size_t *offset) {
    pm_char next = pm_read_char((const uint8_t *)text.text + *offset);
    *offset += next.size;
    return (int32_t)next.code;
}

size_t jinja_char_count(jinja *vm, pm_datum text) {
    size_t count = 0;
    jinja_charge_scan(vm, text.size);
    for (size_t i = 0; i < text.size; i++) count += !pm_continues_char((uint8_t)text.text[i]);
    return count;
}

size_t jinja_char_offset(jinja *vm, pm_datum text, size_t index) {
    size_t offset = 0;
    for (; index > 0 && offset < text.size; index--) jinja_next_char(text, &offset);
    jinja_charge_scan(vm, offset);
    return offset;
}

// Python also counts the four separators of ASCII.
bool jinja_is_space(int32_t code) {
    return (code >= 0x1C && code <= 0x1F) || (pm_char_flags()[code] & PM_CHAR_SPACE);
}

int64_t jinja_find(jinja *vm, pm_datum text, pm_datum part, size_t start) {
    if (part.size > text.size - start) return -1;
    const char *found = memmem(text.text + start, text.size - start, part.text, part.size);
    jinja_charge_scan(vm, (found ? (size_t)(found - text.text) : text.size) - start + part.size);
    return found ? found - text.text : -1;
}

static bool is_stripped(jinja *vm, pm_datum text, size_t *offset, pm_datum characters) {
    size_t start = *offset;
    int32_t code = jinja_next_char(text, offset);
    jinja_charge(vm, 1);
    if (characters.kind != PM_DATUM_TEXT) return jinja_is_space(code);
    return jinja_find(vm, characters, pm_datum_text(text.text + start, *offset - start, 0), 0) >= 0;
}

pm_datum jinja_strip(jinja *vm, pm_datum text, pm_datum characters, int sides) {
    size_t start = 0, end = text.size;
    for (size_t next = 0; (sides & JINJA_LEFT) && start < end; start = next) {
        if (!is_stripped(vm, text, &next, characters)) break;
    }
    while ((sides & JINJA_RIGHT) && start < end) {
        size_t last = pm_previous_char((const uint8_t *)text.text, end), next = last;
        if (!is_stripped(vm, text, &next, characters)) break;
        end = last;
    }
    return jinja_cut(vm, text, start, end);
}

// ---- Rewriting

enum { DOTTED_CAPITAL_I = 0x130, CAPITAL_SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2, LONGEST_FOLDING = 4 };

static bool has_case(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

static bool starts_word(jinja_case to, int32_t previous) {
    if (previous < 0) return to != JINJA_LOWER;
    if (to == JINJA_TITLE_METHOD) return !has_case(previous);
    return to == JINJA_TITLE_FILTER &&
           (jinja_is_space(previous) ||
            (previous > 0 && previous < 128 && strchr("-({[<", previous)));
}

// A few letters become several, as ß becomes SS. Those are the ones whose case folding does.
static size_t recase(int32_t code, bool capital, bool upper, char *bytes) {
    int32_t codes[LONGEST_FOLDING];
    utf8proc_ssize_t count =
        utf8proc_decompose_char(code, codes, LONGEST_FOLDING, UTF8PROC_CASEFOLD, NULL);
    if (count < 2 || (capital ? !utf8proc_islower(code) : code != DOTTED_CAPITAL_I)) {
        codes[0] = code;
        count = 1;
    }
    size_t size = 0;
    for (int i = 0; i < count; i++) {
        int32_t changed = upper               ? utf8proc_toupper(codes[i])
                          : capital && i == 0 ? utf8proc_totitle(codes[i])
                                              : utf8proc_tolower(codes[i]);
        size += (size_t)utf8proc_encode_char(changed, (utf8proc_uint8_t *)bytes + size);
    }
    return size;
}

pm_datum jinja_change_case(jinja *vm, pm_datum text, jinja_case to) {
    jinja_writer out = {0};
    jinja_charge(vm, 2 * (size_t)text.size);
    for (int32_t previous = -1; text.size > 0;) {
        size_t size = 0;
        int32_t code = jinja_next_char(text, &size);
        bool capital = to == JINJA_UPPER || starts_word(to, previous);
        bool upper = capital && (to == JINJA_UPPER || to == JINJA_TITLE_FILTER);
        bool ends_word = code == CAPITAL_SIGMA && previous >= 0 && has_case(previous) &&
                         (size == text.size || !has_case(jinja_next_char(text, &(size_t){size})));
        char bytes[4 * LONGEST_FOLDING];
        size_t written = recase(ends_word ? FINAL_SIGMA : code, capital, upper, bytes);
        jinja_write_instead(vm, &out, text, bytes, written);
        text = jinja_cut(vm, text, size, text.size);
        previous = code;
    }
    return jinja_written(&out);
}

pm_datum jinja_escape_html(jinja *vm, pm_datum text) {
    static const char *const entities[256] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&#34;", ['\''] = "&#39;"};
    if (text.safe) return text;
    jinja_writer out = {0};
    jinja_charge(vm, text.size);
    for (; text.size > 0; text = jinja_cut(vm, text, 1, text.size)) {
        const char *entity = entities[(uint8_t)*text.text];
        jinja_write_instead(vm, &out, text, entity ? entity : text.text,
                            entity ? strlen(entity) : 1);
    }
    text = jinja_written(&out);
    text.safe = true;
    return text;
}
