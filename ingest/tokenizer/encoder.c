// Sends text down a tokenizer's steps. Each step hands its pieces to the next, in order.
#include <stdlib.h>
#include <string.h>

#include "ingest/tokenizer/tokenizer_private.h"
#include "ingest/tokenizer/unicode.h"
#include "ingest/tokenizer/word_cache.h"

// After a longer text the scratch space is given back, so one huge document does not stay in
// memory.
enum { KEPT_TEXT_BYTES = 1 << 20 };

struct pm_encoder {
    const pm_tokenizer *tokenizer;
    pm_merger merger;
    pm_word_cache *cache;
    pm_matcher *matcher;
    pm_rewrite_space spaces[PM_MOST_STEPS];
    pm_buffer joined, marks, token_bytes;
    uint32_t *token_sizes; // by id, the bytes that a token covers; 0 until a mask has needed it
    pm_user_specials specials;
    pm_tokens *tokens; // those of the running call
    pm_buffer *mask;   // likewise, or NULL
};

bool pm_tokens_append(pm_tokens *tokens, int32_t id, pm_error *err) {
    if (!pm_tokens_reserve(tokens, 1, err)) return false;
    tokens->ids[tokens->count++] = id;
    return true;
}

void pm_tokens_free(pm_tokens *tokens) {
    free(tokens->ids);
    *tokens = (pm_tokens){0};
}

pm_encoder *pm_encoder_new(const pm_tokenizer *tokenizer, pm_error *err) {
    pm_encoder *encoder = pm_allocate(1, sizeof *encoder, err);
    if (!encoder) return NULL;
    encoder->tokenizer = tokenizer;
    encoder->merger.bpe = &tokenizer->bpe;
    encoder->cache = pm_word_cache_new(&encoder->merger, err);
    encoder->matcher = encoder->cache ? pm_matcher_new(err) : NULL;
    if (encoder->matcher)
        encoder->token_sizes =
            pm_allocate((size_t)tokenizer->bpe.vocabulary->model_size, sizeof(uint32_t), err);
    if (encoder->token_sizes) return encoder;
    pm_encoder_free(encoder);
    return NULL;
}

static void free_scratch(pm_encoder *encoder) {
    pm_merger_free(&encoder->merger);
    for (size_t i = 0; i < PM_MOST_STEPS; i++) pm_rewrite_space_free(&encoder->spaces[i]);
    pm_buffer_free(&encoder->joined);
    pm_buffer_free(&encoder->marks);
    pm_buffer_free(&encoder->token_bytes);
}

void pm_encoder_free(pm_encoder *encoder) {
    if (!encoder) return;
    free_scratch(encoder);
    pm_word_cache_free(encoder->cache);
    pm_matcher_free(encoder->matcher);
    free(encoder->token_sizes);
    free(encoder);
}

void pm_encoder_parse_specials(pm_encoder *encoder) {
    encoder->specials.parsed = true;
}

int64_t pm_encoder_take_specials(pm_encoder *encoder) {
    int64_t count = encoder->specials.count;
    encoder->specials.count = 0;
    return count;
}

// Without a pattern a whole text is one word. Cutting it where no token can lie makes it cacheable.
static size_t split_at_seams(const pm_bpe *bpe, const pm_text_piece *piece, size_t position,
                             uint32_t ends[PM_SPLIT_BATCH]) {
    const uint8_t *text = piece->text;
    size_t count = 0;
    while (bpe->joins && ++position < piece->size) {
        ends[count] = (uint32_t)position;
        count += !bpe->joins[text[position - 1]][text[position]];
        if (count == PM_SPLIT_BATCH) return count;
    }
    ends[count] = (uint32_t)piece->size;
    return count + 1;
}

static bool queue_piece(pm_encoder *encoder, pm_splitter splitter, const pm_text_piece *piece,
                        pm_error *err) {
    const pm_bpe *bpe = &encoder->tokenizer->bpe;
    if (!bpe->merge_count && !splitter)
        return pm_flush_words(encoder->cache, encoder->tokens, err) &&
               pm_merge_word(&encoder->merger, piece->text, piece->size, encoder->tokens, err);
    for (size_t position = 0; position < piece->size;) {
        uint32_t ends[PM_SPLIT_BATCH];
        size_t count = splitter ? pm_split_words(splitter, piece, position, ends)
                                : split_at_seams(bpe, piece, position, ends);
        if (!pm_queue_words(encoder->cache, piece, position, ends, count, encoder->tokens, err))
            return false;
        position = ends[count - 1];
    }
    return true;
}

static bool append_mask(pm_encoder *encoder, uint8_t marks, pm_error *err) {
    uint8_t target = (marks & PM_MARK_TARGET) != 0;
    return pm_buffer_append(encoder->mask, &target, 1, err);
}

// Walks the piece along the tokens from `first` on, past any bytes that the model has no token for.
static bool mask_by_bytes(pm_encoder *encoder, const pm_text_piece *piece, size_t first,
                          pm_error *err) {
    pm_buffer *bytes = &encoder->token_bytes;
    size_t position = 0, last = piece->size - 1;
    for (size_t i = first; i < encoder->tokens->count; i++) {
        if (!pm_bpe_token_bytes(&encoder->tokenizer->bpe, encoder->tokens->ids[i], bytes, err))
            return false;
        uint8_t marks = bytes->size ? 0 : piece->marks[position];
        for (size_t k = 0; k < bytes->size; k++) {
            while (position < last && piece->text[position] != (uint8_t)bytes->data[k]) position++;
            marks |= piece->marks[position];
            position += position < last;
        }
        if (!append_mask(encoder, marks, err)) return false;
    }
    return true;
}

// Nearly always the tokens leave no byte out, and then their sizes alone place them.
static bool mask_piece(pm_encoder *encoder, const pm_text_piece *piece, size_t first,
                       pm_error *err) {
    pm_buffer *mask = encoder->mask, *bytes = &encoder->token_bytes;
    size_t count = encoder->tokens->count - first;
    if (!pm_reserve(&mask->data, &mask->capacity, mask->size + count + 1, 1, err)) return false;
    const int32_t *ids = encoder->tokens->ids + first;
    const uint8_t *marks = piece->marks, *end = marks + piece->size;
    uint32_t *sizes = encoder->token_sizes;
    char *targets = mask->data + mask->size;
    for (size_t i = 0; i < count; i++) {
        if (!sizes[ids[i]]) {
            if (!pm_bpe_token_bytes(&encoder->tokenizer->bpe, ids[i], bytes, err)) return false;
            sizes[ids[i]] = (uint32_t)bytes->size;
        }
        uint8_t any = 0;
        for (const uint8_t *next = PM_MIN(marks + sizes[ids[i]], end); marks < next; marks++)
            any |= *marks;
        targets[i] = (char)((any & PM_MARK_TARGET) != 0);
    }
    if (marks < end) return mask_by_bytes(encoder, piece, first, err);
    mask->size += count;
    mask->data[mask->size] = 0;
    return true;
}

static bool run_model(pm_encoder *encoder, pm_splitter splitter, const pm_text_piece *piece,
                      pm_error *err) {
    if (piece->size > INT32_MAX) return pm_fail(err, "a text of 2 GiB or more cannot be tokenized");
    size_t first = encoder->tokens->count;
    if (!queue_piece(encoder, splitter, piece, err)) return false;
    return !encoder->mask || (pm_flush_words(encoder->cache, encoder->tokens, err) &&
                              mask_piece(encoder, piece, first, err));
}

static bool run_steps(pm_encoder *encoder, size_t index, pm_text_piece piece, pm_error *err);

static bool run_added_tokens(pm_encoder *encoder, size_t index, const pm_text_piece *piece,
                             pm_error *err) {
    const pm_added_tokens *set = &encoder->tokenizer->steps.items[index].added;
    size_t done = 0;
    for (pm_added_match match = {0}; pm_added_tokens_next(set, piece, &encoder->specials, &match);
         done = match.end) {
        if (done < match.start &&
            !run_steps(encoder, index + 1, pm_part_of(piece, done, match.start), err))
            return false;
        bool ok =
            encoder->mask
                ? pm_tokens_append(encoder->tokens, match.id, err) &&
                      append_mask(encoder, pm_marks_of(piece, match.spelled, match.resume), err)
                : pm_queue_token(encoder->cache, match.id, encoder->tokens, err);
        if (!ok) return false;
    }
    return run_steps(encoder, index + 1, pm_part_of(piece, done, piece->size), err);
}

// The text is a row of stretches, each a match or not. Does a word end between these two?
static bool cuts_between(pm_split_behavior behavior, bool left_matches, bool right_matches) {
    switch (behavior) {
    case PM_SPLIT_MERGED_WITH_PREVIOUS:
        return left_matches || !right_matches;
    case PM_SPLIT_MERGED_WITH_NEXT:
        return !left_matches || right_matches;
    case PM_SPLIT_CONTIGUOUS:
        return left_matches != right_matches;
    default:
        return true;
    }
}

static bool run_split(pm_encoder *encoder, size_t index, const pm_text_piece *piece,
                      pm_error *err) {
    const pm_split_step *split = &encoder->tokenizer->steps.items[index].split;
    pm_match match = {0};
    size_t word = 0;
    bool left_matches = false;
    for (size_t position = 0; position < piece->size;) {
        if (position == match.end &&
            !pm_pattern_find(split->pattern, encoder->matcher, piece, position, &match, err))
            return false;
        bool matches = (position == match.start) != split->inverted;
        if (cuts_between(split->behavior, left_matches, matches)) {
            if (!run_steps(encoder, index + 1, pm_part_of(piece, word, position), err))
                return false;
            word = position;
        }
        position = position == match.start ? match.end : match.start;
        if (matches && split->behavior == PM_SPLIT_REMOVED) word = position;
        left_matches = matches;
    }
    return run_steps(encoder, index + 1, pm_part_of(piece, word, piece->size), err);
}

static bool run_steps(pm_encoder *encoder, size_t index, pm_text_piece piece, pm_error *err) {
    const pm_steps *steps = &encoder->tokenizer->steps;
    for (; piece.size && index < steps->count; index++) {
        const pm_step *step = &steps->items[index];
        if (step->kind == PM_STEP_ADDED_TOKENS)
            return run_added_tokens(encoder, index, &piece, err);
        if (step->kind == PM_STEP_SPLIT)
            return step->split.splitter && index + 1 == steps->count
                       ? run_model(encoder, step->split.splitter, &piece, err)
                       : run_split(encoder, index, &piece, err);
        if (!pm_apply_rewrite(&step->rewrite, &encoder->spaces[index], &piece, err)) return false;
    }
    return !piece.size || run_model(encoder, PM_SPLITTER_NONE, &piece, err);
}

static bool encode(pm_encoder *encoder, const char *text, const char *marks, size_t size,
                   pm_error *err) {
    pm_text_piece piece = {.text = (const uint8_t *)text,
                           .size = size,
                           .readable = size,
                           .marks = (const uint8_t *)marks,
                           .starts_text = true};
    bool ok =
        run_steps(encoder, 0, piece, err) && pm_flush_words(encoder->cache, encoder->tokens, err);
    pm_drop_words(encoder->cache);
    if (size > KEPT_TEXT_BYTES) free_scratch(encoder);
    return ok;
}

static bool check_utf8(const char *text, size_t size, pm_error *err) {
    return pm_is_utf8(text, size) || pm_fail(err, "the text is not valid UTF-8");
}

bool pm_encode(pm_encoder *encoder, const char *text, size_t size, pm_tokens *tokens,
               pm_error *err) {
    return check_utf8(text, size, err) && pm_encode_utf8(encoder, text, size, tokens, err);
}

bool pm_encode_utf8(pm_encoder *encoder, const char *text, size_t size, pm_tokens *tokens,
                    pm_error *err) {
    encoder->tokens = tokens;
    encoder->mask = NULL;
    return encode(encoder, text, NULL, size, err);
}

bool pm_encode_spans(pm_encoder *encoder, const pm_span *spans, size_t count, pm_tokens *tokens,
                     pm_buffer *mask, pm_error *err) {
    pm_buffer *joined = &encoder->joined, *marks = &encoder->marks;
    joined->size = 0;
    for (const pm_span *span = spans; span < spans + count; span++) {
        size_t start = joined->size;
        if (!span->size) continue;
        if (!pm_buffer_append(joined, span->text, span->size, err) ||
            !pm_reserve(&marks->data, &marks->capacity, joined->size, 1, err))
            return false;
        int mark = (span->markup ? 0 : PM_MARK_USER) | (span->target ? PM_MARK_TARGET : 0);
        memset(marks->data + start, mark, span->size);
    }
    encoder->tokens = tokens;
    encoder->mask = mask;
    return check_utf8(joined->data, joined->size, err) &&
           encode(encoder, joined->data, marks->data, joined->size, err);
}
