#include "ingest/tokenizer/merger.h"

#include <stdlib.h>
#include <string.h>

#include "ingest/tokenizer/unicode.h"

enum { STRIDE = 2048 };

typedef struct pm_merge_link {
    int32_t id;
    uint32_t previous, next;
    uint32_t rank; // with the next symbol
} link;

static size_t byte_symbols(const pm_bpe *bpe, const uint8_t *word, size_t size, int32_t *symbols) {
    if (bpe->covers_all) {
        for (size_t i = 0; i < size; i++) symbols[i] = bpe->byte_ids[word[i]];
        return size;
    }
    size_t count = 0;
    for (size_t i = 0; i < size; i++) {
        symbols[count] = bpe->byte_ids[word[i]];
        count += symbols[count] >= 0;
    }
    return count;
}

// As in Hugging Face, an unknown token waits for the next known character, even past fallback
// bytes.
static size_t char_symbols(const pm_bpe *bpe, const uint8_t *word, size_t size, int32_t *symbols) {
    size_t count = 0;
    bool unknown_waits = false;
    for (const uint8_t *text = word; text < word + size;) {
        pm_char c = pm_read_char(text);
        int32_t id = c.code < PM_DIRECT_CODES
                         ? bpe->char_ids[c.code]
                         : pm_vocabulary_find_in_model(bpe->vocabulary, text, c.size);
        if (id >= 0) {
            if (unknown_waits) symbols[count++] = bpe->unknown_id;
            unknown_waits = false;
            symbols[count++] = id;
        } else if (bpe->byte_fallback &&
                   byte_symbols(bpe, text, c.size, symbols + count) == c.size) {
            count += c.size;
        } else if (bpe->unknown_id >= 0) {
            if (unknown_waits && !bpe->fuse_unknown) symbols[count++] = bpe->unknown_id;
            unknown_waits = true;
        }
        text += c.size;
    }
    if (unknown_waits) symbols[count++] = bpe->unknown_id;
    return count;
}

static void heap_push(pm_merger *merger, uint64_t item) {
    size_t place = merger->heap_size++;
    for (; place && merger->heap[(place - 1) / 2] > item; place = (place - 1) / 2)
        merger->heap[place] = merger->heap[(place - 1) / 2];
    merger->heap[place] = item;
}

static uint64_t heap_pop(pm_merger *merger) {
    uint64_t *heap = merger->heap, top = heap[0], item = heap[--merger->heap_size];
    size_t place = 0;
    for (size_t child = 1; child < merger->heap_size; child = 2 * place + 1) {
        child += heap[child + 1] < heap[child];
        if (heap[child] >= item) break;
        heap[place] = heap[child];
        place = child;
    }
    heap[place] = item;
    return top;
}

static void offer_pair(pm_merger *merger, uint32_t left, uint32_t count) {
    link *here = &merger->links[left];
    here->rank = here->next < count
                     ? pm_pair_rank(merger->bpe, here->id, merger->links[here->next].id)
                     : PM_NO_RANK;
    if (here->rank != PM_NO_RANK) heap_push(merger, (uint64_t)here->rank << 32 | left);
}

// Leaves the tokens in `links`, as a list from 0.
static bool merge_window(pm_merger *merger, const int32_t *symbols, uint32_t count, pm_error *err) {
    if (!pm_reserve(&merger->links, &merger->link_capacity, count + 1, sizeof(link), err) ||
        !pm_reserve(&merger->heap, &merger->heap_capacity, 2 * (size_t)count, sizeof(uint64_t),
                    err))
        return false;
    link *links = merger->links;
    for (uint32_t i = 0; i < count; i++) links[i] = (link){symbols[i], i - 1, i + 1, PM_NO_RANK};
    for (uint32_t i = 0; i < count; i++) offer_pair(merger, i, count);
    while (merger->heap_size) {
        uint64_t top = heap_pop(merger);
        uint32_t left = (uint32_t)top, rank = (uint32_t)(top >> 32);
        if (links[left].rank != rank) continue;
        link *right = &links[links[left].next];
        right->rank = PM_NO_RANK;
        links[left].id = pm_merged_id(merger->bpe, rank);
        links[left].next = right->next;
        links[right->next].previous = left;
        offer_pair(merger, left, count);
        if (left) offer_pair(merger, links[left].previous, count);
    }
    return true;
}

// Tokens are the encoding of their text exactly when each two neighbours are the encoding of
// theirs. So a long word advances a stride at a time, merging again from a few tokens back: if the
// first of those comes out as before, it still fits the token before it. Otherwise we go further
// back.
static bool merge_long(pm_merger *merger, const int32_t *symbols, size_t count, int32_t *ids,
                       size_t *id_count, pm_error *err) {
    if (!pm_reserve(&merger->starts, &merger->start_capacity, count, sizeof(uint32_t), err))
        return false;
    size_t done = 0;
    for (size_t end = 0; end < count;) {
        end = PM_MIN(end + STRIDE, count);
        size_t kept = 0, start = 0;
        for (size_t back = 2;; back *= 2) {
            kept = done > back ? done - back : 0;
            start = kept ? merger->starts[kept] : 0;
            if (!merge_window(merger, symbols + start, (uint32_t)(end - start), err)) return false;
            if (!kept || start + merger->links[0].next == merger->starts[kept + 1]) break;
        }
        done = kept;
        for (uint32_t i = 0; start + i < end; i = merger->links[i].next) {
            merger->starts[done] = (uint32_t)(start + i);
            ids[done++] = merger->links[i].id;
        }
    }
    *id_count = done;
    return true;
}

// Writes at most `size` symbols: just one for a word that the model takes whole.
static bool find_symbols(pm_merger *merger, const uint8_t *word, size_t size, int32_t *symbols,
                         size_t *count, pm_error *err) {
    const pm_bpe *bpe = merger->bpe;
    if (bpe->whole_words) {
        pm_buffer *spelled = &merger->spelling;
        if (!pm_reserve(&spelled->data, &spelled->capacity, 2 * size, 1, err)) return false;
        spelled->size = 0;
        for (size_t i = 0; bpe->byte_level && i < size; i++)
            spelled->size += pm_spell_byte(word[i], spelled->data + spelled->size);
        symbols[0] = bpe->byte_level ? pm_vocabulary_find_in_model(bpe->vocabulary, spelled->data,
                                                                   spelled->size)
                                     : pm_vocabulary_find_in_model(bpe->vocabulary, word, size);
        *count = 1;
        if (symbols[0] >= 0) return true;
    }
    *count = bpe->byte_level ? byte_symbols(bpe, word, size, symbols)
                             : char_symbols(bpe, word, size, symbols);
    return true;
}

bool pm_start_short_word(pm_merger *merger, const uint8_t *word, size_t size,
                         pm_short_word *started, pm_error *err) {
    int32_t symbols[PM_SHORT_SYMBOLS];
    size_t count = 0;
    if (!find_symbols(merger, word, size, symbols, &count, err)) return false;
    pm_short_word_start(started, merger->bpe, word, symbols, count);
    return true;
}

bool pm_merge_word(pm_merger *merger, const uint8_t *word, size_t size, pm_tokens *tokens,
                   pm_error *err) {
    const pm_bpe *bpe = merger->bpe;
    if (!pm_tokens_reserve(tokens, size, err)) return false;
    int32_t *ids = tokens->ids + tokens->count;
    size_t count = 0;
    if (!find_symbols(merger, word, size, ids, &count, err)) return false;
    if (bpe->merge_count && count > PM_SHORT_SYMBOLS) {
        if (!pm_tokens_reserve(&merger->symbols, count, err)) return false;
        memcpy(merger->symbols.ids, ids, count * sizeof *ids);
        if (!merge_long(merger, merger->symbols.ids, count, ids, &count, err)) return false;
    } else if (bpe->merge_count) {
        pm_short_word alone;
        pm_short_word_start(&alone, bpe, word, ids, count);
        pm_short_words_merge(&alone, 1, bpe);
        count = pm_short_word_ids(&alone, ids);
    }
    tokens->count += count;
    return true;
}

void pm_merger_free(pm_merger *merger) {
    pm_tokens_free(&merger->symbols);
    pm_buffer_free(&merger->spelling);
    free(merger->starts);
    free(merger->links);
    free(merger->heap);
    *merger = (pm_merger){.bpe = merger->bpe};
}
