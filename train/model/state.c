// Each rank finds its piece's (decay, added) pair by a pass from zero. Pairs compose, so doubling
// gives every rank the pair of all pieces up to its own in log2(ranks) messages, and one more hands
// the resulting state to the next rank. Gradients obey the same law in the other direction.
#include "train/model/state.h"

#include "common/memory.h"

pm_state_spec pm_block_state(const pm_model *model, int kind) {
    return model->kinds[kind]->state ? model->kinds[kind]->state(model) : (pm_state_spec){0};
}

pm_state_spec pm_model_state(const pm_model *model) {
    pm_state_spec all = {0};
    for (int kind = 0; kind < model->kind_count; kind++) {
        const pm_state_spec one = pm_block_state(model, kind);
        all.floats += pm_model_blocks_of_kind(model, kind) * one.floats;
        all.recurrence_floats = PM_MAX(all.recurrence_floats, one.recurrence_floats);
    }
    return all;
}

static bool is_spread(const pm_pass *pass) {
    return pass->relay.count > 1;
}

static float *part_of(float *all, pm_state_part part) {
    return all ? all + part.offset : NULL;
}

static pm_flow flow_of(const pm_pass *pass, pm_state_part part, pm_direction direction) {
    const pm_flow *all = direction == PM_FORWARD ? pass->states : pass->state_gradients;
    return all ? (pm_flow){part_of(all->entering, part), part_of(all->leaving, part)}
               : (pm_flow){0};
}

// Gradients enter a piece at its end and leave at its start.
static pm_carry carry_of(pm_flow flow, pm_direction direction) {
    if (direction == PM_FORWARD) return (pm_carry){.in = flow.entering, .out = flow.leaving};
    return (pm_carry){.in = flow.leaving, .out = flow.entering};
}

// A spread document's leaving states come from the relay, and none is wanted of a piece that only
// goes forward in order to go back.
pm_carry pm_carry_of(const pm_pass *pass, pm_state_part part, pm_direction direction) {
    pm_flow flow = flow_of(pass, part, direction);
    if (is_spread(pass) || (direction == PM_FORWARD && pass->state_gradients)) flow.leaving = NULL;
    return carry_of(flow, direction);
}

bool pm_must_relay(const pm_pass *pass, pm_direction direction) {
    return is_spread(pass) && (direction == PM_BACKWARD || !pass->replay);
}

float *pm_summary(const pm_pass *pass) {
    return pass->relay.summaries[0];
}

// Along the flow: place 0 is the rank at which it starts.
static int place_of(const pm_relay *relay, pm_direction direction) {
    const int place = relay->rank - relay->first;
    return direction == PM_BACKWARD ? relay->count - 1 - place : place;
}

static int rank_at(const pm_relay *relay, pm_direction direction, int place) {
    if (place < 0 || place >= relay->count) return PM_NO_RANK;
    return relay->first + (direction == PM_BACKWARD ? relay->count - 1 - place : place);
}

// The last rank's state goes round to the first.
static void hand_on(const pm_pass *pass, pm_state_part part, pm_direction direction,
                    const float *state) {
    const pm_relay *relay = &pass->relay;
    const pm_flow flow = flow_of(pass, part, direction);
    const int place = place_of(relay, direction), ranks = relay->count;
    relay->links->swap(relay->links, state, rank_at(relay, direction, (place + 1) % ranks),
                       place == 0 ? flow.leaving : flow.entering,
                       rank_at(relay, direction, (place + ranks - 1) % ranks), part.floats);
}

void pm_relay_lookback(const pm_pass *pass, pm_state_part part, pm_direction direction) {
    hand_on(pass, part, direction, pm_summary(pass));
}

// Only the rank at which the flow starts knows what enters it; the others start from zeros.
pm_carry pm_summary_carry(const pm_pass *pass, pm_state_part part, pm_direction direction) {
    const bool starts = place_of(&pass->relay, direction) == 0;
    const pm_flow flow = {starts ? flow_of(pass, part, direction).entering : NULL,
                          pm_summary(pass)};
    return carry_of(flow, direction);
}

float *pm_summary_decay(const pm_pass *pass, pm_state_part part) {
    return pm_summary(pass) + part.floats;
}

void pm_relay_recurrence(const pm_pass *pass, pm_state_part part, pm_direction direction) {
    const pm_relay *relay = &pass->relay;
    pm_device *device = pass->device;
    const int64_t count = part.floats;
    const int place = place_of(relay, direction);
    float *own = relay->summaries[0], *earlier = relay->summaries[1];
    for (int reach = 1; reach < relay->count; reach *= 2) {
        const int from = rank_at(relay, direction, place - reach);
        relay->links->swap(relay->links, own, rank_at(relay, direction, place + reach), earlier,
                           from, 2 * count);
        if (from == PM_NO_RANK) continue;
        device->kernels->multiply_add(device, earlier, own + count, own, count);
        device->kernels->multiply_add(device, earlier + count, own + count, relay->zeros, count);
        float *const combined = earlier;
        earlier = own;
        own = combined;
    }
    hand_on(pass, part, direction, own);
}

float *pm_kept_decay(const pm_pass *pass, const pm_block *block) {
    return is_spread(pass) && pass->purpose == PM_FOR_GRADIENTS ? block->decays : NULL;
}

void pm_summarize_kept_decay(const pm_pass *pass, const pm_block *block, pm_state_part part) {
    pass->device->kernels->copy(pass->device, pm_summary_decay(pass, part), block->decays,
                                (size_t)part.floats * sizeof(float));
}
