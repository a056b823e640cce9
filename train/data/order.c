#include "train/data/order.h"

#include <math.h>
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

static void go_to(pm_order *order, const pm_order_place *place);

pm_order *pm_order_open(const pm_order_options *options, pm_error *err) {
    pm_order *order = pm_allocate(1, sizeof *order, err);
    if (!order) return NULL;
    order->options = *options;
    order->epoch = 1;
    order->streams = pm_allocate(options->source_count, sizeof *order->streams, err);
    order->turns = pm_allocate(options->source_count, sizeof *order->turns, err);
    bool ok = order->streams && order->turns;
    for (size_t i = 0; ok && i < options->source_count; i++) ok = open_stream(order, i, err);
    if (ok && options->start) go_to(order, options->start);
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

// The used chains go to the front, and the others keep their order.
static void go_to(pm_order *order, const pm_order_place *place) {
    order->epoch = place->epoch;
    order->tokens_this_epoch = place->epoch_tokens;
    for (size_t index = 0; index < order->options.source_count; index++) {
        stream *from = &order->streams[index];
        from->passes = place->sources[index].pass;
        from->tokens_given = place->sources[index].tokens_given;
        begin_pass(order, index);
        from->position = order->options.sources[index].count;
        for (int64_t i = from->position - 1; i >= 0; i--) {
            int64_t chain = from->chains[i];
            if (place->used[chain]) continue;
            from->chains[i] = from->chains[--from->position];
            from->chains[from->position] = chain;
        }
    }
    for (size_t turn = order->options.source_count; turn-- > 0;) sink(order, turn);
}

bool pm_order_tell(const pm_order *order, pm_order_place *place, pm_error *err) {
    const pm_order_source *sources = order->options.sources;
    size_t count = order->options.source_count;
    int64_t chains = 0;
    for (size_t i = 0; i < count; i++) chains = PM_MAX(chains, sources[i].first + sources[i].count);
    *place = (pm_order_place){order->epoch, order->tokens_this_epoch,
                              pm_allocate(count, sizeof *place->sources, err),
                              pm_allocate((size_t)chains, sizeof *place->used, err)};
    if (!place->sources || !place->used) return false;
    for (size_t index = 0; index < count; index++) {
        const stream *from = &order->streams[index];
        bool under_way = from->position < sources[index].count;
        place->sources[index] = (pm_source_place){from->passes - under_way, from->tokens_given};
        for (int64_t i = 0; under_way && i < from->position; i++)
            place->used[from->chains[i]] = true;
    }
    return true;
}

void pm_order_place_free(pm_order_place *place) {
    free(place->sources);
    free(place->used);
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

static bool has_had(const pm_order *order, double epochs) {
    double whole = floor(epochs), done = (double)(order->epoch - 1);
    return done > whole ||
           (done == whole &&
            order->tokens_this_epoch >= llround((epochs - whole) * (double)order->epoch_tokens));
}

static bool count_steps(const pm_order_options *options, double epochs, int64_t tokens,
                        int64_t *steps, pm_error *err) {
    pm_order *order = pm_order_open(options, err);
    bool ok = order != NULL;
    pm_order_step step;
    for (*steps = 0; ok && (tokens > 0 || !has_had(order, epochs)); ++*steps) {
        ok = pm_order_next(order, &step, err);
        tokens -= step.tokens;
    }
    pm_order_close(order);
    return ok;
}

bool pm_order_count_steps(const pm_order_options *options, double epochs, int64_t *steps,
                          pm_error *err) {
    return count_steps(options, epochs, 0, steps, err);
}

bool pm_order_count_token_steps(const pm_order_options *options, int64_t tokens, int64_t *steps,
                                pm_error *err) {
    return count_steps(options, 0, tokens, steps, err);
}
