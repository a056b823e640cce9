#include "ingest/records/fields.h"

#include <stdio.h>
#include <strings.h>

#include "ingest/batch.h"

enum { LONGEST_NAME_SHOWN = 48 };

typedef struct {
    pm_json_tree *tree;
    const char *path, *option;
    pm_field_values *values;
    pm_error *err;
} field_search;

bool pm_check_field_path(const char *option, const char *path, pm_error *err) {
    if (!path || *path) return true;
    return pm_fail_usage(err, "%s needs a field's name, such as text or messages[].content",
                         option);
}

static bool is_named(pm_view name, const char *text) {
    return name.size == strlen(text) && memcmp(name.data, text, name.size) == 0;
}

void pm_census_add(pm_field_census *census, pm_view name, size_t text_size) {
    size_t used = strlen(census->list), shown = PM_MIN(name.size, (size_t)LONGEST_NAME_SHOWN);
    while (shown > 0 && shown < name.size && (name.data[shown] & 0xC0) == 0x80) shown--;
    const char *comma = census->count++ > 0 ? ", " : "";
    if (used + LONGEST_NAME_SHOWN + 8 < sizeof census->list)
        (void)snprintf(census->list + used, sizeof census->list - used, "%s%.*s", comma, (int)shown,
                       name.data);
    else if (strcmp(census->list + used - 5, ", ...") != 0)
        (void)snprintf(census->list + used, sizeof census->list - used, ", ...");

    census->has_chat |= is_named(name, "messages") || is_named(name, "conversations");
    bool other_case = name.size == census->wanted.size &&
                      strncasecmp(name.data, census->wanted.data, name.size) == 0;
    size_t weight = other_case ? SIZE_MAX : text_size;
    if (weight <= census->best_weight || shown < name.size) return;
    census->best_weight = weight;
    (void)snprintf(census->best, sizeof census->best, "%.*s", (int)shown, name.data);
}

bool pm_fail_missing_field(const pm_field_census *census, const char *holder, const char *option,
                           pm_view path_before, pm_error *err) {
    char advice[256] = "";
    bool wants_chat = strcmp(option, "--chat") == 0;
    if (census->has_chat && !wants_chat && census->best_weight < SIZE_MAX)
        (void)snprintf(advice, sizeof advice, " Try --chat chatml.");
    else if (wants_chat)
        (void)snprintf(advice, sizeof advice, " Name the list of messages with --field.");
    else if (census->best_weight > 0)
        (void)snprintf(advice, sizeof advice, " Try %s %.*s%s.", option, (int)path_before.size,
                       path_before.data, census->best);
    else
        (void)snprintf(advice, sizeof advice, " Name one with %s.", option);
    return pm_fail_record(err, "no field \"%.*s%.*s\" (this %s has: %s).%s", (int)path_before.size,
                          path_before.data, (int)census->wanted.size, census->wanted.data, holder,
                          census->count > 0 ? census->list : "nothing", advice);
}

pm_field_census pm_take_census(pm_json_tree *tree, pm_node *object, pm_view wanted) {
    pm_field_census census = {.wanted = wanted};
    for (pm_node *name = object + 1; name < pm_node_after(object); name = pm_node_after(name + 1)) {
        size_t text_size = name[1].type == PM_NODE_STRING ? name[1].size : 0;
        pm_census_add(&census, pm_node_text(tree, name), text_size);
    }
    return census;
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
    return member ? follow(search, member, key.data + key.size) : fail_missing(search, node, key);
}

bool pm_find_field(pm_json_tree *tree, pm_node *record, const char *path, const char *option,
                   pm_field_values *values, pm_error *err) {
    values->count = 0;
    return follow(&(field_search){tree, path, option, values, err}, record, path);
}

const char *const pm_ids_companions[] = {"labels", "completion_mask", "assistant_masks",
                                         "attention_mask", NULL};
