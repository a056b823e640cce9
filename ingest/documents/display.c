#include "ingest/documents/display.h"

#include "common/utf8.h"

enum { BRIEF_EDGE_BYTES = 80, BRIEF_TARGETS = 3 };

#define PLAIN "\x1b[0m"
#define GREEN "\x1b[32m"
#define REVERSED "\x1b[7m"

bool pm_visit_document_parts(const pm_shown_tokens *shown, pm_document_part_visitor *visit,
                             void *context, pm_error *err) {
    pm_decoder decoder = {.tokenizer = shown->tokenizer};
    pm_buffer text = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < shown->count; i++) {
        bool target = !shown->mask || shown->mask[i], last = i + 1 == shown->count;
        bool special = pm_tokenizer_is_special(shown->tokenizer, shown->tokens[i]);
        bool before_special =
            !last && pm_tokenizer_is_special(shown->tokenizer, shown->tokens[i + 1]);
        ok = pm_decode(&decoder, shown->tokens[i], &text, err) &&
             (!(last || before_special) || pm_decode_end(&decoder, &text, err));
        bool ends = last || special || before_special ||
                    (shown->mask && !shown->mask[i + 1] != !shown->mask[i]);
        if (!ok || !ends || text.size == 0) continue;
        ok = visit(context, (pm_document_part){{text.data, text.size}, target, special}, err);
        text.size = 0;
    }
    pm_buffer_free(&text);
    return ok;
}

const char *pm_display_legend(bool colour) {
    return colour ? GREEN "targets" PLAIN ", " REVERSED "special tokens" PLAIN
                  : "«targets», ⟦special tokens⟧";
}

typedef struct {
    pm_buffer *lines;
    bool colour, brief, in_target, cut_short;
    int targets;
} display;

static bool put(display *self, const char *text, pm_error *err) {
    return pm_buffer_append(self->lines, text, strlen(text), err);
}

// A newline has a sign of its own, which can take a colour.
static bool put_text(display *self, pm_view text, pm_error *err) {
    bool ok = true;
    for (size_t at = 0; ok && at < text.size;) {
        pm_char next = pm_read_char((const uint8_t *)text.data + at);
        if (next.code == '\n')
            ok = put(self, "↵\n  ", err);
        else if (pm_is_control(next.code) && next.code != '\t')
            ok = pm_buffer_printf(self->lines, err, "\\x%02x", next.code);
        else
            ok = pm_buffer_append(self->lines, text.data + at, next.size, err);
        at += next.size;
    }
    return ok;
}

static bool put_edges(display *self, pm_view text, pm_error *err) {
    if (!self->brief || text.size <= 3 * BRIEF_EDGE_BYTES) return put_text(self, text, err);
    const uint8_t *bytes = (const uint8_t *)text.data;
    return put_text(self, (pm_view){text.data, pm_previous_char(bytes, BRIEF_EDGE_BYTES)}, err) &&
           put(self, " … ", err) &&
           put_text(self, pm_view_from(text, pm_previous_char(bytes, text.size - BRIEF_EDGE_BYTES)),
                    err);
}

static bool mark_target(display *self, bool target, pm_error *err) {
    if (target == self->in_target) return true;
    self->in_target = target;
    self->targets += target;
    return put(self, self->colour ? (target ? GREEN : PLAIN) : (target ? "«" : "»"), err);
}

static bool put_part(void *context, pm_document_part part, pm_error *err) {
    display *self = context;
    self->cut_short |= self->brief && self->targets == BRIEF_TARGETS && !part.target;
    if (self->cut_short) return true;
    if (!mark_target(self, part.target, err)) return false;
    if (!part.special) return put_edges(self, part.text, err);
    return put(self, self->colour ? REVERSED : "⟦", err) && put_text(self, part.text, err) &&
           put(self, self->colour ? "\x1b[27m" : "⟧", err);
}

bool pm_display_document(const pm_shown_tokens *shown, bool colour, bool brief, pm_buffer *lines,
                         pm_error *err) {
    display self = {lines, colour, .brief = brief};
    if (!put(&self, "  ", err) || !pm_visit_document_parts(shown, put_part, &self, err))
        return false;
    bool ends_line = !self.in_target && lines->size > 2 && lines->data[lines->size - 3] == '\n' &&
                     strcmp(lines->data + lines->size - 2, "  ") == 0;
    if (ends_line) lines->size -= 3;
    return mark_target(&self, false, err) && put(&self, self.cut_short ? " …\n" : "\n", err);
}
