// Parses one record's JSON into a flat list of nodes that point into its text.
//
// Records and tokenizer.json are read with this; configurations go through json-c (json.h), which
// allocates for every value and hides lone surrogates, where pm-ingest must count them. It accepts
// what Python's `json` accepts, NaN and Infinity too.
#pragma once

#include "common/memory.h"
#include "common/view.h"

// A node takes 16 bytes, and can be spelled in two, so the size of the text alone bounds too
// little.
enum { PM_JSON_DEPTH_LIMIT = 512, PM_JSON_VALUE_LIMIT = 1 << 24 };

typedef enum {
    PM_NODE_NULL,
    PM_NODE_BOOLEAN,
    PM_NODE_NUMBER,
    PM_NODE_STRING,
    PM_NODE_LIST,
    PM_NODE_OBJECT,
} pm_node_type;

// A list's items follow it; an object's follow it as key, value, key, value.
typedef struct {
    uint32_t start, size; // in the text; for a string, between its quotes
    uint32_t nodes;       // this one and all within it
    uint8_t type;
    bool escaped;
    bool used; // a member's value that pm_node_member has given out
} pm_node;

// Start from {0}. The root is nodes[0].
typedef struct {
    char *text;
    pm_node *nodes;
    size_t count, capacity;
    int64_t lone_surrogates; // met by pm_node_text, which makes each U+FFFD
} pm_json_tree;

// Parses the value at `*position`, and moves that past it, or to the fault. Broken JSON is a fault
// of the record (pm_fail_record). The text is under 4 GiB, and must outlive the nodes.
bool pm_json_tree_parse(pm_json_tree *tree, char *text, size_t size, size_t *position,
                        pm_error *err);
void pm_json_tree_free(pm_json_tree *tree);

// for (pm_node *item = list + 1; item < pm_node_after(list); item = pm_node_after(item))
static inline pm_node *pm_node_after(pm_node *node) {
    return node + node->nodes;
}

void pm_node_unescape(pm_json_tree *tree, pm_node *string); // in place

static inline pm_view pm_node_text(pm_json_tree *tree, pm_node *string) {
    if (string->escaped) pm_node_unescape(tree, string);
    return (pm_view){tree->text + string->start, string->size};
}

bool pm_node_integer(const pm_json_tree *tree, const pm_node *node, int64_t *value); // is it one?
const char *pm_node_describe(const pm_node *node);                                   // "a number"

// NULL if `object` is none or lacks the key. Of two equal keys the last counts, as in Python.
pm_node *pm_node_member(pm_json_tree *tree, pm_node *object, pm_view key);

static inline bool pm_json_is_space(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

// The first quote, backslash or control character; or `end`.
const char *pm_json_find_string_stop(const char *at, const char *end);

extern const char pm_json_too_deep[], pm_json_too_many[];
