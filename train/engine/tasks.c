// Runs one rank's share of a step plan: micro-batches of whole documents, and sweeps.
//
// A sweep takes a long document forward round by round, keeping only the states at the cuts, in
// host memory. It then goes back over the rounds, running each forward again and then backward,
// and hands the states' gradients to the round before. The gradient is exact, and the device holds
// one micro-batch whatever the document's length.
#include <string.h>

#include "train/engine/engine_private.h"
#include "train/planner/pieces.h"

void pm_turn_flow(pm_flow *flow) {
    *flow = (pm_flow){.entering = flow->leaving, .leaving = flow->entering};
}

pm_pass pm_pass_of(const pm_engine *engine, pm_batch batch) {
    const pm_buffers *b = &engine->buffers;
    return (pm_pass){.device = engine->device,
                     .model = &engine->model,
                     .batch = batch,
                     .residual = b->residual,
                     .relay = {.first = engine->shards.rank,
                               .count = 1,
                               .rank = engine->shards.rank,
                               .links = engine->links,
                               .summaries = {b->summaries[0], b->summaries[1]},
                               .zeros = b->zeros}};
}

static void train(pm_engine *engine, pm_pass *pass) {
    pass->accumulate = engine->has_gradients;
    pass->purpose = PM_FOR_GRADIENTS;
    pass->fp8 = engine->options.fp8;
    pm_forward(engine, pass);
    pm_head(engine, pass);
    pm_backward(engine, pass);
}

static float *hits_read_back(const pm_engine *engine) {
    return engine->readback + engine->plan.micro_tokens;
}

// Leaves the losses and the hits in `readback`, if either is wanted.
static bool score(pm_engine *engine, const pm_work *work, pm_pass *pass, pm_error *err) {
    pass->purpose = PM_FOR_OUTPUT;
    pm_forward(engine, pass);
    pm_head(engine, pass);
    if (!work->scores.losses && !work->scores.hits) return true;
    const size_t bytes = (size_t)pass->batch.tokens * sizeof(float);
    engine->kernels->copy(engine->device, engine->readback, engine->buffers.losses, bytes);
    engine->kernels->copy(engine->device, hits_read_back(engine), engine->buffers.hits, bytes);
    return pm_engine_finish(engine, err);
}

// From place `from` of the micro-batch that was scored last to place `to` of the work's scores.
static void keep_scores(const pm_engine *engine, const pm_work *work, int64_t from, int64_t to,
                        int64_t tokens) {
    const size_t bytes = (size_t)tokens * sizeof(float);
    if (work->scores.losses) memcpy(work->scores.losses + to, engine->readback + from, bytes);
    if (work->scores.hits) memcpy(work->scores.hits + to, hits_read_back(engine) + from, bytes);
}

static pm_batch join_documents(pm_engine *engine, const pm_work *work, const pm_task *task) {
    int32_t tokens = 0;
    for (size_t i = 0; i < task->count; i++) {
        const pm_document *document = &work->documents[work->plan.documents[task->first + i]];
        const size_t bytes = (size_t)document->length * sizeof(int32_t);
        memcpy(engine->ids + tokens, document->ids, bytes);
        memcpy(engine->targets + tokens, document->targets, bytes);
        tokens += (int32_t)document->length;
        engine->segment_offsets[i + 1] = tokens;
    }
    return (pm_batch){tokens, (int64_t)task->count, engine->segment_offsets, engine->ids,
                      engine->targets};
}

static bool run_micro_batch(pm_engine *engine, const pm_work *work, const pm_task *task,
                            bool ends_step, pm_error *err) {
    pm_pass pass = pm_pass_of(engine, join_documents(engine, work, task));
    pass.ends_step = ends_step;
    if (work->gradients) {
        train(engine, &pass);
        return true;
    }
    if (!score(engine, work, &pass, err)) return false;
    for (size_t i = 0; i < task->count; i++) {
        const size_t document = work->plan.documents[task->first + i];
        keep_scores(engine, work, pass.batch.offsets[i], work->starts[document],
                    work->documents[document].length);
    }
    return true;
}

typedef struct {
    size_t index;
    const pm_document *document;
    pm_group group;
    int place;
    pm_cutting cutting;
    size_t flow_bytes;
} sweep;

static pm_pass piece_pass(pm_engine *engine, const sweep *s, int64_t round) {
    const pm_piece piece = pm_piece_of(&s->cutting, round, s->place);
    engine->segment_offsets[1] = (int32_t)piece.tokens;
    pm_pass pass = pm_pass_of(engine, (pm_batch){piece.tokens, 1, engine->segment_offsets,
                                                 s->document->ids + piece.start,
                                                 s->document->targets + piece.start});
    pass.states = &engine->buffers.states;
    pass.relay.first = s->group.first;
    pass.relay.count = s->group.count;
    return pass;
}

static void train_sweep(pm_engine *engine, const sweep *s, bool ends_step) {
    pm_flow *states = &engine->buffers.states, *gradients = &engine->buffers.state_gradients;
    const int64_t last = s->cutting.rounds - 1;
    for (int64_t round = 0; round < last; round++) {
        pm_pass pass = piece_pass(engine, s, round);
        pass.purpose = PM_FOR_STATES;
        pass.fp8 = engine->options.fp8;
        pm_forward(engine, &pass);
        engine->kernels->copy(engine->device, engine->kept_states + (size_t)round * s->flow_bytes,
                              states->entering, s->flow_bytes);
        if (s->place == 0) pm_turn_flow(states);
    }

    engine->kernels->zero(engine->device, gradients->entering, s->flow_bytes);
    for (int64_t round = last; round >= 0; round--) {
        pm_pass pass = piece_pass(engine, s, round);
        pass.state_gradients = gradients;
        pass.replay = round < last;
        // While a group still trades states, its ranks must not start on the gradients' sums.
        pass.ends_step = ends_step && round == 0 && s->group.count == 1;
        if (pass.replay)
            engine->kernels->copy(engine->device, states->entering,
                                  engine->kept_states + (size_t)round * s->flow_bytes,
                                  s->flow_bytes);
        train(engine, &pass);
        if (s->place == s->group.count - 1) pm_turn_flow(gradients);
    }
}

static bool score_sweep(pm_engine *engine, const pm_work *work, const sweep *s, pm_error *err) {
    for (int64_t round = 0; round < s->cutting.rounds; round++) {
        pm_pass pass = piece_pass(engine, s, round);
        if (!score(engine, work, &pass, err)) return false;
        if (s->place == 0) pm_turn_flow(&engine->buffers.states);
        const pm_piece piece = pm_piece_of(&s->cutting, round, s->place);
        keep_scores(engine, work, 0, work->starts[s->index] + piece.start, piece.tokens);
    }
    return true;
}

static bool run_sweep(pm_engine *engine, const pm_work *work, const pm_task *task, bool ends_step,
                      pm_error *err) {
    const size_t index = work->plan.documents[task->first];
    const pm_document *document = &work->documents[index];
    const sweep s = {
        .index = index,
        .document = document,
        .group = task->group,
        .place = engine->shards.rank - task->group.first,
        .cutting = pm_cutting_of(document->length, task->group.count, engine->plan.micro_tokens),
        .flow_bytes = pm_flow_bytes(&engine->model)};
    engine->kernels->zero(engine->device, engine->buffers.states.entering, s.flow_bytes);
    if (!work->gradients) return score_sweep(engine, work, &s, err);
    train_sweep(engine, &s, ends_step);
    return true;
}

bool pm_run_tasks(pm_engine *engine, const pm_work *work, pm_error *err) {
    const pm_task *tasks = work->plan.tasks;
    size_t end = work->plan.task_count;
    while (end > 0 && !pm_in_group(tasks[end - 1].group, engine->shards.rank)) end--;
    for (size_t i = 0; i < end; i++) {
        if (!pm_in_group(tasks[i].group, engine->shards.rank)) continue;
        const bool ok = tasks[i].sweep
                            ? run_sweep(engine, work, &tasks[i], i + 1 == end, err)
                            : run_micro_batch(engine, work, &tasks[i], i + 1 == end, err);
        if (!ok) return false;
    }
    return true;
}
