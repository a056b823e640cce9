// States between the ranks that hold the pieces of one spread document, all working at once.
//
// A piece turns the scan's entering state h into decay * h + added. Each rank finds its own pair
// by a pass from zero. Pairs compose, so doubling gives every rank the pair of all pieces up to its
// own in log2(ranks) messages, and one more hands the resulting state to the next rank. Gradients
// obey the same law in the other direction. The convolution needs only that last message.
#include "train/engine/engine_private.h"

// A group, seen along a flow: place 0 is the rank at which the flow starts.
typedef struct {
    pm_group group;
    bool backward;
    int place;
} line;

static line line_of(const pm_engine *engine, const pm_pass *pass, bool backward) {
    const int place = engine->shards.rank - pass->group.first;
    return (line){pass->group, backward, backward ? pass->group.count - 1 - place : place};
}

static int rank_at(const line *along, int place) {
    if (place < 0 || place >= along->group.count) return PM_NO_RANK;
    return along->group.first + (along->backward ? along->group.count - 1 - place : place);
}

// The last rank's state goes round to the first, for the next round.
static void hand_on(pm_engine *engine, const line *along, const float *state, pm_carry flow,
                    int64_t count) {
    const int ranks = along->group.count;
    engine->links->swap(engine->links, state, rank_at(along, (along->place + 1) % ranks),
                        along->place == 0 ? flow.out : flow.in,
                        rank_at(along, (along->place + ranks - 1) % ranks), count);
}

// summaries[0] holds this piece's added state, then its decay.
static void combine(pm_engine *engine, const line *along, pm_carry flow) {
    const int64_t count = engine->model.channels * PM_STATES;
    float *own = engine->buffers.summaries[0], *earlier = engine->buffers.summaries[1];
    for (int reach = 1; reach < along->group.count; reach *= 2) {
        const int from = rank_at(along, along->place - reach);
        engine->links->swap(engine->links, own, rank_at(along, along->place + reach), earlier, from,
                            2 * count);
        if (from == PM_NO_RANK) continue;
        engine->kernels->multiply_add(engine->device, earlier, own + count, own, count);
        engine->kernels->multiply_add(engine->device, earlier + count, own + count,
                                      engine->buffers.zeros, count);
        float *const combined = earlier;
        earlier = own;
        own = combined;
    }
    hand_on(engine, along, own, flow, count);
}

void pm_relay_conv(pm_engine *engine, const pm_pass *pass, int64_t layer, const pm_conv *op) {
    const line along = line_of(engine, pass, false);
    pm_conv summary = *op;
    summary.mode = PM_SUMMARY;
    summary.state = (pm_carry){.out = engine->buffers.summaries[0]};
    engine->kernels->conv_forward(engine->device, &summary);
    hand_on(engine, &along, summary.state.out, pm_conv_carry(&engine->model, pass->states, layer),
            op->channels * PM_CONV_HISTORY);
}

void pm_relay_scan(pm_engine *engine, const pm_pass *pass, int64_t layer, const pm_scan *op) {
    const line along = line_of(engine, pass, false);
    pm_scan summary = *op;
    summary.mode = PM_SUMMARY;
    summary.state =
        (pm_carry){along.place == 0 ? op->state.in : NULL, engine->buffers.summaries[0]};
    summary.decay = summary.state.out + op->channels * PM_STATES;
    engine->kernels->scan_forward(engine->device, &summary);
    combine(engine, &along, pm_scan_carry(&engine->model, pass->states, layer));
}

void pm_relay_conv_gradients(pm_engine *engine, const pm_pass *pass, int64_t layer,
                             const pm_conv *op, const pm_conv_gradients *gradients) {
    const line along = line_of(engine, pass, true);
    const pm_conv_gradients summary = {
        .u = gradients->u, .state.in = engine->buffers.summaries[0], .mode = PM_SUMMARY};
    engine->kernels->conv_backward(engine->device, op, &summary);
    hand_on(engine, &along, summary.state.in,
            pm_conv_carry(&engine->model, &engine->buffers.state_gradients, layer),
            op->channels * PM_CONV_HISTORY);
}

void pm_relay_scan_gradients(pm_engine *engine, const pm_pass *pass, int64_t layer,
                             const pm_scan *op, const pm_scan_gradients *gradients) {
    const line along = line_of(engine, pass, true);
    const pm_buffers *b = &engine->buffers;
    const int64_t count = op->channels * PM_STATES;
    const pm_scan_gradients summary = {
        .out = gradients->out,
        .state = {b->summaries[0], along.place == 0 ? gradients->state.out : NULL},
        .mode = PM_SUMMARY};
    engine->kernels->scan_backward(engine->device, op, &summary);
    engine->kernels->copy(engine->device, b->summaries[0] + count, b->state_decays + layer * count,
                          (size_t)count * sizeof(float));
    combine(engine, &along, pm_scan_carry(&engine->model, &b->state_gradients, layer));
}
