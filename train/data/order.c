#include "train/data/order.h"

#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"

typedef struct {
    int64_t *chains; // this pass's order
    int64_t position, passes, tokens_given;
} stream;

struct pm_order {
    pm_order_options options;
    stream *streams; // one for each source
    size_t *turns;   // the sources as a heap, with the one that is furthest behind on top
    int64_t epoch_tokens, epoch, tokens_this_epoch;
    int64_t *step_chains;
    size_t step_capacity;
};

static bool open_stream(pm_order *order, size_t index, pm_error *err) {
    const pm_order_source *source = &order->options.sources[index];
    for (int64_t i = 0; i < source->count; i++)
        order->epoch_tokens += order->options.chain_tokens[source->first + i];
    order->turns[index] = index;
    order->streams[index].position = source->count;
    order->streams[index].chains = pm_allocate((size_t)source->count, sizeof(int64_t), err);
    return order->streams[index].chains != NULL;
}

pm_order *pm_order_open(const pm_order_options *options, pm_error *err) {
    pm_order *order = pm_allocate(1, sizeof *order, err);
    if (!order) return NULL;
    order->options = *options;
    order->epoch = 1;
    order->streams = pm_allocate(options->source_count, sizeof *order->streams, err);
    order->turns = pm_allocate(options->source_count, sizeof *order->turns, err);
    bool ok = order->streams && order->turns;
    for (size_t i = 0; ok && i < options->source_count; i++) ok = open_stream(order, i, err);
    if (ok) return order;
    pm_order_close(order);
    return NULL;
}

void pm_order_close(pm_order *order) {
    if (!order) return;
    for (size_t i = 0; order->streams && i < order->options.source_count; i++)
        free(order->streams[i].chains);
    free(order->streams);
    free(order->turns);
    free(order->step_chains);
    free(order);
}

static void begin_pass(pm_order *order, size_t index) {
    const pm_order_source *source = &order->options.sources[index];
    stream *from = &order->streams[index];
    // The top bit keeps these sequences apart from those that give the starting weights.
    uint64_t sequence = UINT64_C(1) << 63 | (uint64_t)index << 40 | (uint64_t)from->passes;
    pm_random random = pm_random_start(order->options.seed, sequence);
    for (int64_t i = 0; i < source->count; i++) from->chains[i] = source->first + i;
    pm_shuffle(&random, from->chains, (size_t)source->count, sizeof *from->chains);
    from->passes++;
    from->position = 0;
}

static double share_given(const pm_order *order, size_t index) {
    return (double)order->streams[index].tokens_given / order->options.sources[index].weight;
}

static bool comes_before(const pm_order *order, size_t one, size_t other) {
    double share = share_given(order, one), other_share = share_given(order, other);
    return share < other_share || (share == other_share && one < other);
}

// Moves the source at `place` down the heap, after it has given more.
static void sink(pm_order *order, size_t place) {
    size_t *turns = order->turns, count = order->options.source_count, source = turns[place];
    for (size_t child; (child = 2 * place + 1) < count; place = child) {
        child += child + 1 < count && comes_before(order, turns[child + 1], turns[child]);
        if (comes_before(order, source, turns[child])) break;
        turns[place] = turns[child];
    }
    turns[place] = source;
}

static int64_t take_chain(pm_order *order) {
    size_t behind = order->turns[0];
    stream *from = &order->streams[behind];
    if (from->position == order->options.sources[behind].count) begin_pass(order, behind);
    int64_t chain = from->chains[from->position++];
    from->tokens_given += order->options.chain_tokens[chain];
    sink(order, 0);
    return chain;
}

bool pm_order_next(pm_order *order, pm_order_step *step, pm_error *err) {
    *step = (pm_order_step){.epoch = order->epoch};
    while (step->tokens < order->options.batch_tokens && !step->ends_epoch) {
        if (!pm_reserve(&order->step_chains, &order->step_capacity, step->count + 1,
                        sizeof *order->step_chains, err))
            return false;
        int64_t chain = take_chain(order);
        order->step_chains[step->count++] = chain;
        step->tokens += order->options.chain_tokens[chain];
        step->ends_epoch = order->tokens_this_epoch + step->tokens >= order->epoch_tokens;
    }
    step->chains = order->step_chains;
    order->tokens_this_epoch = step->ends_epoch ? 0 : order->tokens_this_epoch + step->tokens;
    order->epoch += step->ends_epoch;
    return true;
}

bool pm_order_count_steps(const pm_order_options *options, int64_t epochs, int64_t *steps,
                          pm_error *err) {
    pm_order *order = pm_order_open(options, err);
    bool ok = order != NULL;
    pm_order_step step;
    for (*steps = 0; ok && order->epoch <= epochs; ++*steps) ok = pm_order_next(order, &step, err);
    pm_order_close(order);
    return ok;
}
