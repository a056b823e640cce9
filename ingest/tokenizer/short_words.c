#include "ingest/tokenizer/short_words.h"

#include "common/byte_masks.h"

enum { POSITION_BITS = 6, BLOCK = 16, NEVER = PM_NO_RANK << POSITION_BITS };

static inline void set_pair(pm_short_word *word, size_t left, uint32_t rank) {
    word->pairs[left] = (int32_t)(rank << POSITION_BITS | left);
}

void pm_short_word_start(pm_short_word *word, const pm_bpe *bpe, const uint8_t *bytes,
                         const int32_t *symbols, size_t count) {
    for (size_t first = 0; first < count; first += BLOCK)
        for (size_t i = 0; i < BLOCK; i++) word->pairs[first + i] = NEVER;
    word->count = count;
    word->alive = UINT64_MAX >> (PM_SHORT_SYMBOLS - count);
    word->ids[0] = word->ids[count + 1] = PM_NO_RANK;
    if (count) word->ids[1] = symbols[0];
    for (size_t i = 1; i < count; i++) {
        word->ids[i + 1] = symbols[i];
        set_pair(word, i,
                 bpe->byte_ranks ? bpe->byte_ranks[bytes[i - 1]][bytes[i]]
                                 : pm_pair_rank(bpe, symbols[i - 1], symbols[i]));
    }
}

// Whole blocks, which the compiler turns into vector code.
static inline int32_t lowest_pair(const pm_short_word *word) {
    int32_t lowest = NEVER;
    for (const int32_t *block = word->pairs; block < word->pairs + word->count; block += BLOCK)
        for (size_t i = 0; i < BLOCK; i++) lowest = PM_MIN(lowest, block[i]);
    return lowest;
}

static inline void ask(pm_short_word *word, const pm_bpe *bpe, int side, size_t left,
                       size_t right) {
    pm_pair_lookup lookup = pm_pair_locate(bpe, word->ids[left], word->ids[right]);
    __builtin_prefetch(lookup.slots[0]);
    __builtin_prefetch(lookup.slots[1]);
    word->changed[side] = left;
    word->lookups[side] = lookup;
}

// Merges the lowest pair, if there is one, and sends for the ranks of the two new pairs.
static inline bool merge_once(pm_short_word *word, const pm_bpe *bpe) {
    int32_t pair = lowest_pair(word);
    if (pair >= NEVER) return false;
    size_t left = (size_t)pair % (1 << POSITION_BITS);
    uint64_t before = word->alive & ((UINT64_C(1) << left) - 1);
    uint64_t after = word->alive & ~UINT64_C(1) << left;
    word->ids[left] = pm_merged_id(bpe, (uint32_t)pair >> POSITION_BITS);
    word->pairs[pm_lowest_bit(after)] = NEVER;
    word->alive ^= after & -after;
    ask(word, bpe, 0, 63 ^ (size_t)__builtin_clzll(before), left);
    ask(word, bpe, 1, left, pm_lowest_bit(after & (after - 1)));
    return true;
}

void pm_short_words_merge(pm_short_word *words, size_t count, const pm_bpe *bpe) {
    pm_short_word *busy[PM_SHORT_WORDS];
    for (size_t i = 0; i < count; i++) busy[i] = &words[i];
    while (count) {
        size_t still_busy = 0;
        for (size_t i = 0; i < count; i++)
            if (merge_once(busy[i], bpe)) busy[still_busy++] = busy[i];
        count = still_busy;
        for (size_t i = 0; i < count; i++) {
            set_pair(busy[i], busy[i]->changed[0], pm_pair_answer(busy[i]->lookups[0]));
            set_pair(busy[i], busy[i]->changed[1], pm_pair_answer(busy[i]->lookups[1]));
        }
    }
}

size_t pm_short_word_ids(const pm_short_word *word, int32_t *ids) {
    size_t count = 0;
    for (uint64_t alive = word->alive - 1; alive & (alive - 1); alive &= alive - 1)
        ids[count++] = word->ids[pm_lowest_bit(alive)];
    return count;
}
