// Finds what a record holds that nothing has read.
#include "ingest/records/fields.h"

typedef struct {
    pm_json_tree *tree;
    pm_key_list *unused;
    char path[PM_KEY_NAME_BYTES + 4]; // so that the list, which cuts it, sees whole characters
} key_walk;

// Returns the path's new size.
static size_t extend_path(key_walk *walk, size_t size, pm_view more) {
    size_t fits = PM_MIN(more.size, sizeof walk->path - size);
    memcpy(walk->path + size, more.data, fits);
    return size + fits;
}

static bool holds_others(const pm_node *node) {
    return node->nodes > 1;
}

static bool has_used_member(pm_node *object) {
    for (pm_node *name = object + 1; name < pm_node_after(object); name = pm_node_after(name + 1)) {
        if (name[1].used) return true;
    }
    return false;
}

static void walk_value(key_walk *walk, pm_node *value, size_t path_size);

static void walk_members(key_walk *walk, pm_node *object, size_t path_size) {
    for (pm_node *name = object + 1; name < pm_node_after(object); name = pm_node_after(name + 1)) {
        pm_node *value = name + 1;
        if (value->used ? !holds_others(value) : value->type == PM_NODE_NULL) continue;
        pm_view key = pm_node_text(walk->tree, name);
        if (value->used)
            walk_value(walk, value, extend_path(walk, path_size, key));
        else if (path_size == 0)
            pm_key_list_add(walk->unused, key);
        else
            pm_key_list_add(walk->unused, (pm_view){walk->path, extend_path(walk, path_size, key)});
    }
}

static void walk_value(key_walk *walk, pm_node *value, size_t path_size) {
    if (value->type == PM_NODE_OBJECT) {
        if (has_used_member(value))
            walk_members(walk, value, extend_path(walk, path_size, pm_view_of(".")));
        return;
    }
    if (value[1].type == PM_NODE_NUMBER) return; // ids and masks are long
    path_size = extend_path(walk, path_size, pm_view_of("[]"));
    for (pm_node *item = value + 1; item < pm_node_after(value); item = pm_node_after(item)) {
        if (holds_others(item)) walk_value(walk, item, path_size);
    }
}

void pm_list_unused_keys(pm_json_tree *tree, pm_node *record, pm_key_list *unused) {
    if (record->type != PM_NODE_OBJECT) return;
    key_walk walk = {.tree = tree, .unused = unused};
    walk_members(&walk, record, 0);
}
