#include "ingest/documents/text.h"

bool pm_join_part(pm_joined_text *joined, pm_view part, pm_error *err) {
    pm_buffer *copy = &joined->copy;
    if (joined->text.size == 0)
        joined->text = part;
    else if (part.size > 0) {
        if (joined->text.data != copy->data) {
            copy->size = 0;
            if (!pm_buffer_append(copy, joined->text.data, joined->text.size, err)) return false;
        }
        if (!pm_buffer_append(copy, "\n\n", 2, err) ||
            !pm_buffer_append(copy, part.data, part.size, err))
            return false;
        joined->text = (pm_view){copy->data, copy->size};
    }
    return true;
}

// Text that was rendered elsewhere may bring its own start or end token, and gets no second one.
static int32_t framing_token(const pm_document_rules *rules, int32_t id, pm_view text,
                             bool at_end) {
    if (!rules->settings->parse_specials || !pm_tokenizer_is_special(rules->tokenizer, id))
        return id;
    pm_view spelling = pm_view_of(pm_tokenizer_spelling(rules->tokenizer, id));
    if (at_end && text.size > spelling.size) text = pm_view_from(text, text.size - spelling.size);
    return pm_view_starts(text, spelling.data, spelling.size) ? -1 : id;
}

static bool add_token(pm_tokens *tokens, int32_t id, pm_error *err) {
    return id < 0 || pm_tokens_append(tokens, id, err);
}

// Gives `target` to the tokens that the mask does not reach yet.
static bool extend_mask(pm_buffer *mask, const pm_tokens *tokens, bool target, pm_error *err) {
    if (!pm_reserve(&mask->data, &mask->capacity, tokens->count + 1, 1, err)) return false;
    memset(mask->data + mask->size, target, tokens->count - mask->size);
    mask->size = tokens->count;
    return true;
}

// The prompt is encoded alone, as it will be when the model is asked, unless the completion would
// then gain a space.
static bool encode_pair(const pm_tokenizer *tokenizer, pm_encoder *encoder, pm_view prompt,
                        pm_view completion, pm_tokens *tokens, pm_buffer *mask, pm_error *err) {
    if (prompt.size > 0 && pm_tokenizer_adds_prefix(tokenizer, completion.data, completion.size)) {
        const pm_span spans[] = {{prompt.data, prompt.size, .target = false},
                                 {completion.data, completion.size, .target = true}};
        return extend_mask(mask, tokens, false, err) &&
               pm_encode_spans(encoder, spans, PM_COUNT(spans), tokens, mask, err);
    }
    return pm_encode_utf8(encoder, prompt.data, prompt.size, tokens, err) &&
           extend_mask(mask, tokens, false, err) &&
           pm_encode_utf8(encoder, completion.data, completion.size, tokens, err);
}

bool pm_encode_document(const pm_document_rules *rules, pm_encoder *encoder, const pm_view *prompt,
                        pm_view text, pm_tokens *tokens, pm_buffer *mask, pm_error *err) {
    pm_view first = prompt && prompt->size > 0 ? *prompt : text;
    tokens->count = mask->size = 0;
    return add_token(tokens, framing_token(rules, rules->record.start_token, first, false), err) &&
           (prompt ? encode_pair(rules->tokenizer, encoder, *prompt, text, tokens, mask, err)
                   : pm_encode_utf8(encoder, text.data, text.size, tokens, err)) &&
           add_token(tokens, framing_token(rules, rules->record.end_token, text, true), err) &&
           (!prompt || extend_mask(mask, tokens, true, err));
}
