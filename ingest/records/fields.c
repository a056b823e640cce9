#include "ingest/records/fields.h"

typedef struct {
    pm_json_tree *tree;
    const char *path, *option;
    pm_field_values *values;
    pm_error *err;
} field_search;

bool pm_check_field_paths(const pm_ingest_settings *settings, pm_error *err) {
    if (settings->fields.count + settings->prompt_fields.count + settings->completion_fields.count >
        PM_MOST_FIELDS)
        return pm_fail_usage(err, "at most %d fields can be named", PM_MOST_FIELDS);
    pm_wanted_fields wanted = pm_fields_wanted(settings);
    for (size_t i = 0; i < wanted.count; i++) {
        if (!*wanted.names[i])
            return pm_fail_usage(err, "%s needs a field's name, such as text or messages[].content",
                                 settings->fields.count > 0 ? "--field" : wanted.options[i]);
    }
    return true;
}

static bool fail_missing(const field_search *search, pm_node *object, pm_view key) {
    pm_field_census census = pm_take_census(search->tree, object, key);
    pm_view before = {search->path, (size_t)(key.data - search->path)};
    return pm_fail_missing_field(&census, before.size > 0 ? "object" : "record", search->option,
                                 before, search->err);
}

static bool fail_type(const field_search *search, const pm_node *node, const char *rest,
                      const char *wanted) {
    int size = (int)(rest - search->path);
    if (size == 0)
        return pm_fail_record(search->err, "the record is %s, not %s", pm_node_describe(node),
                              wanted);
    return pm_fail_record(search->err, "the field \"%.*s\" is %s, not %s%s", size, search->path,
                          pm_node_describe(node), wanted,
                          node->type == PM_NODE_LIST ? ". Write [] after it for its items." : "");
}

static bool follow(const field_search *search, pm_node *node, const char *rest) {
    pm_field_values *values = search->values;
    if (*rest == '\0' || (node->type == PM_NODE_NULL && rest > search->path)) {
        if (!pm_reserve(&values->nodes, &values->capacity, values->count + 1, sizeof(pm_node *),
                        search->err))
            return false;
        values->nodes[values->count++] = node;
        return true;
    }
    if (strncmp(rest, "[]", 2) == 0) {
        if (node->type != PM_NODE_LIST) return fail_type(search, node, rest, "a list");
        for (pm_node *item = node + 1; item < pm_node_after(node); item = pm_node_after(item)) {
            if (!follow(search, item, rest + 2)) return false;
        }
        return true;
    }
    if (node->type != PM_NODE_OBJECT) return fail_type(search, node, rest, "an object");
    pm_view key = pm_view_of(rest + (*rest == '.' && rest > search->path));
    pm_node *member = pm_node_member(search->tree, node, key);
    if (!member) {
        const char *brackets = strstr(key.data, "[]");
        key.size = strcspn(key.data, ".");
        if (brackets) key.size = PM_MIN(key.size, (size_t)(brackets - key.data));
        member = pm_node_member(search->tree, node, key);
    }
    if (member) return follow(search, member, key.data + key.size);
    return !search->option || fail_missing(search, node, key);
}

bool pm_find_field(pm_json_tree *tree, pm_node *record, const char *path, const char *option,
                   pm_field_values *values, pm_error *err) {
    values->count = 0;
    return follow(&(field_search){tree, path, option, values, err}, record, path);
}

const char *const pm_ids_companion_names[] = {
    [PM_IDS_LABELS] = "labels",
    [PM_IDS_LOSS_MASK] = "loss_mask",
    [PM_IDS_COMPLETION_MASK] = "completion_mask",
    [PM_IDS_ASSISTANT_MASK] = "assistant_masks",
    [PM_IDS_ATTENTION_MASK] = "attention_mask",
    [PM_IDS_POSITIONS] = "position_ids",
    [PM_IDS_INDICES] = "seq_idx",
    [PM_IDS_LENGTHS] = "seq_lengths",
};
