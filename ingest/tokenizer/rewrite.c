#include "ingest/tokenizer/rewrite.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "ingest/tokenizer/unicode.h"

enum { LONGEST_DECOMPOSITION = 18, COMBINING_CLASSES = 256, SHORT_MARK_RUN = 16 };

// Builds a changed copy of `from`. Nothing is copied until something changes.
typedef struct {
    const pm_text_piece *from;
    pm_rewrite_space *to;
    size_t done; // the bytes of `from` that `to` accounts for
    bool changed;
} editor;

static bool reserve(pm_buffer *buffer, size_t more, pm_error *err) {
    size_t needed = buffer->size + more + 1;
    return needed <= buffer->capacity ||
           pm_reserve(&buffer->data, &buffer->capacity, needed, 1, err);
}

// Puts `size` bytes in place of those from `start` to `end`. Edits come in the text's order.
static bool edit(editor *editing, size_t start, size_t end, const void *bytes, size_t size,
                 pm_error *err) {
    const pm_text_piece *from = editing->from;
    pm_buffer *text = &editing->to->text, *marks = &editing->to->marks;
    size_t kept = start - editing->done;
    if (!reserve(text, kept + size, err)) return false;
    memcpy(text->data + text->size, from->text + editing->done, kept);
    if (size) memcpy(text->data + text->size + kept, bytes, size);
    text->size += kept + size;
    if (from->marks) {
        if (!reserve(marks, kept + size, err)) return false;
        memcpy(marks->data + marks->size, from->marks + editing->done, kept);
        size_t last = PM_MIN(PM_MAX(end, start + 1), from->size);
        memset(marks->data + marks->size + kept, pm_marks_of(from, start, last), size);
        marks->size += kept + size;
    }
    editing->done = end;
    editing->changed = true;
    return true;
}

static int combining_class(int32_t code) {
    return utf8proc_get_property(code)->combining_class;
}

// Stable, and linear for long runs, where utf8proc's own sort is quadratic.
static void sort_marks(int32_t *marks, size_t count, int32_t *spare) {
    if (count <= SHORT_MARK_RUN) {
        for (size_t i = 1; i < count; i++) {
            int32_t mark = marks[i];
            size_t place = i;
            for (; place && combining_class(marks[place - 1]) > combining_class(mark); place--)
                marks[place] = marks[place - 1];
            marks[place] = mark;
        }
        return;
    }
    size_t places[COMBINING_CLASSES + 1] = {0};
    for (size_t i = 0; i < count; i++) places[combining_class(marks[i]) + 1]++;
    for (size_t i = 1; i < COMBINING_CLASSES; i++) places[i] += places[i - 1];
    for (size_t i = 0; i < count; i++) spare[places[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, spare, count * sizeof *marks);
}

// utf8proc gets only characters that `tokenizers` knows too, and Unicode never changes those.
static bool normalize_run(editor *editing, size_t start, size_t end, utf8proc_option_t options,
                          pm_error *err) {
    pm_rewrite_space *space = editing->to;
    const uint8_t *text = editing->from->text;
    size_t count = 0;
    for (size_t position = start; position < end;) {
        size_t room = 2 * (count + LONGEST_DECOMPOSITION); // the upper half is for sorting
        if (room > space->code_capacity &&
            !pm_reserve(&space->codes, &space->code_capacity, room, sizeof(int32_t), err))
            return false;
        pm_char c = pm_read_char(text + position);
        count += (size_t)utf8proc_decompose_char((int32_t)c.code, space->codes + count,
                                                 LONGEST_DECOMPOSITION, options, NULL);
        position += c.size;
    }
    for (size_t first = 0, last = 0; first < count; first = last + 1) {
        for (last = first; last < count && combining_class(space->codes[last]);) last++;
        sort_marks(space->codes + first, last - first, space->codes + count);
    }
    size_t size = (size_t)utf8proc_reencode(space->codes, (utf8proc_ssize_t)count, options);
    if (size == end - start && memcmp(space->codes, text + start, size) == 0) return true;
    return edit(editing, start, end, space->codes, size, err);
}

static bool normalize(editor *editing, bool compatible, pm_error *err) {
    const uint8_t *flags = pm_char_flags(), *text = editing->from->text;
    uint8_t unstable = compatible ? PM_CHAR_NFKC_UNSTABLE : PM_CHAR_NFC_UNSTABLE;
    utf8proc_option_t options = UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    if (compatible) options |= UTF8PROC_COMPAT;
    size_t size = editing->from->size, position = 0;
    while (position < size) {
        if (text[position] < 0x80) position = pm_skip_ascii(text, size, position);
        size_t start = position;
        while (position < size) {
            pm_char c = pm_read_char(text + position);
            if (!(flags[c.code] & unstable)) break;
            position += c.size;
        }
        if (position > start) {
            size_t before = start ? pm_previous_char(text, start) : 0;
            if (flags[pm_read_char(text + before).code] & PM_CHAR_BASE) start = before;
            if (!normalize_run(editing, start, position, options, err)) return false;
        }
        if (position < size) position += pm_read_char(text + position).size;
    }
    return true;
}

// SentencePiece's space to U+2581 comes once a word, so it has a loop with no branch in it.
static bool widen_byte(editor *editing, uint8_t pattern, const pm_buffer *content, pm_error *err) {
    const uint8_t *text = editing->from->text;
    size_t size = editing->from->size, hits = 0, wide_size = content->size;
    for (size_t i = 0; i < size; i++) hits += text[i] == pattern;
    pm_buffer *out = &editing->to->text;
    if (!reserve(out, size + hits * (wide_size - 1) + sizeof(uint32_t), err)) return false;
    uint32_t wide = 0;
    memcpy(&wide, content->data, wide_size);
    char *cursor = out->data;
    for (size_t i = 0; i < size; i++) {
        uint32_t hit = -(uint32_t)(text[i] == pattern);
        uint32_t bytes = text[i] ^ ((wide ^ pattern) & hit);
        memcpy(cursor, &bytes, sizeof bytes);
        cursor += 1 + ((wide_size - 1) & hit);
    }
    out->size = (size_t)(cursor - out->data);
    editing->done = size;
    editing->changed = true;
    return true;
}

static bool replace(editor *editing, const pm_rewrite *rewrite, pm_error *err) {
    const pm_text_piece *from = editing->from;
    const pm_buffer *pattern = &rewrite->pattern, *content = &rewrite->content;
    if (!from->marks && pattern->size == 1 && content->size && content->size <= sizeof(uint32_t))
        return widen_byte(editing, (uint8_t)pattern->data[0], content, err);
    for (;;) {
        const uint8_t *found = memmem(from->text + editing->done, from->size - editing->done,
                                      pattern->data, pattern->size);
        if (!found) return true;
        size_t start = (size_t)(found - from->text);
        if (!edit(editing, start, start + pattern->size, content->data, content->size, err))
            return false;
    }
}

static bool add_prefix(editor *editing, const pm_rewrite *rewrite, pm_error *err) {
    const pm_text_piece *from = editing->from;
    const pm_buffer *prefix = &rewrite->content;
    if (rewrite->only_first && !from->starts_text) return true;
    if (rewrite->only_if_missing && from->size >= prefix->size &&
        memcmp(from->text, prefix->data, prefix->size) == 0)
        return true;
    return edit(editing, 0, 0, prefix->data, prefix->size, err);
}

static bool spell_bytes(editor *editing, pm_error *err) {
    for (size_t i = 0; i < editing->from->size; i++) {
        char spelling[2];
        if (pm_spell_byte(editing->from->text[i], spelling) == 2 &&
            !edit(editing, i, i + 1, spelling, 2, err))
            return false;
    }
    return true;
}

static bool make_edits(editor *editing, const pm_rewrite *rewrite, pm_error *err) {
    switch (rewrite->kind) {
    case PM_REWRITE_REPLACE:
        return replace(editing, rewrite, err);
    case PM_REWRITE_PREFIX:
        return add_prefix(editing, rewrite, err);
    case PM_REWRITE_SPELL_BYTES:
        return spell_bytes(editing, err);
    default:
        return normalize(editing, rewrite->kind == PM_REWRITE_NFKC, err);
    }
}

bool pm_apply_rewrite(const pm_rewrite *rewrite, pm_rewrite_space *space, pm_text_piece *piece,
                      pm_error *err) {
    editor editing = {.from = piece, .to = space};
    space->text.size = space->marks.size = 0;
    if (!make_edits(&editing, rewrite, err)) return false;
    if (!editing.changed) return true;
    if (!edit(&editing, piece->size, piece->size, NULL, 0, err)) return false;
    piece->text = (const uint8_t *)space->text.data;
    piece->size = piece->readable = space->text.size;
    if (piece->marks) piece->marks = (const uint8_t *)space->marks.data;
    return true;
}

void pm_rewrite_space_free(pm_rewrite_space *space) {
    pm_buffer_free(&space->text);
    pm_buffer_free(&space->marks);
    free(space->codes);
    *space = (pm_rewrite_space){0};
}
