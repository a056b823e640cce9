// Continues a prompt token by token. The device keeps the recurrent state, and any attention's
// keys and values.
#pragma once

#include <stdatomic.h>

#include "tools/generate/prompt.h"
#include "tools/generate/sampler.h"

typedef struct {
    const char *model;
    pm_device_choice device;
    pm_prompt_options prompt;
    pm_sampling sampling;
    int64_t max_tokens;
    const char *stop; // text that ends the output and is left out of it, or NULL
} pm_generate_options;

// Hears of each token, the end token too, and of the text as it becomes certain, in whole UTF-8
// characters. For a model with no tokenizer the text is the ids. Returning false ends the run.
typedef struct {
    bool (*token)(void *context, int32_t id, pm_error *err); // may be NULL
    bool (*text)(void *context, const char *text, size_t size, pm_error *err);
    void *context;
    const atomic_bool *interrupted; // ends the text once it is set; may be NULL
} pm_listener;

typedef enum {
    PM_ENDED_BY_LENGTH,
    PM_ENDED_BY_MODEL,
    PM_ENDED_BY_STOP,
    PM_ENDED_BY_USER
} pm_ending;

typedef struct {
    int64_t prompt_tokens, tokens;
    int64_t cached_tokens; // of the prompt's, those that the state held already
    pm_ending ending;
    double seconds; // without loading the model
} pm_generation;

typedef struct pm_generator pm_generator;

// Loads the model, for prompts that are mostly no longer than `prompt_tokens`. The options and the
// prompt must outlive it.
pm_generator *pm_generator_open(const pm_generate_options *options, const pm_prompt *prompt,
                                int64_t prompt_tokens, pm_error *err);
void pm_generator_close(pm_generator *self); // takes NULL

// Continues the prompt's present tokens. If they begin with all that the model has read and
// written so far, it reads only the rest; else it starts again from a clear state.
bool pm_generate(pm_generator *self, const pm_listener *listener, pm_generation *result,
                 pm_error *err);
