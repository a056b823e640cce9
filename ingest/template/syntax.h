// A compiled template: a tree of nodes, in which names are resolved to numbers and builtins.
#pragma once

#include "ingest/template/builtins.h"
#include "ingest/template/operators.h"

// Beside each kind: what its node holds. "a..." is a list, linked by `next`.
typedef enum {
    JINJA_CONSTANT,  // value
    JINJA_VARIABLE,  // symbol, whose name is value
    JINJA_SEQUENCE,  // [a...], (a...) or {a...} by value.kind; keys and values alternate
    JINJA_ATTRIBUTE, // a.value
    JINJA_ITEM,      // a[b]
    JINJA_SLICE,     // a[b:c:d]
    JINJA_CALL,      // a(b...)
    JINJA_APPLY,     // a|builtin(b...) or a is builtin(b...); in a block's filter, a is NULL
    JINJA_KEYWORD,   // among arguments: value=a
    JINJA_KEYWORDS,  // among arguments: **a
    JINJA_SPREAD,    // among arguments: *a
    JINJA_NOT,       // not a
    JINJA_AND,       // a and b
    JINJA_OR,        // a or b
    JINJA_BINARY,    // a operation b
    JINJA_CHOICE,    // b if a else c

    JINJA_PRINT,      // {{ a }}, and the text between tags
    JINJA_IF,         // if a: b... else: c...
    JINJA_FOR,        // for a in b if c: d... else: e...
    JINJA_SET,        // set a = b
    JINJA_CAPTURE,    // set a|b: c...; or with no a, filter b: c...
    JINJA_MACRO,      // macro a(b...): c...; each b is a variable, with its default in its own a
    JINJA_GENERATION, // a...
    JINJA_BREAK,
    JINJA_CONTINUE,
} jinja_node_kind;

typedef struct jinja_node jinja_node;
struct jinja_node {
    jinja_node_kind kind;
    int line;
    pm_datum value;
    union {
        size_t symbol;
        const jinja_builtin *builtin;
        jinja_operator operation;
        bool looks_ahead; // a loop's body asks what is to come, as loop.last does
    };
    jinja_node *a, *b, *c, *d, *e, *next;
};

enum { JINJA_LOOP_SYMBOL = 0 };

struct pm_template {
    pm_arena arena;
    const jinja_node *body;
    jinja_list symbols; // the variables' names
    jinja_list keys;    // the attributes' names, and strings that could be one
    bool has_generation;
};
