// Calls the template as apply_chat_template does, and counts what it leaves out.
#include "ingest/chat/conversation_private.h"

// A template may trim a text and take its <think> tags away without losing any of it.
enum { TRIMMED_BYTES = 48, OWN_VARIABLES = 4 + PM_CHAT_TOKENS };

const pm_template *pm_conversation_template(const pm_conversation *conversation) {
    const pm_chat *chat = conversation->chat;
    return conversation->has_tools && chat->tool_template ? chat->tool_template : chat->template;
}

static void put_own_variables(const pm_chat *chat, bool open_answer, pm_members *variables) {
    pm_members_put(variables, pm_datum_word("add_generation_prompt"),
                   pm_datum_boolean(open_answer));
    pm_members_put(variables, pm_datum_word("tools"), pm_datum_none());
    pm_members_put(variables, pm_datum_word("documents"), pm_datum_none());
    for (size_t i = 0; i < PM_CHAT_TOKENS; i++) {
        if (!chat->tokens[i]) continue;
        pm_datum token = pm_datum_word(chat->tokens[i]);
        if (i == PM_CHAT_END && chat->closing_id >= 0) token.label = PM_LABEL_CLOSING;
        pm_members_put(variables, pm_datum_word(pm_chat_token_names[i]), token);
    }
}

static pm_render_outcome render(pm_conversation *conversation, pm_renderer *renderer, size_t count,
                                bool open_answer, pm_rendering *rendering, pm_error *err) {
    const pm_members *given = &conversation->variables;
    pm_members variables;
    if (!pm_reserve(&conversation->list, &conversation->list_capacity, count + 1, sizeof(pm_datum),
                    err) ||
        !pm_members_start(conversation, &variables, OWN_VARIABLES + given->count, err))
        return PM_RENDER_FAILED;
    for (size_t i = 0; i < count; i++)
        conversation->list[i] = conversation->messages[i].forms[conversation->form];
    pm_members_put(&variables, pm_datum_word("messages"),
                   pm_datum_items(PM_DATUM_LIST, conversation->list, count));
    put_own_variables(conversation->chat, open_answer, &variables);
    for (size_t i = 0; i < given->count; i++)
        pm_members_put(&variables, given->items[2 * i], given->items[2 * i + 1]);
    pm_render_input input = {pm_members_object(&variables, 0),
                             PM_MAX(conversation->data_bytes, conversation->text_bytes),
                             conversation->chat->now};
    return pm_render(renderer, pm_conversation_template(conversation), &input, rendering, err);
}

bool pm_render_beginning(pm_conversation *conversation, size_t count, bool open_answer,
                         pm_rendering *rendering, pm_error *err) {
    *rendering = (pm_rendering){.text = ""};
    return render(conversation, conversation->side_renderer, count, open_answer, rendering, err) !=
           PM_RENDER_FAILED;
}

// ---- Losses

static bool lacks(const pm_message *message, pm_message_part part) {
    return message->bytes[part] > 0 && message->rendered[part] == 0;
}

static bool lacks_content(const pm_message *message) {
    return lacks(message, PM_PART_CONTENT) &&
           !pm_datum_is_blank(
               pm_datum_member(message->forms[PM_FORM_TEXT], pm_datum_word("content")));
}

// Gives whether another form of the messages might lose less.
static bool count_losses(pm_conversation *conversation, bool open_answer, pm_left_out *left_out) {
    const pm_rendering *rendering = &conversation->rendering;
    pm_message *messages = conversation->messages;
    bool misread = false;
    *left_out = (pm_left_out){.tools = conversation->has_tools};
    for (size_t i = 0; i < conversation->count; i++)
        memset(messages[i].rendered, 0, sizeof messages[i].rendered);
    for (size_t i = 0; i < rendering->stretch_count; i++) {
        pm_stretch stretch = rendering->stretches[i];
        if (stretch.label == PM_LABEL_TOOLS) left_out->tools = 0;
        if (pm_message_of(stretch.label) >= 0)
            messages[pm_message_of(stretch.label)].rendered[stretch.label % PM_PARTS] +=
                stretch.size;
    }
    for (const pm_message *message = messages; message < messages + conversation->count;
         message++) {
        if (open_answer && message->answer) continue; // a prompt may drop earlier reasoning
        bool lost = lacks_content(message);
        left_out->texts += lost || message->bytes[PM_PART_CONTENT] >
                                       message->rendered[PM_PART_CONTENT] + TRIMMED_BYTES;
        left_out->calls += lacks(message, PM_PART_CALLS) || lacks(message, PM_PART_ARGUMENTS);
        left_out->reasoning += lacks(message, PM_PART_REASONING);
        left_out->quoted_arguments +=
            conversation->form < PM_FORM_OBJECTS && message->bytes[PM_PART_ARGUMENTS] > 0 &&
            message->rendered[PM_PART_ARGUMENTS] > message->bytes[PM_PART_ARGUMENTS];
        misread |= (lost && message->forms[PM_FORM_TEXT].items != message->forms[0].items) ||
                   message->rendered[PM_PART_WRAPPING] > 0 ||
                   (lacks(message, PM_PART_ARGUMENTS) && !lacks(message, PM_PART_CALLS));
    }
    return misread;
}

// ---- Choosing a form

static bool differs_from_previous(const pm_conversation *conversation, pm_message_form form) {
    for (size_t i = 0; i < conversation->count; i++) {
        const pm_datum *forms = conversation->messages[i].forms;
        if (forms[form].items != forms[form - 1].items) return true;
    }
    return false;
}

static pm_render_outcome render_form(pm_conversation *conversation, pm_message_form form,
                                     bool open_answer, pm_error *err) {
    conversation->form = form;
    return conversation->outcome = render(conversation, conversation->renderer, conversation->count,
                                          open_answer, &conversation->rendering, err);
}

bool pm_render_conversation(pm_conversation *conversation, bool open_answer, pm_left_out *left_out,
                            pm_error *err) {
    pm_message_form first = conversation->chat->built_in ? PM_FORM_TEXT : PM_FORM_AS_GIVEN;
    pm_message_form last_rendered = PM_FORMS;
    for (pm_message_form form = first; form < PM_FORMS; form++) {
        if (form > first && !differs_from_previous(conversation, form)) continue;
        pm_render_outcome outcome = render_form(conversation, form, open_answer, err);
        if (outcome == PM_RENDER_FAILED) return false;
        if (outcome != PM_RENDERED) continue;
        if (!count_losses(conversation, open_answer, left_out)) return true;
        last_rendered = form;
    }
    if (last_rendered < PM_FORMS)
        return render_form(conversation, last_rendered, open_answer, err) == PM_RENDERED;
    pm_error cause = *err;
    return pm_fail_record(err, "%s: %s", conversation->chat->name, cause.message);
}
