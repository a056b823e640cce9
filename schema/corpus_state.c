#include "schema/corpus_state.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "schema/blobs.h"
#include "schema/corpus_private.h"

const char *pm_tally_name(pm_tally tally) {
    static const char *const names[PM_TALLY_KINDS] = {
        [PM_TALLY_SOURCES] = "sources",
        [PM_TALLY_TEXT_SOURCES] = "text_sources",
        [PM_TALLY_PASSED_OVER] = "passed_over",
        [PM_TALLY_DOCUMENTS] = "documents",
        [PM_TALLY_MASKED_DOCUMENTS] = "masked_documents",
        [PM_TALLY_TOKENS] = "tokens",
        [PM_TALLY_TEXT_BYTES] = "text_bytes",
        [PM_TALLY_EMPTY] = "empty",
        [PM_TALLY_DUPLICATES] = "duplicates",
        [PM_TALLY_REJECTS] = "rejects",
        [PM_TALLY_INVALID_UTF8] = "invalid_utf8",
        [PM_TALLY_LONE_SURROGATES] = "lone_surrogates",
        [PM_TALLY_SPECIAL_SPELLINGS] = "special_spellings",
        [PM_TALLY_TITLE_LINES] = "title_lines",
        [PM_TALLY_VALIDATION_DOCUMENTS] = "validation_documents",
        [PM_TALLY_LEFT_OUT_TEXTS] = "left_out_texts",
        [PM_TALLY_LEFT_OUT_CALLS] = "left_out_calls",
        [PM_TALLY_LEFT_OUT_REASONING] = "left_out_reasoning",
        [PM_TALLY_LEFT_OUT_TOOLS] = "left_out_tools",
        [PM_TALLY_QUOTED_ARGUMENTS] = "quoted_arguments",
    };
    return names[tally];
}

pm_content_hash pm_hash_document(const int32_t *tokens, const uint8_t *mask, size_t length) {
    uint64_t seed = mask ? XXH3_64bits(mask, length) : 0;
    XXH128_hash_t hash = XXH3_128bits_withSeed(tokens, length * sizeof *tokens, seed);
    return (pm_content_hash){hash.high64, hash.low64};
}

void pm_corpus_state_add(pm_corpus_state *state, const pm_corpus_document *document) {
    uint64_t kind = (uint64_t)document->masked | (uint64_t)document->validation << 1;
    const uint64_t link[] = {state->chain.high,  state->chain.low,           document->hash.high,
                             document->hash.low, (uint64_t)document->length, kind};
    XXH128_hash_t chain = XXH3_128bits(link, sizeof link);
    state->chain = (pm_content_hash){chain.high64, chain.low64};
    state->tallies[PM_TALLY_DOCUMENTS]++;
    state->tallies[PM_TALLY_MASKED_DOCUMENTS] += document->masked;
    state->tallies[PM_TALLY_VALIDATION_DOCUMENTS] += document->validation;
    state->tallies[PM_TALLY_TOKENS] += document->length;
}

void pm_corpus_fingerprint(const pm_corpus_state *state, const pm_tokenizer_record *tokenizer,
                           char fingerprint[33]) {
    const uint64_t parts[] = {state->chain.high, state->chain.low, (uint64_t)tokenizer->vocab_size,
                              XXH3_64bits(tokenizer->identity, strlen(tokenizer->identity))};
    XXH128_hash_t hash = XXH3_128bits(parts, sizeof parts);
    pm_format_digest(hash.high64, hash.low64, fingerprint);
}

bool pm_corpus_save_state(pm_database *database, const pm_corpus_state *state, pm_error *err) {
    for (pm_tally tally = 0; tally < PM_TALLY_KINDS; tally++) {
        if (!pm_meta_put(database, pm_tally_name(tally), pm_int(state->tallies[tally]), err))
            return false;
    }
    return pm_meta_put(database, "options_digest", pm_text(state->recipe.options), err) &&
           pm_meta_put(database, "input_sizes_digest", pm_text(state->recipe.input_sizes), err) &&
           pm_meta_put(database, "input_stamps_digest", pm_text(state->recipe.input_stamps), err) &&
           pm_meta_put(database, "chain_high", pm_int((int64_t)state->chain.high), err) &&
           pm_meta_put(database, "chain_low", pm_int((int64_t)state->chain.low), err) &&
           pm_meta_put(database, "next_input", pm_int(state->next.input), err) &&
           pm_meta_put(database, "next_batch", pm_int(state->next.batch), err) &&
           pm_meta_put(database, "rules_revision", pm_int(state->recipe.revision), err) &&
           pm_meta_put(database, "unused_keys", pm_text(state->unused_keys.text), err) &&
           pm_meta_put(database, "fields_found", pm_int(state->fields_found), err) &&
           pm_meta_put(database, "input_failed", pm_int(state->input_failed), err);
}

static bool load_count(pm_database *database, const char *key, int64_t *count, pm_error *err) {
    return pm_meta_int(database, key, 0, INT64_MAX / 2, count, err);
}

// For a key that earlier versions did not write.
static bool load_later_count(pm_database *database, const char *key, int64_t *count,
                             pm_error *err) {
    char *text = NULL;
    *count = 0;
    bool ok =
        pm_meta_find(database, key, &text, err) && (!text || load_count(database, key, count, err));
    free(text);
    return ok;
}

static bool load_unused_keys(pm_database *database, pm_key_list *list, pm_error *err) {
    char *text = NULL;
    *list = (pm_key_list){0};
    if (!pm_meta_find(database, "unused_keys", &text, err)) return false;
    if (text) pm_key_list_add_lines(list, text);
    free(text);
    return true;
}

static bool load_bits(pm_database *database, const char *key, uint64_t *bits, pm_error *err) {
    return pm_meta_int(database, key, INT64_MIN, INT64_MAX, (int64_t *)bits, err);
}

bool pm_corpus_load_state(pm_database *database, pm_corpus_state *state, pm_error *err) {
    for (pm_tally tally = 0; tally < PM_TALLY_KINDS; tally++) {
        const char *key = pm_tally_name(tally);
        if (!(tally > PM_TALLY_LONE_SURROGATES
                  ? load_later_count(database, key, &state->tallies[tally], err)
                  : load_count(database, key, &state->tallies[tally], err)))
            return false;
    }
    int64_t input_failed = 0;
    bool ok = pm_meta_digest(database, "options_digest", state->recipe.options, err) &&
              pm_meta_digest(database, "input_sizes_digest", state->recipe.input_sizes, err) &&
              pm_meta_digest(database, "input_stamps_digest", state->recipe.input_stamps, err) &&
              load_bits(database, "chain_high", &state->chain.high, err) &&
              load_bits(database, "chain_low", &state->chain.low, err) &&
              load_count(database, "next_input", &state->next.input, err) &&
              load_count(database, "next_batch", &state->next.batch, err) &&
              load_later_count(database, "rules_revision", &state->recipe.revision, err) &&
              load_unused_keys(database, &state->unused_keys, err) &&
              load_later_count(database, "fields_found", &state->fields_found, err) &&
              load_count(database, "input_failed", &input_failed, err);
    state->input_failed = input_failed != 0;
    return ok;
}
