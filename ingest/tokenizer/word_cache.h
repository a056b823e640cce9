// Remembers the tokens of the words that one thread has seen, in a fixed amount of memory.
// Words wait in a queue while their entries are fetched from memory, so their ids reach `tokens`
// late, but in order, and all of them by the next flush.
#pragma once

#include "ingest/tokenizer/merger.h"
#include "ingest/tokenizer/piece.h"

typedef struct pm_word_cache pm_word_cache;

pm_word_cache *pm_word_cache_new(pm_merger *merger, pm_error *err);
void pm_word_cache_free(pm_word_cache *cache); // takes NULL

// The words of `piece` that run from `start` to each of `ends` in turn; at most PM_SPLIT_BATCH.
bool pm_queue_words(pm_word_cache *cache, const pm_text_piece *piece, size_t start,
                    const uint32_t *ends, size_t count, pm_tokens *tokens, pm_error *err);
bool pm_queue_token(pm_word_cache *cache, int32_t id, pm_tokens *tokens, pm_error *err);
bool pm_flush_words(pm_word_cache *cache, pm_tokens *tokens, pm_error *err);
void pm_drop_words(pm_word_cache *cache); // empties the queue, after an error
