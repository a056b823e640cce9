#include <stdlib.h>

#include "ingest/chat/conversation_private.h"

pm_conversation *pm_conversation_new(const pm_chat *chat, pm_error *err) {
    pm_conversation *conversation = pm_allocate(1, sizeof *conversation, err);
    if (!conversation) return NULL;
    conversation->chat = chat;
    conversation->renderer = pm_renderer_new(err);
    conversation->side_renderer = conversation->renderer ? pm_renderer_new(err) : NULL;
    if (conversation->side_renderer) return conversation;
    pm_conversation_free(conversation);
    return NULL;
}

void pm_conversation_free(pm_conversation *conversation) {
    if (!conversation) return;
    pm_arena_free(&conversation->arena);
    pm_json_tree_free(&conversation->inner_tree);
    pm_renderer_free(conversation->renderer);
    pm_renderer_free(conversation->side_renderer);
    free(conversation->messages);
    free(conversation->list);
    free(conversation->targets);
    free(conversation->spans);
    free(conversation);
}

void pm_conversation_clear(pm_conversation *conversation) {
    pm_arena_clear(&conversation->arena);
    conversation->variables = (pm_members){0};
    conversation->system = (pm_view){0};
    conversation->has_tools = false;
    conversation->count = conversation->data_bytes = conversation->text_bytes = 0;
}

// Cuts the rendering wherever its origin changes, or a target starts or ends.
static bool make_spans(pm_conversation *conversation, pm_error *err) {
    const pm_rendering *rendering = &conversation->rendering;
    size_t most = rendering->stretch_count + 2 * conversation->target_count + 1, next = 0, at = 0;
    if (!pm_reserve(&conversation->spans, &conversation->span_capacity, most, sizeof(pm_span), err))
        return false;
    conversation->span_count = 0;
    for (size_t i = 0; i < rendering->stretch_count; i++) {
        for (size_t end = at + rendering->stretches[i].size; at < end;) {
            pm_target target = next < conversation->target_count ? conversation->targets[next]
                                                                 : (pm_target){end, end};
            bool inside = at >= target.start;
            size_t stop = PM_MIN(end, inside ? target.end : target.start);
            conversation->spans[conversation->span_count++] = (pm_span){
                rendering->text + at, stop - at, rendering->stretches[i].label == 0, inside};
            at = stop;
            next += inside && at == target.end;
        }
    }
    return true;
}

static pm_datum content_of(const pm_message *message) {
    return pm_datum_member(message->forms[PM_FORM_TEXT], pm_datum_word("content"));
}

// Whether a built-in style has only roles and texts to spell.
static bool is_plain(const pm_conversation *conversation) {
    bool plain = conversation->chat->built_in && conversation->variables.count == 0;
    for (size_t i = 0; plain && i < conversation->count; i++) {
        const pm_message *message = &conversation->messages[i];
        plain = message->bytes[PM_PART_CALLS] + message->bytes[PM_PART_REASONING] == 0 &&
                content_of(message).kind == PM_DATUM_TEXT;
    }
    return plain;
}

static pm_span own_span(const char *text, bool target) {
    return (pm_span){text, strlen(text), .markup = true, .target = target};
}

// The spans that the style's template would give. For short turns, running it would take longer
// than tokenizing.
static bool make_plain_spans(pm_conversation *conversation, pm_error *err) {
    enum { TURN_SPANS = 6 };
    const pm_chat *chat = conversation->chat;
    if (!pm_reserve(&conversation->spans, &conversation->span_capacity,
                    1 + TURN_SPANS * conversation->count, sizeof(pm_span), err))
        return false;
    pm_span *span = conversation->spans;
    if (chat->tokens[PM_CHAT_START]) *span++ = own_span(chat->tokens[PM_CHAT_START], false);
    for (size_t i = 0; i < conversation->count; i++) {
        const pm_message *message = &conversation->messages[i];
        pm_datum role = message->role, content = content_of(message);
        bool closes = chat->closing_id >= 0 && i + 1 == conversation->count;
        *span++ = own_span(chat->before_role, false);
        *span++ = (pm_span){role.text, role.size, .markup = role.label == 0};
        *span++ = own_span(chat->after_role, false);
        *span++ = (pm_span){content.text, content.size, .target = message->learned};
        *span++ = own_span(chat->turn_end, message->learned);
        *span++ =
            closes ? own_span(chat->tokens[PM_CHAT_END], message->learned) : own_span("\n", false);
    }
    conversation->span_count = (size_t)(span - conversation->spans);
    return true;
}

static bool render_spans(pm_conversation *conversation, pm_left_out *left_out, pm_error *err) {
    if (!pm_render_conversation(conversation, false, left_out, err) ||
        !pm_find_targets(conversation, err))
        return false;
    if (conversation->target_count == 0)
        return pm_fail_record(err,
                              "%s: it writes none of the answers, so there is nothing to learn",
                              conversation->chat->name);
    return make_spans(conversation, err);
}

static bool check_has_answer(const pm_conversation *conversation, pm_error *err) {
    bool answered = false;
    for (size_t i = 0; i < conversation->count; i++) {
        if (conversation->messages[i].learned) return true;
        answered |= conversation->messages[i].answer;
    }
    return pm_fail_record(err, "%s, so there is nothing to learn",
                          answered ? "every answer is in the prompt or has the weight 0"
                                   : "no message is the assistant's");
}

// chatml's closing token is added as an id, since --eos-token may name one that no text gives.
static bool encode_spans(pm_conversation *conversation, pm_encoder *encoder, pm_tokens *tokens,
                         pm_buffer *mask, pm_error *err) {
    int32_t closing_id = conversation->chat->closing_id;
    size_t count = conversation->span_count - (closing_id >= 0);
    if (!pm_encode_spans(encoder, conversation->spans, count, tokens, mask, err)) return false;
    return closing_id < 0 ||
           (pm_tokens_append(tokens, closing_id, err) &&
            pm_buffer_append(mask, &(uint8_t){conversation->spans[count].target}, 1, err));
}

bool pm_conversation_encode(pm_conversation *conversation, pm_encoder *encoder, pm_tokens *tokens,
                            pm_buffer *mask, pm_conversation_counts *counts, pm_error *err) {
    *counts = (pm_conversation_counts){.text_bytes = (int64_t)conversation->text_bytes};
    if (conversation->count == 0) return true;
    return check_has_answer(conversation, err) &&
           (is_plain(conversation) ? make_plain_spans(conversation, err)
                                   : render_spans(conversation, &counts->left_out, err)) &&
           encode_spans(conversation, encoder, tokens, mask, err);
}

bool pm_conversation_encode_prompt(pm_conversation *conversation, pm_encoder *encoder,
                                   pm_tokens *tokens, pm_error *err) {
    pm_left_out left_out;
    conversation->target_count = 0;
    if (!pm_render_conversation(conversation, true, &left_out, err)) return false;
    if (left_out.texts > 0)
        return pm_fail(err, "%s: it leaves out the prompt or the system message",
                       conversation->chat->name);
    return make_spans(conversation, err) &&
           pm_encode_spans(encoder, conversation->spans, conversation->span_count, tokens, NULL,
                           err);
}

bool pm_conversation_find_ending(pm_conversation *conversation, pm_view *ending, pm_error *err) {
    *ending = (pm_view){0};
    if (!pm_render_conversation(conversation, false, &(pm_left_out){0}, err))
        return conversation->outcome == PM_RENDER_RAISED;
    if (!pm_find_targets(conversation, err) || !make_spans(conversation, err)) return false;
    for (size_t i = 0; i < conversation->span_count; i++) {
        pm_span span = conversation->spans[i];
        if (!span.target) continue;
        if (!span.markup || !ending->data) *ending = (pm_view){span.text + span.size, 0};
        ending->size = (size_t)(span.text + span.size - ending->data);
    }
    while (ending->size > 0 && pm_json_is_space(*ending->data)) *ending = pm_view_from(*ending, 1);
    return true;
}
