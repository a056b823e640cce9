// The tool calls of a message, in the forms that data sets have and that templates want.
#include "ingest/chat/message_reader.h"

static pm_datum *copy_items(pm_message_reader *self, const pm_datum *items, size_t count) {
    pm_datum *copy = pm_arena_take(&self->conversation->arena, count * sizeof *copy, self->err);
    return copy ? memcpy(copy, items, count * sizeof *copy) : NULL;
}

// Makes calls of {"name": ..., "arguments": ...}, or of a list of such. Anything else gives none.
static bool wrap_calls(pm_message_reader *self, pm_datum functions) {
    bool is_list = functions.kind == PM_DATUM_LIST;
    size_t count = is_list ? functions.size : 1;
    pm_datum *calls = copy_items(self, is_list ? functions.items : &functions, count);
    if (!calls) return false;
    for (pm_datum *call = calls; call < calls + count; call++) {
        pm_members members;
        if (!pm_datum_member(*call, pm_datum_word("name")).kind) return true;
        if (!pm_members_start(self->conversation, &members, 2, self->err) ||
            (!pm_datum_member(*call, pm_datum_word("arguments")).kind &&
             !pm_replace_member(self->conversation, call, "arguments",
                                pm_members_object(&members, call->label), self->err)))
            return false;
        pm_members_put(&members, pm_datum_word("type"), pm_datum_word("function"));
        pm_members_put(&members, pm_datum_word("function"), *call);
        *call = pm_members_object(&members, call->label);
    }
    if (count > 0) self->calls = pm_datum_items(PM_DATUM_LIST, calls, count);
    return true;
}

// ShareGPT's call is a turn of JSON. It stays the answer's text unless the template spells calls.
bool pm_read_sharegpt_call(pm_message_reader *self) {
    const pm_template *template = pm_conversation_template(self->conversation);
    if (self->conversation->chat->built_in ||
        !pm_template_has_key(template, pm_datum_word("tool_calls")))
        return true;
    pm_datum functions, json = self->text;
    json.label = pm_part_label(self, PM_PART_CALLS);
    if (!pm_parse_datum(self->conversation, json, &functions, self->err) ||
        !wrap_calls(self, functions))
        return false;
    if (!self->calls.kind) return true;
    self->text.size = 0;
    self->content = self->text;
    self->message.bytes[PM_PART_CONTENT] = 0;
    return true;
}

static bool read_member(pm_message_reader *self, const char *key, pm_datum *calls) {
    return pm_read_embedded(self->conversation, self->tree, pm_given_member(self, self->node, key),
                            pm_part_label(self, PM_PART_CALLS), calls, self->err);
}

bool pm_read_calls(pm_message_reader *self) {
    pm_datum list, function;
    if (!read_member(self, "tool_calls", &list)) return false;
    // A template may tell an empty list from none.
    if (list.kind == PM_DATUM_LIST && (list.size == 0 || !pm_datum_is_blank(list)))
        self->calls = list;
    if (!pm_datum_is_blank(list))
        return self->calls.kind ||
               pm_fail_record(self->err, "message %zu has \"tool_calls\" that are not a list",
                              self->number);
    if (!read_member(self, "function_call", &function)) return false;
    if (pm_datum_is_blank(function)) return true;
    return wrap_calls(self, function) &&
           (self->calls.size > 0 ||
            pm_fail_record(self->err, "message %zu has a \"function_call\" with no name",
                           self->number));
}

// OpenAI writes a call's arguments as a string of JSON, and many templates want the object. Gives
// the string a label of its own, in place, and makes `*call` a copy that has the object.
static bool parse_arguments(pm_message_reader *self, pm_datum *call) {
    pm_datum inner = pm_datum_member(*call, pm_datum_word("function")), parsed;
    pm_datum function = inner.kind ? inner : *call;
    for (size_t i = 0; function.kind == PM_DATUM_OBJECT && i < function.size; i++) {
        pm_datum *arguments = (pm_datum *)&function.items[2 * i + 1];
        if (!pm_datum_is(arguments[-1], "arguments") || arguments->kind != PM_DATUM_TEXT) continue;
        arguments->label = pm_part_label(self, PM_PART_ARGUMENTS);
        pm_datum json = arguments->size > 0 ? *arguments : pm_datum_word("{}");
        if (!pm_parse_datum(self->conversation, json, &parsed, self->err)) return false;
        if (parsed.kind != PM_DATUM_OBJECT) return true;
        self->message.bytes[PM_PART_ARGUMENTS] += parsed.size > 0 ? json.size : 0;
        if (!pm_replace_member(self->conversation, &function, "arguments", parsed, self->err))
            return false;
        if (!inner.kind) *call = function;
        return !inner.kind ||
               pm_replace_member(self->conversation, call, "function", function, self->err);
    }
    return true;
}

bool pm_parse_arguments(pm_message_reader *self, pm_datum *message) {
    pm_datum *calls = copy_items(self, self->calls.items, self->calls.size);
    for (size_t i = 0; calls && i < self->calls.size; i++) {
        if (!parse_arguments(self, &calls[i])) return false;
    }
    return calls &&
           pm_replace_member(self->conversation, message, "tool_calls",
                             pm_datum_items(PM_DATUM_LIST, calls, self->calls.size), self->err);
}
