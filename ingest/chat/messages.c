// Reads messages as OpenAI and ShareGPT write them, into the form that chat templates expect.
#include <strings.h>

#include "ingest/chat/message_reader.h"
#include "ingest/records/fields.h"

static const char assistant[] = "assistant", system_role[] = "system";

static pm_node *either_member(const pm_message_reader *self, pm_node *object, const char *key,
                              const char *other_key) {
    pm_node *node = pm_given_member(self, object, key);
    return node ? node : pm_given_member(self, object, other_key);
}

// ---- Roles

// A known role counts as the template's own text, so that '<|' + role + '|>' is a special token.
// The built-in styles keep any other as it is, as the user's text.
static pm_datum usual_role(pm_datum role, bool built_in) {
    static const struct {
        const char *spelling, *role;
        bool for_templates;
    } roles[] = {{"user", "user", false},
                 {assistant, assistant, false},
                 {system_role, system_role, false},
                 {"human", "user", false},
                 {"prompter", "user", false},
                 {"gpt", assistant, false},
                 {"chatgpt", assistant, false},
                 {"bot", assistant, false},
                 {"model", assistant, false},
                 {"function_call", assistant, false},
                 {"tool", "tool", true},
                 {"observation", "tool", true},
                 {"function", "tool", true},
                 {"ipython", "ipython", true},
                 {"developer", "developer", true}};
    for (size_t i = 0; i < PM_COUNT(roles); i++) {
        if (role.size == strlen(roles[i].spelling) && !(built_in && roles[i].for_templates) &&
            strncasecmp(role.text, roles[i].spelling, role.size) == 0)
            return pm_datum_word(roles[i].role);
    }
    return role;
}

// OpenAI's `weight`, and axolotl's `train`.
static bool read_weight(pm_message_reader *self) {
    pm_node *node = either_member(self, self->node, "weight", "train");
    pm_datum weight;
    if (!pm_read_embedded(self->conversation, self->tree, node, 0, &weight, self->err))
        return false;
    if (pm_datum_is_blank(weight)) return true;
    double value = weight.kind == PM_DATUM_REAL ? weight.real : (double)weight.integer;
    if (weight.kind > PM_DATUM_REAL || (value != 0 && value != 1))
        return !pm_datum_is(self->message.role, assistant) ||
               pm_fail_record(self->err,
                              "the weight of message %zu is neither 0 nor 1, and a token is "
                              "either learned or not",
                              self->number);
    self->message.masked |= value == 0;
    return true;
}

// ---- Contents

static bool read_part(pm_message_reader *self, pm_node *node, pm_datum *part) {
    pm_node *text = either_member(self, node, "text", "value");
    pm_node *string = text ? text : pm_given_member(self, node, "thinking");
    if (!string || string->type != PM_NODE_STRING)
        return pm_fail_record(self->err, "the content of message %zu has a part that is not text",
                              self->number);
    pm_given_member(self, node, "type");
    pm_message_part kind = text ? PM_PART_CONTENT : PM_PART_REASONING;
    pm_datum type = pm_datum_word("type"), key = pm_datum_word(text ? "text" : "thinking");
    pm_datum value = pm_read_string(self->tree, string, pm_part_label(self, kind));
    type.label = pm_part_label(self, PM_PART_WRAPPING);
    pm_members members;
    if (!pm_members_start(self->conversation, &members, 2, self->err)) return false;
    pm_members_put(&members, type, key);
    pm_members_put(&members, key, value);
    *part = pm_members_object(&members, value.label);
    self->message.bytes[kind] += value.size;
    return true;
}

static bool read_parts(pm_message_reader *self, pm_node *list) {
    pm_arena *arena = &self->conversation->arena;
    pm_datum *parts = pm_arena_take(arena, list->nodes * sizeof *parts, self->err);
    size_t count = 0, size = 0;
    if (!parts) return false;
    for (pm_node *node = list + 1; node < pm_node_after(list); node = pm_node_after(node)) {
        if (!read_part(self, node, &parts[count++])) return false;
    }
    char *joined = pm_arena_take(arena, self->message.bytes[PM_PART_CONTENT], self->err);
    if (!joined) return false;
    for (size_t i = 0; i < count; i++) {
        pm_datum text = pm_datum_member(parts[i], pm_datum_word("text"));
        if (text.kind) memcpy(joined + size, text.text, text.size);
        size += text.size;
    }
    self->content = pm_datum_items(PM_DATUM_LIST, parts, count);
    self->text = pm_datum_text(joined, size, pm_part_label(self, PM_PART_CONTENT));
    return true;
}

static bool read_content(pm_message_reader *self) {
    pm_node *node = either_member(self, self->node, "content", "value");
    uint32_t label = pm_part_label(self, PM_PART_CONTENT);
    self->text = pm_datum_text("", 0, label);
    if (!node) {
        if (pm_node_member(self->tree, self->node, pm_view_of("content")))
            self->content =
                (pm_datum){PM_DATUM_NONE, .label = pm_part_label(self, PM_PART_WRAPPING)};
        return true;
    }
    bool has_parts = node->type == PM_NODE_LIST &&
                     (node->nodes == 1 || either_member(self, node + 1, "type", "text"));
    bool is_result = pm_datum_is(self->message.role, "tool") && !has_parts;
    if (node->type == PM_NODE_LIST && !is_result) return read_parts(self, node);
    if (node->type != PM_NODE_STRING && !is_result)
        return pm_fail_record(self->err, "the content of message %zu is %s, not text", self->number,
                              pm_node_describe(node));
    if (!pm_read_datum(self->conversation, self->tree, node, label, &self->content, self->err))
        return false;
    self->text = self->content;
    self->message.bytes[PM_PART_CONTENT] = self->content.size;
    return true;
}

// ---- Messages

static bool is_any_of(pm_datum key, const char *const *words) {
    while (*words && !pm_datum_is(key, *words)) words++;
    return *words != NULL;
}

// Keys that are null count as missing: tables give them to every message if one has them.
static bool read_other_keys(pm_message_reader *self, pm_members *members) {
    static const char *const reasoning[] = {"reasoning_content", "thinking", "reasoning", NULL};
    const pm_template *template = pm_conversation_template(self->conversation);
    for (pm_node *name = self->node + 1; name < pm_node_after(self->node);
         name = pm_node_after(name + 1)) {
        pm_node *node = name + 1;
        if (node->used || node->type == PM_NODE_NULL) continue;
        pm_datum key = pm_read_string(self->tree, name, pm_part_label(self, PM_PART_OTHER)), value;
        if (pm_datum_member(pm_members_object(members, 0), key).kind) continue;
        pm_message_part part = is_any_of(key, reasoning) ? PM_PART_REASONING : PM_PART_OTHER;
        if (!pm_read_datum(self->conversation, self->tree, node, pm_part_label(self, part), &value,
                           self->err))
            return false;
        pm_members_put(members, key, value);
        self->message.bytes[part] += value.size;
        node->used = pm_template_has_key(template, key);
    }
    return true;
}

// A form that changes nothing shares its members with the one before.
static bool make_forms(pm_message_reader *self) {
    pm_conversation *conversation = self->conversation;
    pm_datum *forms = self->message.forms;
    pm_members members;
    if (!pm_members_start(conversation, &members, 3 + (self->node ? self->node->nodes / 2 : 0),
                          self->err))
        return false;
    pm_members_put(&members, pm_datum_word("role"), self->message.role);
    if (self->content.kind) pm_members_put(&members, pm_datum_word("content"), self->content);
    if (self->calls.kind) pm_members_put(&members, pm_datum_word("tool_calls"), self->calls);
    if (self->node && !read_other_keys(self, &members)) return false;
    forms[PM_FORM_AS_GIVEN] = pm_members_object(&members, pm_part_label(self, PM_PART_OTHER));
    forms[PM_FORM_TEXT] = forms[PM_FORM_AS_GIVEN];
    if (self->content.kind != self->text.kind &&
        !pm_replace_member(conversation, &forms[PM_FORM_TEXT], "content", self->text, self->err))
        return false;
    forms[PM_FORM_OBJECTS] = forms[PM_FORM_TEXT];
    if (self->calls.size == 0) return true;
    self->message.bytes[PM_PART_CALLS] = 1;
    return pm_parse_arguments(self, &forms[PM_FORM_OBJECTS]);
}

static bool keep_message(pm_message_reader *self) {
    pm_conversation *conversation = self->conversation;
    pm_message *message = &self->message;
    message->answer = pm_datum_is(message->role, assistant);
    message->learned = message->answer && !message->masked;
    if (!make_forms(self) || !pm_reserve(&conversation->messages, &conversation->capacity,
                                         conversation->count + 1, sizeof *message, self->err))
        return false;
    conversation->text_bytes += message->bytes[PM_PART_CONTENT];
    conversation->messages[conversation->count++] = *message;
    return true;
}

// The record's system text opens the conversation, unless that has its own.
static bool open_with_system(pm_conversation *conversation, pm_datum first_role, pm_error *err) {
    pm_view system = conversation->system;
    conversation->system.size = 0;
    return system.size == 0 || pm_datum_is(first_role, system_role) ||
           pm_conversation_add_text(conversation, system_role, system, err);
}

bool pm_conversation_add_text(pm_conversation *conversation, const char *role, pm_view text,
                              pm_error *err) {
    pm_message_reader self = {conversation, .message = {.role = pm_datum_word(role)}, .err = err};
    if (!open_with_system(conversation, self.message.role, err)) return false;
    self.content = self.text =
        pm_datum_text(text.size ? text.data : "", text.size, pm_part_label(&self, PM_PART_CONTENT));
    self.message.bytes[PM_PART_CONTENT] = text.size;
    return keep_message(&self);
}

static bool fail_incomplete(const pm_message_reader *self) {
    if (pm_node_member(self->tree, self->node, pm_view_of("content")) && self->message.role.kind)
        return pm_fail_record(self->err, "the content of message %zu is null, not text",
                              self->number);
    return pm_fail_record(self->err,
                          "message %zu needs \"role\" and \"content\", or \"from\" and \"value\" "
                          "(it has: %s)",
                          self->number,
                          pm_take_census(self->tree, self->node, pm_view_of("")).list);
}

static bool read_message(pm_message_reader *self) {
    if (self->node->type != PM_NODE_OBJECT)
        return pm_fail_record(self->err,
                              "message %zu is %s, not an object with a role and a content",
                              self->number, pm_node_describe(self->node));
    pm_node *speaker = either_member(self, self->node, "role", "from");
    if (!speaker || speaker->type != PM_NODE_STRING) return fail_incomplete(self);
    pm_datum spelled = pm_read_string(self->tree, speaker, PM_LABEL_VARIABLE);
    self->message.role = usual_role(spelled, self->conversation->chat->built_in);
    if (!open_with_system(self->conversation, self->message.role, self->err) ||
        !read_weight(self) || !read_content(self) || !pm_read_calls(self) ||
        (pm_datum_is(spelled, "function_call") && !pm_read_sharegpt_call(self)))
        return false;
    if (self->content.kind <= PM_DATUM_NONE && self->calls.size == 0) return fail_incomplete(self);
    return keep_message(self);
}

bool pm_conversation_add_messages(pm_conversation *conversation, pm_json_tree *tree, pm_node *list,
                                  bool learned, pm_error *err) {
    if (list->type != PM_NODE_LIST)
        return pm_fail_record(err, "the messages are %s, not a list", pm_node_describe(list));
    size_t number = 0;
    for (pm_node *node = list + 1; node < pm_node_after(list); node = pm_node_after(node)) {
        pm_message_reader self = {conversation,         tree,      node, ++number,
                                  {.masked = !learned}, .err = err};
        if (!read_message(&self)) return false;
    }
    return true;
}
