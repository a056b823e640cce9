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
static bool start_decoder(pm_generator *self, pm_error *err) {
    self->decoder = (pm_decoder){.tokenizer = self->prompt->tokenizer};
    for (size_t i = 0; self->prompt->tokenizer && i < self->prompt->tokens.count; i++) {
        if (!pm_decode(&self->decoder, self->prompt->tokens.ids[i], &self->held, err)) return false;
        self->held.size = 0;
    }
    return true;
}

static bool show(pm_generator *self, size_t size, pm_error *err) {
    if (size == 0) return true;
    if (!self->listener->text(self->listener->context, self->held.data, size, err)) return false;
    self->held.size -= size;
    memmove(self->held.data, self->held.data + size, self->held.size + 1);
    return true;
}

static bool accept_token(pm_generator *self, int32_t id, pm_error *err) {
    pm_generation *result = self->result;
    result->tokens++;
    if (self->listener->token && !self->listener->token(self->listener->context, id, err))
        return false;
    if (id == self->prompt->end_token) {
        result->ending = PM_ENDED_BY_MODEL;
        return true;
    }
    if (self->prompt->tokenizer
            ? !pm_decode(&self->decoder, id, &self->held, err)
            : !pm_buffer_printf(&self->held, err, "%s%d", result->tokens > 1 ? " " : "", id))
        return false;
    const char *stops[] = {self->prompt->chat.turn_end, self->options->stop};
    bool found = false;
    if (!show(self,
              pm_text_before_stop(self->held.data, self->held.size, stops, PM_COUNT(stops), &found),
              err))
        return false;
    if (found) {
        bool turn_ended = stops[0] && strncmp(self->held.data, stops[0], strlen(stops[0])) == 0;
        result->ending = turn_ended ? PM_ENDED_BY_MODEL : PM_ENDED_BY_STOP;
        self->held.size = 0;
        self->decoder = (pm_decoder){.tokenizer = self->prompt->tokenizer};
    }
    return true;
}

static bool feed(pm_generator *self, const int32_t *ids, size_t count, pm_error *err) {
    bool ok =
        pm_engine_feed(self->engine, ids, (int64_t)count, self->fed.count == 0, self->logits, err);
    for (size_t i = 0; ok && i < count; i++) ok = pm_tokens_append(&self->fed, ids[i], err);
    return ok;
}

// A state cannot be taken back, so one that holds any other token is of no use.
static bool feed_prompt(pm_generator *self, pm_error *err) {
    const pm_tokens *wanted = &self->prompt->tokens;
    size_t kept = self->fed.count;
    if (kept >= wanted->count ||
        (kept > 0 && memcmp(self->fed.ids, wanted->ids, kept * sizeof(int32_t)) != 0))
        kept = self->fed.count = 0;
    self->result->prompt_tokens = (int64_t)wanted->count;
    self->result->cached_tokens = (int64_t)kept;
    return feed(self, wanted->ids + kept, wanted->count - kept, err);
}

bool pm_generate(pm_generator *self, const pm_listener *listener, pm_generation *result,
                 pm_error *err) {
    *result = (pm_generation){.ending = PM_ENDED_BY_LENGTH};
    self->listener = listener;
    self->result = result;
    double started = pm_seconds();
    bool ok = start_decoder(self, err);
    int32_t id = 0;
    while (ok && result->ending == PM_ENDED_BY_LENGTH &&
           result->tokens < self->options->max_tokens) {
        if (listener->interrupted && *listener->interrupted)
            result->ending = PM_ENDED_BY_USER;
        else
            ok = (result->tokens == 0 ? feed_prompt(self, err) : feed(self, &id, 1, err)) &&
                 pm_sample(self->sampler, self->logits, &id, err) && accept_token(self, id, err);
    }
    ok = ok && (!self->prompt->tokenizer || pm_decode_end(&self->decoder, &self->held, err)) &&
         show(self, self->held.size, err);
    result->seconds = pm_seconds() - started;
    return ok;
}

static bool load_model(pm_generator *self, int64_t piece_tokens, pm_error *err) {
    const pm_saved_model *saved = self->prompt->saved;
    const pm_engine_options options = {
        .model = saved->model, .step_tokens = piece_tokens, .longest_document = piece_tokens};
    self->device = pm_device_open(self->options->device, 0, err);
    self->engine = self->device ? pm_engine_open(self->device, &options, err) : NULL;
    return self->engine && pm_saved_model_load(saved, (pm_flat){.engine = self->engine}, err);
}

pm_generator *pm_generator_open(const pm_generate_options *options, const pm_prompt *prompt,
                                int64_t prompt_tokens, pm_error *err) {
    const int64_t vocabulary = prompt->saved->model.vocabulary;
    pm_generator *self = pm_allocate(1, sizeof *self, err);
    if (!self) return NULL;
    *self = (pm_generator){.options = options, .prompt = prompt};
    self->logits = pm_allocate((size_t)vocabulary, sizeof *self->logits, err);
    self->sampler = self->logits ? pm_sampler_new(&options->sampling, vocabulary, err) : NULL;
    if (self->sampler && load_model(self, PM_MIN(prompt_tokens, PROMPT_PIECE_TOKENS), err))
        return self;
    pm_generator_close(self);
    return NULL;
}

void pm_generator_close(pm_generator *self) {
    if (!self) return;
    pm_engine_close(self->engine);
    pm_device_close(self->device);
    pm_sampler_free(self->sampler);
    free(self->logits);
    pm_tokens_free(&self->fed);
    pm_buffer_free(&self->held);
    free(self);
}
