#include "ingest/tokenizer/added_tokens.h"

#include <stdlib.h>

#include "common/byte_masks.h"
#include "common/memory.h"
#include "ingest/tokenizer/unicode.h"

// Index 0 stands for no node.
typedef struct pm_added_node {
    uint32_t child, sibling;
    pm_added_token token;
    uint8_t byte;
    bool ends_token;
} node;

static void note_shared_start(pm_added_tokens *set, const uint8_t *spelling, size_t size) {
    if (set->node_count == 0) {
        set->shared_size = PM_MIN(size, sizeof set->shared);
        memcpy(set->shared, spelling, set->shared_size);
    }
    size_t same = 0;
    while (same < set->shared_size && same < size && set->shared[same] == spelling[same]) same++;
    set->shared_size = same;
}

static void note_run(pm_added_tokens *set, const uint8_t *spelling, size_t size,
                     pm_added_token token) {
    set->mixed |=
        size > PM_LONGEST_RUN || !set->shared_size || memcmp(spelling, spelling + 1, size - 1) != 0;
    for (size_t run = size; run <= PM_LONGEST_RUN && set->run_sizes[run] < size; run++) {
        set->run_sizes[run] = (uint8_t)size;
        set->run_tokens[run] = token;
    }
}

bool pm_added_tokens_insert(pm_added_tokens *set, const uint8_t *spelling, size_t size,
                            pm_added_token token, pm_error *err) {
    if (!pm_reserve(&set->nodes, &set->node_capacity, set->node_count + size + 1, sizeof(node),
                    err))
        return false;
    note_shared_start(set, spelling, size);
    note_run(set, spelling, size, token);
    uint32_t *link = &set->roots[spelling[0]], last = 0;
    for (size_t i = 0; i < size; i++) {
        while (*link && set->nodes[*link].byte != spelling[i]) link = &set->nodes[*link].sibling;
        if (!*link) {
            *link = (uint32_t)++set->node_count;
            set->nodes[*link] = (node){.byte = spelling[i]};
        }
        last = *link;
        link = &set->nodes[last].child;
    }
    if (!set->nodes[last].ends_token) set->nodes[last].token = token;
    set->nodes[last].ends_token = true;
    return true;
}

void pm_added_tokens_free(pm_added_tokens *set) {
    free(set->nodes);
    *set = (pm_added_tokens){0};
}

// A bit for each of 32 positions where the shared start stands. Reads 33 bytes.
static inline uint64_t shared_starts(const pm_added_tokens *set, const uint8_t *text) {
    size_t last = set->shared_size - 1;
    int8_t first_byte = (int8_t)set->shared[0], last_byte = (int8_t)set->shared[last];
    uint64_t hits = 0;
    for (size_t half = 0; half < 32; half += 16)
        hits |= pm_lane_mask((pm_load_lanes(text + half) == first_byte) &
                             (pm_load_lanes(text + half + last) == last_byte))
                << half;
    return hits;
}

// The first position from `position` on where a token could start, or the piece's size.
static size_t next_candidate(const pm_added_tokens *set, const pm_text_piece *piece,
                             size_t position) {
    // Most texts lack the first byte of every marker, and memchr is quickest to show that.
    if (set->shared_size && set->shared[0] != ' ') {
        const uint8_t *first =
            memchr(piece->text + position, set->shared[0], piece->size - position);
        if (!first) return piece->size;
        position = (size_t)(first - piece->text);
    }
    if (set->shared_size && piece->size >= 33) {
        for (; position + 33 <= piece->size; position += 32) {
            uint64_t hits = shared_starts(set, piece->text + position);
            if (hits) return position + pm_lowest_bit(hits);
        }
        size_t tail = piece->size - 33; // overlaps what was searched, and stops a byte short
        uint64_t hits = shared_starts(set, piece->text + tail) >> (position - tail);
        if (hits) return position + pm_lowest_bit(hits);
        position = PM_MAX(position, piece->size - 1);
    }
    while (position < piece->size && !set->roots[piece->text[position]]) position++;
    return position;
}

static const pm_added_token *longest_at(const pm_added_tokens *set, const pm_text_piece *piece,
                                        size_t position, size_t *end) {
    if (!set->mixed && position + PM_LONGEST_RUN <= piece->size) {
        const uint8_t *text = piece->text + position;
        int8_t byte = (int8_t)set->shared[0];
        size_t run = pm_lowest_bit(~(pm_lane_mask(pm_load_lanes(text) == byte) |
                                     pm_lane_mask(pm_load_lanes(text + 16) == byte) << 16));
        if (!set->run_sizes[run]) return NULL;
        *end = position + set->run_sizes[run];
        return &set->run_tokens[run];
    }
    const pm_added_token *token = NULL;
    for (uint32_t index = set->roots[piece->text[position]]; index && position < piece->size;) {
        const node *here = &set->nodes[index];
        if (here->byte != piece->text[position]) {
            index = here->sibling;
            continue;
        }
        position++;
        if (here->ends_token) {
            token = &here->token;
            *end = position;
        }
        index = here->child;
    }
    return token;
}

static bool is_space(const uint8_t *text) {
    return pm_char_flags()[pm_read_char(text).code] & PM_CHAR_SPACE;
}

bool pm_added_tokens_next(const pm_added_tokens *set, const pm_text_piece *piece,
                          pm_user_specials *specials, pm_added_match *match) {
    const uint8_t *text = piece->text;
    const pm_added_token *token = NULL;
    size_t start = 0, end = match->resume;
    while (!token) {
        start = next_candidate(set, piece, end);
        if (start == piece->size) return false;
        end = start + 1;
        token = longest_at(set, piece, start, &end);
        if (token && token->special && (pm_marks_of(piece, start, end) & PM_MARK_USER)) {
            specials->count++;
            if (!specials->parsed) token = NULL;
        }
    }
    match->spelled = start;
    match->resume = end;
    while (token->strip_left && start > match->end &&
           is_space(text + pm_previous_char(text, start)))
        start = pm_previous_char(text, start);
    // What the last token swallowed is white space, and scanning it again would be quadratic.
    if (token->strip_right) end = PM_MAX(end, match->end);
    while (token->strip_right && end < piece->size && is_space(text + end))
        end += pm_read_char(text + end).size;
    match->id = token->id;
    match->start = start;
    match->end = end;
    return true;
}
