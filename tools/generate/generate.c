#include "tools/generate/generate.h"

#include <stdlib.h>
#include <string.h>

#include "common/progress.h"
#include "tools/generate/stops.h"

// A longer prompt is read in pieces of this size.
enum { PROMPT_PIECE_TOKENS = 4096 };

struct pm_generator {
    const pm_generate_options *options;
    const pm_prompt *prompt;
    pm_device *device;
    pm_engine *engine;
    pm_sampler *sampler;
    float *logits;
    pm_tokens fed; // what the state holds

    const pm_listener *listener;
    pm_generation *result;
    pm_decoder decoder;
    pm_buffer held; // text that has not been shown
};

// The prompt passes through the decoder unseen, since a token's text may depend on those before it.
static bool start_decoder(pm_generator *run, pm_error *err) {
    run->decoder = (pm_decoder){.tokenizer = run->prompt->tokenizer};
    for (size_t i = 0; run->prompt->tokenizer && i < run->prompt->tokens.count; i++) {
        if (!pm_decode(&run->decoder, run->prompt->tokens.ids[i], &run->held, err)) return false;
        run->held.size = 0;
    }
    return true;
}

static bool show(pm_generator *run, size_t size, pm_error *err) {
    if (size == 0) return true;
    if (!run->listener->text(run->listener->context, run->held.data, size, err)) return false;
    run->held.size -= size;
    memmove(run->held.data, run->held.data + size, run->held.size + 1);
    return true;
}

static bool accept_token(pm_generator *run, int32_t id, pm_error *err) {
    pm_generation *result = run->result;
    result->tokens++;
    if (run->listener->token && !run->listener->token(run->listener->context, id, err))
        return false;
    if (id == run->prompt->end_token) {
        result->ending = PM_ENDED_BY_MODEL;
        return true;
    }
    if (run->prompt->tokenizer
            ? !pm_decode(&run->decoder, id, &run->held, err)
            : !pm_buffer_printf(&run->held, err, "%s%d", result->tokens > 1 ? " " : "", id))
        return false;
    const char *stops[] = {run->prompt->chat.turn_end, run->options->stop};
    bool found = false;
    if (!show(run,
              pm_text_before_stop(run->held.data, run->held.size, stops, PM_COUNT(stops), &found),
              err))
        return false;
    if (found) {
        bool turn_ended = stops[0] && strncmp(run->held.data, stops[0], strlen(stops[0])) == 0;
        result->ending = turn_ended ? PM_ENDED_BY_MODEL : PM_ENDED_BY_STOP;
        run->held.size = 0;
        run->decoder = (pm_decoder){.tokenizer = run->prompt->tokenizer};
    }
    return true;
}

static bool feed(pm_generator *run, const int32_t *ids, size_t count, pm_error *err) {
    bool ok =
        pm_engine_feed(run->engine, ids, (int64_t)count, run->fed.count == 0, run->logits, err);
    for (size_t i = 0; ok && i < count; i++) ok = pm_tokens_append(&run->fed, ids[i], err);
    return ok;
}

// A state cannot be taken back, so one that holds any other token is of no use.
static bool feed_prompt(pm_generator *run, pm_error *err) {
    const pm_tokens *wanted = &run->prompt->tokens;
    size_t kept = run->fed.count;
    if (kept >= wanted->count ||
        (kept > 0 && memcmp(run->fed.ids, wanted->ids, kept * sizeof(int32_t)) != 0))
        kept = run->fed.count = 0;
    run->result->prompt_tokens = (int64_t)wanted->count;
    run->result->cached_tokens = (int64_t)kept;
    return feed(run, wanted->ids + kept, wanted->count - kept, err);
}

bool pm_generate(pm_generator *run, const pm_listener *listener, pm_generation *result,
                 pm_error *err) {
    *result = (pm_generation){.ending = PM_ENDED_BY_LENGTH};
    run->listener = listener;
    run->result = result;
    double started = pm_seconds();
    bool ok = start_decoder(run, err);
    int32_t id = 0;
    while (ok && result->ending == PM_ENDED_BY_LENGTH &&
           result->tokens < run->options->max_tokens) {
        if (listener->interrupted && *listener->interrupted)
            result->ending = PM_ENDED_BY_USER;
        else
            ok = (result->tokens == 0 ? feed_prompt(run, err) : feed(run, &id, 1, err)) &&
                 pm_sample(run->sampler, run->logits, &id, err) && accept_token(run, id, err);
    }
    ok = ok && (!run->prompt->tokenizer || pm_decode_end(&run->decoder, &run->held, err)) &&
         show(run, run->held.size, err);
    result->seconds = pm_seconds() - started;
    return ok;
}

static bool load_model(pm_generator *run, int64_t piece_tokens, pm_error *err) {
    const pm_saved_model *saved = run->prompt->saved;
    const pm_engine_options options = {
        .model = saved->model, .step_tokens = piece_tokens, .longest_document = piece_tokens};
    run->device = pm_device_open(run->options->device, 0, err);
    run->engine = run->device ? pm_engine_open(run->device, &options, err) : NULL;
    return run->engine && pm_saved_model_load(saved, (pm_flat){.engine = run->engine}, err);
}

pm_generator *pm_generator_open(const pm_generate_options *options, const pm_prompt *prompt,
                                int64_t prompt_tokens, pm_error *err) {
    const int64_t vocabulary = prompt->saved->model.vocabulary;
    pm_generator *run = pm_allocate(1, sizeof *run, err);
    if (!run) return NULL;
    *run = (pm_generator){.options = options, .prompt = prompt};
    run->logits = pm_allocate((size_t)vocabulary, sizeof *run->logits, err);
    run->sampler = run->logits ? pm_sampler_new(&options->sampling, vocabulary, err) : NULL;
    if (run->sampler && load_model(run, PM_MIN(prompt_tokens, PROMPT_PIECE_TOKENS), err))
        return run;
    pm_generator_close(run);
    return NULL;
}

void pm_generator_close(pm_generator *run) {
    if (!run) return;
    pm_engine_close(run->engine);
    pm_device_close(run->device);
    pm_sampler_free(run->sampler);
    free(run->logits);
    pm_tokens_free(&run->fed);
    pm_buffer_free(&run->held);
    free(run);
}
