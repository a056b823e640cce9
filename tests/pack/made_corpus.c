#include "tests/pack/made_corpus.h"

#include <math.h>
#include <stdlib.h>

#include "schema/blobs.h"
#include "schema/corpus_writer.h"

#define NO_DIGEST "00000000000000000000000000000000"

uint32_t draw_mix_length(pm_random *random) {
    return (uint32_t)fmin(2048, fmax(57, round(494 * exp(0.8 * pm_random_normal(random)))));
}

pm_corpus_document make_document(const made_corpus *corpus, size_t index, int32_t *tokens,
                                 uint8_t *mask) {
    pm_random random = pm_random_start(corpus->seed, index);
    size_t length = corpus->lengths[index];
    bool masked = pm_random_unit(&random) < corpus->masked_share;
    for (size_t i = 0; i < length; i++) {
        uint64_t bits = pm_random_next(&random);
        tokens[i] = (int32_t)(((bits >> 32) * (uint64_t)corpus->vocab_size) >> 32);
        mask[i] = i > 0 && (bits & 1);
    }
    pm_corpus_document document = {.source_id = 1,
                                   .line = (int64_t)index + 1,
                                   .length = (int64_t)length,
                                   .masked = masked,
                                   .tokens = tokens,
                                   .mask = masked ? mask : NULL};
    document.hash = pm_hash_document(tokens, document.mask, length);
    return document;
}

static bool add_documents(const made_corpus *corpus, pm_corpus_writer *writer,
                          pm_corpus_state *state, pm_error *err) {
    size_t longest = 0;
    for (size_t i = 0; i < corpus->count; i++) longest = PM_MAX(longest, corpus->lengths[i]);
    int32_t *tokens = pm_allocate(longest, sizeof *tokens, err);
    int32_t *blob = pm_allocate(longest, sizeof *blob, err);
    uint8_t *mask = pm_allocate(longest, 1, err);
    bool ok = tokens && blob && mask;
    for (size_t i = 0; ok && i < corpus->count; i++) {
        pm_corpus_document document = make_document(corpus, i, tokens, mask);
        pm_encode_tokens(tokens, corpus->lengths[i], pm_token_bytes(corpus->vocab_size), blob);
        pm_corpus_state_add(state, &document);
        ok = pm_corpus_add_document(writer, &document, blob, err);
    }
    free(tokens);
    free(blob);
    free(mask);
    return ok;
}

bool write_made_corpus(const made_corpus *corpus, const char *path, pm_error *err) {
    char name[] = "ids";
    pm_tokenizer_record tokenizer = {.name = name,
                                     .identity = NO_DIGEST,
                                     .vocab_size = corpus->vocab_size,
                                     .start_token = -1,
                                     .end_token = -1};
    pm_corpus_state state = {.recipe = {NO_DIGEST, NO_DIGEST, NO_DIGEST, .revision = 0},
                             .tallies[PM_TALLY_SOURCES] = 1};
    pm_corpus_writer *writer = pm_corpus_writer_open(path, &tokenizer, err);
    bool ok = writer && pm_corpus_add_source(writer, "random", err) &&
              add_documents(corpus, writer, &state, err) &&
              pm_corpus_finish(writer, &state, "{}", err);
    pm_corpus_writer_close(writer);
    return ok;
}
