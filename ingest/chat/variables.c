// Reads what a record holds for the template beside its messages.
#include "ingest/chat/conversation_private.h"
#include "ingest/settings.h"

// These come from us alone, whatever the record holds.
static bool is_reserved(pm_datum name) {
    for (size_t i = 0; i < PM_CHAT_TOKENS; i++) {
        if (pm_datum_is(name, pm_chat_token_names[i])) return true;
    }
    return pm_datum_is(name, "messages") || pm_datum_is(name, "add_generation_prompt");
}

// Absent if the record has none.
static bool read_structure(pm_conversation *conversation, pm_json_tree *tree, pm_node *record,
                           const char *key, pm_datum_kind kind, pm_datum *value, pm_error *err) {
    pm_node *node = pm_node_member(tree, record, pm_view_of(key));
    uint32_t label = kind == PM_DATUM_LIST ? PM_LABEL_TOOLS : PM_LABEL_VARIABLE;
    if (!pm_read_embedded(conversation, tree, node, label, value, err)) return false;
    if (value->kind != kind && pm_datum_is_blank(*value)) *value = pm_datum_absent();
    return value->kind == kind || !value->kind ||
           pm_fail_record(err, "\"%s\" is neither %s nor a string that holds one in JSON", key,
                          kind == PM_DATUM_LIST ? "a list" : "an object");
}

static bool read_other_keys(pm_conversation *conversation, pm_json_tree *tree, pm_node *record,
                            pm_error *err) {
    const pm_template *template = pm_conversation_template(conversation);
    for (pm_node *name = record + 1; name < pm_node_after(record); name = pm_node_after(name + 1)) {
        pm_node *node = name + 1;
        if (node->used || node->type == PM_NODE_NULL) continue;
        pm_datum key = pm_read_string(tree, name, 0), value;
        if (is_reserved(key) || !pm_template_has_variable(template, key)) continue;
        if (!pm_read_datum(conversation, tree, node, PM_LABEL_VARIABLE, &value, err)) return false;
        pm_members_put(&conversation->variables, key, value);
        node->used = true;
    }
    return true;
}

bool pm_conversation_read_record(pm_conversation *conversation, pm_json_tree *tree, pm_node *record,
                                 pm_error *err) {
    if (record->type != PM_NODE_OBJECT) return true;
    pm_node *system = pm_node_member(tree, record, pm_view_of(PM_SYSTEM_FIELD));
    if (system && system->type == PM_NODE_STRING) conversation->system = pm_node_text(tree, system);
    pm_members *variables = &conversation->variables;
    pm_datum tools, keywords;
    size_t keys = 0;
    for (pm_node *name = record + 1; name < pm_node_after(record); name = pm_node_after(name + 1))
        keys++;
    if (!read_structure(conversation, tree, record, PM_TOOLS_FIELD, PM_DATUM_LIST, &tools, err) ||
        !read_structure(conversation, tree, record, PM_KEYWORDS_FIELD, PM_DATUM_OBJECT, &keywords,
                        err) ||
        !pm_members_start(conversation, variables, keys + keywords.size, err))
        return false;
    conversation->has_tools = tools.size > 0;
    if (conversation->has_tools) pm_members_put(variables, pm_datum_word("tools"), tools);
    if (!conversation->chat->built_in && !read_other_keys(conversation, tree, record, err))
        return false;
    for (size_t i = 0; i < keywords.size; i++) {
        const pm_datum *pair = &keywords.items[2 * i];
        if (!is_reserved(pair[0]) && pair[1].kind != PM_DATUM_NONE)
            pm_members_put(variables, pair[0], pair[1]);
    }
    return true;
}
