// Ids back to text.
#include <string.h>

#include "common/json.h"
#include "ingest/tokenizer/tokenizer_private.h"
#include "ingest/tokenizer/unicode.h"

static bool load_metaspace(pm_decoding *decoding, json_object *part, pm_error *err) {
    decoding->replace.kind = PM_REWRITE_REPLACE;
    decoding->drops_first_space = strcmp(pm_prepend_scheme(part), "never") != 0;
    return pm_read_part_text(part, "replacement", true, &decoding->replace.pattern, err) &&
           pm_buffer_append(&decoding->replace.content, " ", 1, err);
}

static bool strips_first_space(json_object *part) {
    return strcmp(pm_json_text(part, "content", ""), " ") == 0 &&
           pm_json_int(part, "start", 0) == 1 && pm_json_int(part, "stop", 0) == 0;
}

static bool add_decoder(void *context, const char *type, json_object *part, pm_error *err) {
    pm_decoding *decoding = context;
    bool by_token = !decoding->byte_fallback && !decoding->fused;
    bool first = by_token && !decoding->replace.pattern.size;
    if (first && strcmp(type, "Replace") == 0)
        return pm_read_replace(part, &decoding->replace, err);
    if (first && strcmp(type, "Metaspace") == 0) return load_metaspace(decoding, part, err);
    if (first && strcmp(type, "ByteLevel") == 0)
        decoding->byte_level = decoding->fused = true;
    else if (by_token && strcmp(type, "ByteFallback") == 0)
        decoding->byte_fallback = true;
    else if (strcmp(type, "Fuse") == 0)
        decoding->fused = true;
    else if (decoding->fused && strcmp(type, "Strip") == 0 && strips_first_space(part))
        decoding->drops_first_space = true;
    else
        return pm_fail(err, "the decoder %s is not implemented in this form or order", type);
    return true;
}

bool pm_decoding_load(pm_decoding *decoding, json_object *decoder, pm_error *err) {
    decoding->joins_with_spaces = !decoder;
    return pm_visit_parts(decoder, "decoders", add_decoder, decoding, err);
}

void pm_decoding_free(pm_decoding *decoding) {
    pm_buffer_free(&decoding->replace.pattern);
    pm_buffer_free(&decoding->replace.content);
}

static bool append_token(const pm_tokenizer *tokenizer, int32_t id, pm_buffer *bytes,
                         pm_error *err) {
    const pm_decoding *decoding = &tokenizer->decoding;
    const char *spelling = tokenizer->vocabulary.spellings[id];
    size_t size = strlen(spelling);
    // An added token is spelled as plain text, not in the byte-level alphabet.
    if (decoding->byte_level && id < tokenizer->vocabulary.model_size)
        return pm_append_spelled_bytes(bytes, spelling, size, err);
    int byte = decoding->byte_fallback ? pm_fallback_byte(spelling, size) : -1;
    if (byte >= 0) return pm_buffer_append(bytes, &(uint8_t){(uint8_t)byte}, 1, err);
    pm_rewrite_space space = {0};
    pm_text_piece piece = {.text = (const uint8_t *)spelling, .size = size, .readable = size};
    bool replaces = size && decoding->replace.pattern.size;
    bool ok = (!replaces || pm_apply_rewrite(&decoding->replace, &space, &piece, err)) &&
              pm_buffer_append(bytes, piece.text, piece.size, err);
    pm_rewrite_space_free(&space);
    return ok;
}

static bool append_characters(pm_decoder *decoder, const uint8_t *bytes, size_t size,
                              pm_buffer *text, pm_error *err) {
    decoder->held_size = 0;
    for (size_t position = 0, char_size = 0; position < size;) {
        size_t valid = pm_valid_char_prefix(bytes + position, size - position, &char_size);
        if (valid < char_size && position + valid == size) {
            memcpy(decoder->held, bytes + position, valid);
            decoder->held_size = (uint8_t)valid;
        } else if (!(valid == char_size ? pm_buffer_append(text, bytes + position, valid, err)
                                        : pm_buffer_printf(text, err, "\uFFFD"))) {
            return false;
        }
        position += PM_MAX(valid, 1);
    }
    return true;
}

bool pm_decode(pm_decoder *decoder, int32_t id, pm_buffer *text, pm_error *err) {
    const pm_decoding *decoding = &decoder->tokenizer->decoding;
    if (!pm_tokenizer_spelling(decoder->tokenizer, id)) return true;
    pm_buffer bytes = {0};
    bool ok = pm_buffer_append(&bytes, decoder->held, decoder->held_size, err) &&
              pm_buffer_append(&bytes, " ", decoding->joins_with_spaces && decoder->started, err) &&
              append_token(decoder->tokenizer, id, &bytes, err);
    if (ok) {
        size_t skip = decoding->drops_first_space && !decoder->started && bytes.data[0] == ' ';
        ok = append_characters(decoder, (uint8_t *)bytes.data + skip, bytes.size - skip, text, err);
    }
    decoder->started = true;
    pm_buffer_free(&bytes);
    return ok;
}

bool pm_token_text_size(const pm_tokenizer *tokenizer, int32_t id, bool first, size_t *size,
                        pm_error *err) {
    pm_buffer bytes = {0};
    bool has_text = pm_tokenizer_spelling(tokenizer, id) && !pm_tokenizer_is_special(tokenizer, id);
    bool ok = !has_text || append_token(tokenizer, id, &bytes, err);
    *size = bytes.size;
    if (first && tokenizer->decoding.drops_first_space && *size > 0 && bytes.data[0] == ' ')
        --*size;
    pm_buffer_free(&bytes);
    return ok;
}

bool pm_decode_end(pm_decoder *decoder, pm_buffer *text, pm_error *err) {
    bool incomplete = decoder->held_size > 0;
    decoder->held_size = 0;
    return !incomplete || pm_buffer_printf(text, err, "\uFFFD");
}
