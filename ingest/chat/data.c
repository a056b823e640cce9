#include <math.h>
#include <stdlib.h>

#include "ingest/chat/conversation_private.h"

// A larger object is not searched for equal keys, which would take quadratic time.
enum { MOST_KEYS_COMPARED = 256 };

bool pm_members_start(pm_conversation *conversation, pm_members *members, size_t most,
                      pm_error *err) {
    *members =
        (pm_members){pm_arena_take(&conversation->arena, 2 * most * sizeof(pm_datum), err), 0};
    return members->items != NULL;
}

void pm_members_put(pm_members *members, pm_datum key, pm_datum value) {
    size_t place = members->count > MOST_KEYS_COMPARED ? members->count : 0;
    while (place < members->count && !pm_same_text(&members->items[2 * place], &key)) place++;
    members->count += place == members->count;
    members->items[2 * place] = key;
    members->items[2 * place + 1] = value;
}

pm_datum pm_members_object(const pm_members *members, uint32_t label) {
    pm_datum object = pm_datum_items(PM_DATUM_OBJECT, members->items, members->count);
    object.label = label;
    return object;
}

bool pm_replace_member(pm_conversation *conversation, pm_datum *object, const char *key,
                       pm_datum value, pm_error *err) {
    pm_members copy;
    if (!pm_members_start(conversation, &copy, object->size + 1, err)) return false;
    copy.count = object->size;
    memcpy(copy.items, object->items, 2 * copy.count * sizeof *copy.items);
    pm_members_put(&copy, pm_datum_word(key), value);
    *object = pm_members_object(&copy, object->label);
    return true;
}

pm_datum pm_read_string(pm_json_tree *tree, pm_node *string, uint32_t label) {
    pm_view text = pm_node_text(tree, string);
    return pm_datum_text(text.data, text.size, label);
}

static char *copy_text(pm_conversation *conversation, const char *text, size_t size,
                       pm_error *err) {
    char *copy = pm_arena_take(&conversation->arena, size + 1, err);
    if (!copy) return NULL;
    memcpy(copy, text, size);
    copy[size] = 0;
    return copy;
}

static bool read_number(pm_conversation *conversation, const pm_json_tree *tree,
                        const pm_node *node, pm_datum *datum, pm_error *err) {
    datum->kind = PM_DATUM_INTEGER;
    if (pm_node_integer(tree, node, &datum->integer)) return true;
    const char *digits = copy_text(conversation, tree->text + node->start, node->size, err);
    if (!digits) return false;
    datum->kind = PM_DATUM_REAL;
    datum->real = strtod(digits, NULL);
    datum->digits = strspn(digits, "-0123456789") == node->size ? digits : NULL;
    datum->size = node->size;
    return true;
}

static size_t count_children(pm_node *node) {
    size_t count = 0;
    for (pm_node *child = node + 1; child < pm_node_after(node); child = pm_node_after(child))
        count++;
    return count;
}

static bool read_container(pm_conversation *conversation, pm_json_tree *tree, pm_node *node,
                           pm_datum *datum, pm_error *err) {
    size_t count = count_children(node);
    pm_datum *items = pm_arena_take(&conversation->arena, count * sizeof *items, err),
             *next = items;
    if (!items) return false;
    for (pm_node *child = node + 1; child < pm_node_after(node); child = pm_node_after(child)) {
        if (!pm_read_datum(conversation, tree, child, datum->label, next++, err)) return false;
    }
    pm_members members = {.items = items};
    for (size_t i = 0; node->type == PM_NODE_OBJECT && i < count; i += 2)
        pm_members_put(&members, items[i], items[i + 1]);
    datum->kind = node->type == PM_NODE_OBJECT ? PM_DATUM_OBJECT : PM_DATUM_LIST;
    datum->size = (uint32_t)(node->type == PM_NODE_OBJECT ? members.count : count);
    datum->items = items;
    return true;
}

bool pm_read_datum(pm_conversation *conversation, pm_json_tree *tree, pm_node *node, uint32_t label,
                   pm_datum *datum, pm_error *err) {
    *datum = (pm_datum){PM_DATUM_NONE, .label = label};
    conversation->data_bytes += 2 + (node->type == PM_NODE_STRING ? node->size : 0);
    switch (node->type) {
    case PM_NODE_NULL:
        return true;
    case PM_NODE_BOOLEAN:
        datum->kind = PM_DATUM_BOOLEAN;
        datum->integer = tree->text[node->start] == 't';
        return true;
    case PM_NODE_NUMBER:
        return read_number(conversation, tree, node, datum, err);
    case PM_NODE_STRING:
        *datum = pm_read_string(tree, node, label);
        return true;
    default:
        return read_container(conversation, tree, node, datum, err);
    }
}

bool pm_parse_datum(pm_conversation *conversation, pm_datum text, pm_datum *datum, pm_error *err) {
    pm_json_tree *tree = &conversation->inner_tree;
    char *copy = copy_text(conversation, text.text, text.size, err);
    if (!copy) return false;
    *datum = pm_datum_absent();
    size_t position = strspn(copy, " \t\r\n");
    if (!pm_json_tree_parse(tree, copy, text.size, &position, err)) return pm_is_record_fault(err);
    if (position + strspn(copy + position, " \t\r\n") < text.size) return true;
    return pm_read_datum(conversation, tree, tree->nodes, text.label, datum, err);
}

bool pm_datum_is_blank(pm_datum value) {
    bool blank = true;
    switch (value.kind) {
    case PM_DATUM_TEXT:
        for (size_t i = 0; blank && i < value.size; i++) blank = pm_json_is_space(value.text[i]);
        return blank;
    case PM_DATUM_LIST:
        for (size_t i = 0; blank && i < value.size; i++) blank = pm_datum_is_blank(value.items[i]);
        return blank;
    case PM_DATUM_OBJECT:
        for (size_t i = 0; blank && i < value.size; i++)
            blank = pm_datum_is_blank(value.items[2 * i + 1]);
        return blank;
    case PM_DATUM_REAL:
        return isnan(value.real);
    default:
        return value.kind <= PM_DATUM_NONE;
    }
}

bool pm_read_embedded(pm_conversation *conversation, pm_json_tree *tree, pm_node *node,
                      uint32_t label, pm_datum *datum, pm_error *err) {
    pm_datum parsed = *datum = pm_datum_absent();
    if (!node) return true;
    if (!pm_read_datum(conversation, tree, node, label, datum, err) ||
        (datum->kind == PM_DATUM_TEXT && !pm_parse_datum(conversation, *datum, &parsed, err)))
        return false;
    if (parsed.kind) *datum = parsed;
    return true;
}
