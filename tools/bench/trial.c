#include "tools/bench/trial.h"

#include <math.h>
#include <stdlib.h>

#include "common/memory.h"
#include "common/progress.h"
#include "kernels/cpu/host_memory.h"

enum { DISTINCT_EMBEDDINGS = 4096, WARM_UP_MICRO_BATCHES = 3 };

typedef struct {
    pm_device *device;
    pm_engine *engine;
    pm_script script;
    int64_t updates;
} session;

// Whether two tensors start alike: all the norms do, and one tensor in all blocks of a kind.
static bool alike(const pm_model *model, const pm_tensor *a, const pm_tensor *b) {
    return a->slot == b->slot && a->part == b->part && a->count == b->count &&
           a->spec.start == b->spec.start &&
           (a->role != PM_IN_BLOCK ||
            pm_model_kind_at(model, a->block) == pm_model_kind_at(model, b->block));
}

// Writes `values` over every tensor from `first` on that is like that one.
static bool fill_alike(const session *s, const pm_model *model, int64_t first, const float *values,
                       int64_t drawn, bool *filled, pm_error *err) {
    const pm_tensor pattern = pm_model_tensor(model, first);
    bool ok = true;
    for (int64_t index = first, end = pm_model_tensor_count(model); index < end; index++) {
        const pm_tensor tensor = pm_model_tensor(model, index);
        if (!alike(model, &pattern, &tensor)) continue;
        filled[index] = true;
        for (int64_t done = 0; ok && done < tensor.count; done += drawn)
            ok = pm_engine_write(s->engine, PM_WEIGHTS, tensor.offset + done,
                                 PM_MIN(drawn, tensor.count - done), values, err);
    }
    return ok;
}

// The published starting values, but drawn once for all layers and for a few embeddings only.
// Drawing billions would take longer than the steps do.
static bool fill_weights(const session *s, const pm_model *model, pm_error *err) {
    pm_model sample = *model;
    sample.vocabulary = PM_MIN(model->vocabulary, DISTINCT_EMBEDDINGS);
    int64_t tensors = pm_model_tensor_count(model), largest = 0;
    for (int64_t index = 0; index < tensors; index++)
        largest = PM_MAX(largest, pm_model_tensor(&sample, index).count);
    bool *filled = pm_allocate((size_t)tensors, sizeof *filled, err);
    if (!filled) return false;
    float *values = s->device->kernels->allocate(s->device, PM_PINNED_MEMORY,
                                                 (size_t)largest * sizeof(float), err);
    bool ok = values != NULL;
    for (int64_t index = 0; ok && index < tensors; index++) {
        if (filled[index]) continue;
        pm_model_initial_values(&sample, index, 0, values);
        ok =
            fill_alike(s, model, index, values, pm_model_tensor(&sample, index).count, filled, err);
    }
    s->device->kernels->release(s->device, PM_PINNED_MEMORY, values);
    free(filled);
    return ok;
}

static bool submit(session *s, const pm_script_step *step, pm_error *err) {
    const pm_update update = {.rate = 1e-5,
                              .beta1 = 0.9,
                              .beta2 = 0.95,
                              .epsilon = 1e-8,
                              .weight_decay = 0.1,
                              .clip_norm = 1,
                              .step = ++s->updates};
    return pm_engine_submit(s->engine, step->documents, step->count, &update, err);
}

static bool collect(const session *s, pm_step_result *result, pm_error *err) {
    if (!pm_engine_collect(s->engine, result, err)) return false;
    return (isfinite(result->score.loss_sum) && isfinite(result->gradient_norm)) ||
           pm_fail(err, "a step's loss or gradient was not finite, so its time means nothing");
}

static bool take_step(session *s, const pm_script_step *step, pm_error *err) {
    pm_step_result result;
    return submit(s, step, err) && collect(s, &result, err);
}

// The start of the first step: enough to load every kernel, however long the documents are.
static bool warm_up(session *s, pm_error *err) {
    const pm_script_step *first = &s->script.steps[0];
    pm_document *documents = pm_allocate(first->count, sizeof *documents, err);
    if (!documents) return false;
    pm_script_step start = {.documents = documents};
    int64_t room = WARM_UP_MICRO_BATCHES * pm_engine_plan(s->engine)->micro_tokens;
    for (; start.count < first->count && room > 0; start.count++) {
        documents[start.count] = first->documents[start.count];
        documents[start.count].length = PM_MIN(documents[start.count].length, room);
        room -= documents[start.count].length;
    }
    bool ok = take_step(s, &start, err);
    free(documents);
    return ok;
}

// As in training, one step is queued while the one before it runs.
static bool time_steps(session *s, pm_trial_result *result, pm_error *err) {
    const pm_script *script = &s->script;
    double started = pm_seconds();
    if (!submit(s, &script->steps[0], err)) return false;
    for (size_t i = 0; i < script->step_count; i++) {
        pm_step_result step;
        if (i + 1 < script->step_count && !submit(s, &script->steps[i + 1], err)) return false;
        if (!collect(s, &step, err)) return false;
        result->steps++;
        result->tokens += script->steps[i].real_tokens;
        result->padded_tokens += step.score.tokens;
        result->micro_batches += step.micro_batches;
        result->last_loss = step.score.loss_sum / (double)step.score.targets;
    }
    result->seconds = pm_seconds() - started;
    return true;
}

static bool profile_step(session *s, pm_profile *profile, pm_error *err) {
    pm_profile_record(s->device, true);
    bool ok = take_step(s, &s->script.steps[0], err);
    pm_profile_record(s->device, false);
    pm_error later;
    return pm_profile_take(s->device, profile, ok ? err : &later) && ok;
}

// The engine takes all its memory at the start, so what is in use now is the peak.
static void measure_memory(pm_device *device, pm_trial_result *result) {
    size_t free_bytes = 0, total_bytes = 0;
    device->kernels->memory(device, &free_bytes, &total_bytes);
    result->host_peak_bytes = (int64_t)pm_peak_resident_bytes();
    result->peak_bytes =
        device->is_gpu ? (int64_t)(total_bytes - free_bytes) : result->host_peak_bytes;
}

bool pm_run_trial(const pm_machine *machine, const pm_trial *trial, pm_trial_result *result,
                  pm_error *err) {
    session s = {.device = machine->device};
    bool ok = false;
    *result = (pm_trial_result){0};
    pm_reset_peak_resident();
    if (!pm_script_of(trial->workload, trial->mode, trial->model.vocabulary, &s.script, err))
        goto done;
    const pm_engine_options options = {
        .model = trial->model,
        .training = true,
        .bf16_moments = trial->bf16_moments,
        .fp8 = trial->precision == PM_PRECISION_FP8,
        .step_tokens = s.script.largest_step_tokens,
        .longest_document = s.script.longest_document,
        .micro_tokens = trial->micro_tokens,
        .head_tokens = trial->head_tokens,
        .recompute = trial->recompute,
        .memory_limit_bytes = trial->memory_limit_bytes,
    };
    s.engine = pm_engine_open(s.device, &options, err);
    if (!s.engine || !fill_weights(&s, &trial->model, err)) goto done;
    if (!warm_up(&s, err) || !time_steps(&s, result, err)) goto done;
    measure_memory(s.device, result);
    result->plan = *pm_engine_plan(s.engine);
    result->longest_document = s.script.longest_document;
    result->model_flops = pm_model_token_flops(&trial->model) * (double)result->tokens;
    ok = !trial->breakdown || profile_step(&s, &result->profile, err);
done:
    pm_engine_close(s.engine);
    pm_script_free(&s.script);
    return ok;
}
