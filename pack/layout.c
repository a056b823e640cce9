#include "pack/layout.h"

#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"

enum { ORDER_STREAM = 1 }; // of random numbers; the planner has stream 0

const char *const pm_long_policy_names[] = {"auto", "split", "carry", "truncate", "drop", NULL};

bool pm_catalog_allocate(pm_catalog *catalog, size_t count, pm_error *err) {
    catalog->count = count;
    catalog->lengths = pm_allocate(count, sizeof *catalog->lengths, err);
    catalog->traits = pm_allocate(count, sizeof *catalog->traits, err);
    return catalog->lengths && catalog->traits;
}

void pm_catalog_free(pm_catalog *catalog) {
    free(catalog->lengths);
    free(catalog->traits);
}

pm_fate pm_layout_fate(const pm_layout *layout, size_t document) {
    if (layout->catalog->lengths[document] <= layout->capacity) return PM_FATE_FITS;
    switch (layout->policy) {
    case PM_LONG_SPLIT:
        return PM_FATE_SPLIT;
    case PM_LONG_CARRY:
        return PM_FATE_CARRIED;
    case PM_LONG_TRUNCATE:
        return PM_FATE_TRUNCATED;
    case PM_LONG_DROP:
        return PM_FATE_DROPPED;
    default:
        return layout->catalog->traits[document] & PM_TRAIT_MASKED ? PM_FATE_CARRIED
                                                                   : PM_FATE_SPLIT;
    }
}

typedef struct {
    pm_fate fate;
    pm_split split;
    uint32_t heads, tail;
} cutting;

static inline cutting cut(const pm_layout *layout, size_t document) {
    uint32_t length = layout->catalog->lengths[document], capacity = layout->capacity;
    bool in_val = layout->catalog->traits[document] & PM_TRAIT_VAL;
    cutting result = {PM_FATE_FITS, in_val ? PM_SPLIT_VAL : PM_SPLIT_TRAIN, 0, length};
    if (length <= capacity) return result;
    result.fate = pm_layout_fate(layout, document);
    if (result.fate == PM_FATE_SPLIT || result.fate == PM_FATE_CARRIED) {
        result.heads = (length - 1) / capacity;
        result.tail = length - result.heads * capacity;
    } else {
        result.tail = result.fate == PM_FATE_TRUNCATED ? capacity : 0;
    }
    return result;
}

// One split on its way from lengths to numbered packs.
typedef struct {
    pm_layout *layout;
    pm_split split;
    uint32_t *tails; // 0 for a document that is dropped or in the other split
    uint8_t *kinds;
    size_t split_heads, carried_heads;
} split_work;

static void list_tails(split_work *work) {
    const pm_layout *layout = work->layout;
    int64_t tokens = 0;
    work->split_heads = work->carried_heads = 0;
    for (size_t i = 0; i < layout->catalog->count; i++) {
        cutting document = cut(layout, i);
        if (document.split != work->split) document = (cutting){0};
        work->tails[i] = document.tail;
        work->kinds[i] = PM_PIECE_WHOLE;
        tokens += (int64_t)document.heads * layout->capacity + document.tail;
        if (document.fate == PM_FATE_SPLIT) {
            work->kinds[i] = PM_PIECE_DIVISIBLE;
            work->split_heads += document.heads;
        } else if (document.fate == PM_FATE_CARRIED) {
            work->kinds[i] = PM_PIECE_LEADING;
            work->carried_heads += document.heads;
        }
    }
    work->layout->splits[work->split].tokens = tokens;
}

// A chain goes by the number of its planned pack; the heads of split documents take the numbers
// after those. Sequential opens its packs in order of arrival, and the heads go in between.
static void list_in_arrival_order(const split_work *work, uint32_t *chains) {
    const pm_layout *layout = work->layout;
    uint32_t next_pack = 0, next_head = layout->splits[work->split].plan.pack_count;
    for (size_t i = 0; i < layout->catalog->count; i++) {
        if (work->tails[i] == 0) continue;
        uint32_t heads = work->kinds[i] == PM_PIECE_DIVISIBLE ? cut(layout, i).heads : 0;
        for (; heads > 0; heads--) *chains++ = next_head++;
        if (layout->tail_packs[i] == next_pack) *chains++ = next_pack++;
    }
}

static void list_shuffled(uint32_t *chains, size_t count, uint64_t seed) {
    pm_random random = pm_random_start(seed, ORDER_STREAM);
    for (size_t i = 0; i < count; i++) chains[i] = (uint32_t)i;
    pm_shuffle(&random, chains, count, sizeof *chains);
}

// How many packs come before each planned pack in its chain.
static void count_heads(const split_work *work, uint32_t *heads) {
    const pm_layout *layout = work->layout;
    for (size_t i = 0; i < layout->catalog->count; i++) {
        if (work->kinds[i] == PM_PIECE_LEADING) heads[layout->tail_packs[i]] = cut(layout, i).heads;
    }
}

// Turns `numbers` from each planned pack's count of heads into its final number.
static void number_chains(const split_work *work, const uint32_t *chains, uint32_t *numbers) {
    pm_layout *layout = work->layout;
    pm_split_layout *split = &layout->splits[work->split];
    uint32_t planned = split->plan.pack_count, next = (uint32_t)layout->packs;
    for (size_t i = 0; i < planned + work->split_heads; i++) {
        if (chains[i] >= planned) {
            split->head_packs[chains[i] - planned] = next++;
        } else {
            next += numbers[chains[i]];
            numbers[chains[i]] = next++;
        }
    }
    for (size_t i = 0; i < layout->catalog->count; i++) {
        if (work->tails[i] > 0 && layout->tail_packs[i] != PM_POURED)
            layout->tail_packs[i] = numbers[layout->tail_packs[i]];
    }
    for (size_t i = 0; i < split->plan.portion_count; i++)
        split->plan.portions[i].pack = numbers[split->plan.portions[i].pack];
}

static bool order_packs(const split_work *work, const pm_plan_options *options, pm_error *err) {
    pm_split_layout *split = &work->layout->splits[work->split];
    size_t chain_count = split->plan.pack_count + work->split_heads;
    uint32_t *chains = pm_allocate(chain_count, sizeof *chains, err);
    uint32_t *numbers = pm_allocate(split->plan.pack_count, sizeof *numbers, err);
    split->head_packs = pm_allocate(work->split_heads, sizeof *split->head_packs, err);
    bool ok = chains && numbers && split->head_packs;
    if (ok) {
        if (options->strategy == PM_SEQUENTIAL)
            list_in_arrival_order(work, chains);
        else
            list_shuffled(chains, chain_count, options->seed);
        count_heads(work, numbers);
        number_chains(work, chains, numbers);
    }
    free(chains);
    free(numbers);
    return ok;
}

static bool lay_out_split(split_work *work, const pm_plan_options *options, pm_error *err) {
    pm_layout *layout = work->layout;
    pm_split_layout *split = &layout->splits[work->split];
    pm_pieces pieces = {work->tails, work->kinds, layout->catalog->count};
    list_tails(work);
    if (split->tokens == 0) return true;
    if (!pm_plan_packs(&pieces, options, layout->tail_packs, &split->plan, err)) return false;
    split->packs = (int64_t)(split->plan.pack_count + work->split_heads + work->carried_heads);
    if (layout->packs + split->packs > PM_PLAN_LIMIT)
        return pm_fail(err, "that would be more than four billion packs. Use a larger --length.");
    if (!order_packs(work, options, err)) return false;
    layout->packs += split->packs;
    layout->tokens += split->tokens;
    return true;
}

bool pm_layout_make(const pm_catalog *catalog, const pm_plan_options *options,
                    pm_long_policy policy, pm_layout *layout, pm_error *err) {
    *layout = (pm_layout){.catalog = catalog, .capacity = options->capacity, .policy = policy};
    split_work work = {.layout = layout};
    layout->tail_packs = pm_allocate(catalog->count, sizeof *layout->tail_packs, err);
    work.tails = pm_allocate(catalog->count, sizeof *work.tails, err);
    work.kinds = pm_allocate(catalog->count, sizeof *work.kinds, err);
    bool ok = layout->tail_packs && work.tails && work.kinds;
    for (int split = 0; ok && split < PM_SPLIT_COUNT; split++) {
        work.split = (pm_split)split;
        ok = lay_out_split(&work, options, err);
    }
    free(work.tails);
    free(work.kinds);
    return ok;
}

void pm_layout_free(pm_layout *layout) {
    free(layout->tail_packs);
    for (int split = 0; split < PM_SPLIT_COUNT; split++) {
        pm_plan_free(&layout->splits[split].plan);
        free(layout->splits[split].head_packs);
    }
    *layout = (pm_layout){0};
}

bool pm_layout_next(pm_layout_walk *walk, size_t document, pm_segment_place *placement) {
    const pm_layout *layout = walk->layout;
    cutting shape = cut(layout, document);
    const pm_split_layout *split = &layout->splits[shape.split];
    uint32_t head_tokens = shape.heads * layout->capacity, tail_pack = layout->tail_packs[document];
    if (walk->offset == head_tokens + shape.tail) {
        walk->offset = 0;
        return false;
    }
    *placement = (pm_segment_place){tail_pack, walk->offset, shape.tail};
    if (walk->offset < head_tokens) {
        placement->length = layout->capacity;
        placement->pack = shape.fate == PM_FATE_CARRIED
                              ? tail_pack - (head_tokens - walk->offset) / layout->capacity
                              : split->head_packs[walk->heads[shape.split]++];
    } else if (tail_pack == PM_POURED) {
        const pm_portion *portion = &split->plan.portions[walk->portions[shape.split]++];
        placement->pack = portion->pack;
        placement->length = portion->length;
    }
    walk->offset += placement->length;
    return true;
}
