// The values that a template works with. They are Python's, since Jinja's are, and each also says
// where it came from. A datum owns nothing, and only a namespace ever changes.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef enum {
    PM_DATUM_ABSENT, // no value at all: a template never sees one
    PM_DATUM_UNDEFINED,
    PM_DATUM_NONE,
    PM_DATUM_BOOLEAN,
    PM_DATUM_INTEGER,
    PM_DATUM_REAL,
    PM_DATUM_TEXT,
    PM_DATUM_OBJECT,
    PM_DATUM_LIST,
    // The rest are made only by templates.
    PM_DATUM_TUPLE,
    PM_DATUM_RANGE,
    PM_DATUM_VIEW,      // an object's keys, values or items
    PM_DATUM_GENERATOR, // what map and select give: always true, and spent once read
    PM_DATUM_NAMESPACE,
    PM_DATUM_LOOP,
    PM_DATUM_MACRO,
    PM_DATUM_FUNCTION,
    PM_DATUM_METHOD, // named but not called
} pm_datum_kind;

// Bytes of a text that have one origin.
typedef struct {
    uint32_t size;
    uint32_t label;  // that of the datum they were taken from; 0 for the template's own
    uint32_t turn;   // the label of the object that the outermost loop had in hand; or 0
    bool generation; // written within {% generation %}
} pm_stretch;

typedef struct pm_datum pm_datum;
struct pm_datum {
    uint8_t kind;
    bool safe;      // a text that has passed the filter `safe`
    uint32_t size;  // bytes of a text or of `digits`, items of a list, members of an object
    uint32_t label; // the caller's number for a part of its data; 0 for the template's own
    uint32_t skip;  // bytes of `stretches` that lie before the text
    union {
        int64_t integer; // a boolean's too
        struct {
            double real;
            const char *digits; // of an integer too long for 64 bits; or NULL
        };
        struct {
            const char *text; // valid UTF-8 with no terminator; the name of what is undefined
            const pm_stretch *stretches; // NULL if all of it has `label`
        };
        struct {
            const pm_datum *items; // of an object: key, value, key, value
            uint32_t *spent;       // how many items a generator has given
        };
        struct jinja_namespace *space;
        struct jinja_loop *loop;
        const struct jinja_node *macro;
        const struct jinja_builtin *function;
    };
};

static inline pm_datum pm_datum_absent(void) {
    return (pm_datum){.kind = PM_DATUM_ABSENT};
}

static inline pm_datum pm_datum_none(void) {
    return (pm_datum){.kind = PM_DATUM_NONE};
}

static inline pm_datum pm_datum_text(const char *text, size_t size, uint32_t label) {
    return (pm_datum){PM_DATUM_TEXT, .size = (uint32_t)size, .label = label, .text = text};
}

static inline pm_datum pm_datum_word(const char *word) {
    return pm_datum_text(word, strlen(word), 0);
}

static inline pm_datum pm_datum_boolean(bool value) {
    return (pm_datum){PM_DATUM_BOOLEAN, .integer = value};
}

static inline pm_datum pm_datum_integer(int64_t value) {
    return (pm_datum){PM_DATUM_INTEGER, .integer = value};
}

static inline pm_datum pm_datum_items(pm_datum_kind kind, const pm_datum *items, size_t count) {
    return (pm_datum){(uint8_t)kind, .size = (uint32_t)count, .items = items};
}

static inline bool pm_same_text(const pm_datum *a, const pm_datum *b) {
    return a->kind == PM_DATUM_TEXT && b->kind == PM_DATUM_TEXT && a->size == b->size &&
           memcmp(a->text, b->text, a->size) == 0;
}

static inline bool pm_datum_is(pm_datum datum, const char *word) {
    pm_datum other = pm_datum_word(word);
    return pm_same_text(&datum, &other);
}

// The value under a key that is a text; absent if there is none, or `object` is no object.
static inline pm_datum pm_datum_member(pm_datum object, pm_datum key) {
    for (size_t i = 0; object.kind == PM_DATUM_OBJECT && i < object.size; i++) {
        if (pm_same_text(&object.items[2 * i], &key)) return object.items[2 * i + 1];
    }
    return pm_datum_absent();
}
