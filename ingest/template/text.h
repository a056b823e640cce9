// Texts as Python has them, counted in code points. Whatever is cut from a text or joined to one
// keeps its origin, byte for byte.
#pragma once

#include "ingest/template/machine.h"

// A text being put together; start from {0}.
typedef struct {
    char *text;
    size_t size, capacity;
    pm_stretch *stretches;
    size_t stretch_count, stretch_capacity;
    bool generation;
    bool prints; // all that it takes gets the present turn; else only what has no turn yet
} jinja_writer;

void jinja_write(jinja *vm, jinja_writer *out, pm_datum text);
void jinja_write_word(jinja *vm, jinja_writer *out, const char *word);
// Writes `bytes` in place of the character at the start of `original`, and with its origin.
void jinja_write_instead(jinja *vm, jinja_writer *out, pm_datum original, const char *bytes,
                         size_t size);
pm_datum jinja_written(const jinja_writer *out);
pm_datum jinja_join_two(jinja *vm, pm_datum left, pm_datum right);

pm_datum jinja_cut(jinja *vm, pm_datum text, size_t start, size_t end); // in bytes
uint32_t jinja_text_label(jinja *vm, pm_datum text);                    // the first that is not 0

// The character at a byte offset, which is moved past it.
int32_t jinja_next_char(pm_datum text, size_t *offset);
size_t jinja_char_count(jinja *vm, pm_datum text);
size_t jinja_char_offset(jinja *vm, pm_datum text, size_t index); // at most the size
bool jinja_is_space(int32_t code);

// The offset of `part` from `start` on, or -1.
int64_t jinja_find(jinja *vm, pm_datum text, pm_datum part, size_t start);

enum { JINJA_LEFT = 1, JINJA_RIGHT = 2, JINJA_BOTH = 3 };
// Takes off white space, unless `characters` is a text.
pm_datum jinja_strip(jinja *vm, pm_datum text, pm_datum characters, int sides);

typedef enum {
    JINJA_LOWER,
    JINJA_UPPER,
    JINJA_CAPITALIZE,
    JINJA_TITLE_METHOD, // a word starts after anything but a letter
    JINJA_TITLE_FILTER, // a word starts after white space, a hyphen or an opening bracket
} jinja_case;

pm_datum jinja_change_case(jinja *vm, pm_datum text, jinja_case to);
pm_datum jinja_escape_html(jinja *vm, pm_datum text); // a safe text stays as it is
