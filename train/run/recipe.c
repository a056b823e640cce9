#include "train/run/recipe.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "common/progress.h"
#include "train/run/adapters.h"

enum { PUBLISHED_BATCH_TOKENS = 1 << 19, FEWEST_DEFAULT_STEPS = 100 };
static const double PUBLISHED_FINAL_RATE = 1e-5, FINE_TUNING_RATE = 5e-5, LORA_RATE = 2e-4;

static int64_t given_or(int64_t value, int64_t fallback) {
    return value == PM_UNSET ? fallback : value;
}

static double real_or(double value, double fallback) {
    return value == PM_UNSET ? fallback : value;
}

// A branch may be given the options of its parent, which must then choose the same model.
static bool check_branch(const pm_train_options *options, const pm_model *model, pm_error *err) {
    pm_model_choice choice = options->model;
    if (!choice.size_given && !choice.layers) {
        choice.layers = model->layers;
        choice.width = model->width;
    }
    pm_model asked;
    if (!pm_choose_model(&choice, 0, &asked, err)) return false;
    bool same = asked.layers == model->layers && asked.width == model->width;
    if (choice.arch_given) same &= strcmp(asked.type, model->type) == 0;
    if (choice.config) same &= strcmp(pm_model_shape(&asked).text, pm_model_shape(model).text) == 0;
    return same ||
           pm_fail_usage(err,
                         "%s: it has %" PRId64 " layers of width %" PRId64
                         " and is a %s, and a branch keeps its "
                         "model. Leave out --arch, --config, --model, --layers and --width.",
                         options->from, model->layers, model->width, pm_model_shape(model).text);
}

static bool choose_model(const pm_train_options *options, const pm_mixture *mixture,
                         const pm_saved_model *init, bool on_gpu, pm_model *model, pm_error *err) {
    pm_model_choice choice = options->model;
    if (!choice.size_given) choice.size = on_gpu ? PM_SIZE_130M : PM_SIZE_TINY;
    if (!init) return pm_choose_model(&choice, mixture->tokenizer->vocab_size, model, err);
    *model = init->model;
    return pm_model_check(model, err) && pm_choose_adapters(options, init, model, err) &&
           (!options->from || check_branch(options, model, err));
}

// Halves the published batch until an epoch has enough steps, or each chain is a step.
static bool choose_batch(const pm_train_options *options, const pm_mixture *mixture,
                         pm_recipe *recipe, pm_error *err) {
    bool given = options->batch_tokens != PM_UNSET;
    int64_t wanted_steps = PM_MIN(FEWEST_DEFAULT_STEPS, mixture->chains);
    pm_order_options *order = &recipe->order;
    *order = pm_mixture_order(mixture, (uint64_t)given_or(options->seed, 0),
                              given ? options->batch_tokens : PUBLISHED_BATCH_TOKENS);
    for (;; order->batch_tokens /= 2) {
        if (!pm_order_count_steps(order, 1, &recipe->epoch_steps, err)) return false;
        if (given || recipe->epoch_steps >= wanted_steps || order->batch_tokens == 1) return true;
    }
}

// That of the published size that is nearest in parameters, embedding aside, on a log scale.
static double published_rate(const pm_model *model) {
    double ours = (double)model->layers * pow((double)model->width, 2), nearest = INFINITY,
           rate = 0;
    for (int i = 0; pm_model_size_names[i]; i++) {
        const pm_model_size *size = &pm_model_sizes[i];
        double distance = fabs(log((double)size->layers * pow((double)size->width, 2) / ours));
        if (distance >= nearest) continue;
        nearest = distance;
        rate = size->peak_rate;
    }
    return rate;
}

static double to_two_digits(double value) {
    char text[16];
    (void)snprintf(text, sizeof text, "%.1e", value);
    return strtod(text, NULL);
}

// For Adam, a batch k times smaller suits a rate sqrt(k) times lower.
static double choose_rate(const pm_train_options *options, const pm_mixture *mixture,
                          const pm_recipe *recipe) {
    if (options->rate != PM_UNSET) return options->rate;
    if (options->init) return recipe->model.lora.rank ? LORA_RATE : FINE_TUNING_RATE;
    int64_t step_tokens = PM_MAX(recipe->order.batch_tokens, mixture->tokens / mixture->chains);
    double share = (double)PM_MIN(step_tokens, mixture->tokens) / PUBLISHED_BATCH_TOKENS;
    if (share >= 1) return published_rate(&recipe->model);
    return to_two_digits(published_rate(&recipe->model) * sqrt(share));
}

static bool count_steps(const pm_train_options *options, const pm_mixture *mixture,
                        const pm_recipe *recipe, int64_t *steps, pm_error *err) {
    if (options->tokens / mixture->tokens > PM_MOST_EPOCHS)
        return pm_fail_usage(err, "--tokens is over a million epochs of the stores, which hold %s",
                             pm_show_count(mixture->tokens).text);
    bool ok = options->tokens != PM_UNSET
                  ? pm_order_count_token_steps(&recipe->order,
                                               options->tokens - recipe->origin.tokens, steps, err)
                  : pm_order_count_steps(&recipe->order, options->epochs, steps, err);
    *steps = PM_MAX(recipe->origin.step + *steps, 1);
    return ok;
}

static bool choose_length(const pm_train_options *options, const pm_mixture *mixture,
                          const pm_recipe *recipe, int64_t *steps, pm_error *err) {
    const pm_recipe_origin *origin = &recipe->origin;
    *steps = given_or(options->steps, recipe->epoch_steps);
    if ((options->tokens != PM_UNSET || options->epochs != PM_UNSET) &&
        !count_steps(options, mixture, recipe, steps, err))
        return false;
    return *steps > origin->step ||
           pm_fail_usage(err,
                         "%s: it is at step %" PRId64
                         ", after %s tokens, which leaves nothing to train. Give more --steps, "
                         "--tokens or --epochs: they count from the start of its run.",
                         options->from, origin->step, pm_show_count(origin->tokens).text);
}

static int64_t choose_warmup(double warmup, int64_t steps) {
    if (warmup == PM_UNSET) return steps / 10;
    return llround(warmup < 1 ? warmup * (double)steps : warmup);
}

static bool choose_schedule(const pm_train_options *options, const pm_mixture *mixture,
                            pm_recipe *recipe, pm_error *err) {
    int64_t steps;
    if (!choose_length(options, mixture, recipe, &steps, err)) return false;
    double rate = choose_rate(options, mixture, recipe);
    if (options->final_rate > rate)
        return pm_fail_usage(err, "--min-lr %g is above the peak rate, %g", options->final_rate,
                             rate);
    recipe->schedule = (pm_schedule){
        .kind = (pm_schedule_kind)given_or(options->schedule, PM_SCHEDULE_COSINE),
        .peak_rate = rate,
        .final_rate = real_or(options->final_rate, fmin(PUBLISHED_FINAL_RATE, rate / 10)),
        .steps = steps,
        .warmup_steps = choose_warmup(options->warmup, steps),
        .decay_steps = given_or(options->decay_steps, pm_ceil_div(steps, 5)),
    };
    return true;
}

bool pm_choose_recipe(const pm_train_options *options, const pm_mixture *mixture,
                      const pm_saved_model *init, pm_recipe_origin origin, bool on_gpu,
                      pm_recipe *recipe, pm_error *err) {
    if (!choose_model(options, mixture, init, on_gpu, &recipe->model, err) ||
        !choose_batch(options, mixture, recipe, err))
        return false;
    recipe->origin = origin;
    recipe->order.start = origin.place;
    if (!choose_schedule(options, mixture, recipe, err)) return false;
    recipe->update = (pm_update){.beta1 = real_or(options->beta1, 0.9),
                                 .beta2 = real_or(options->beta2, 0.95),
                                 .epsilon = real_or(options->epsilon, 1e-8),
                                 .weight_decay = real_or(options->weight_decay, 0.1),
                                 .clip_norm = real_or(options->clip_norm, 1),
                                 .seed = recipe->order.seed};
    int64_t tenth = pm_ceil_div(recipe->schedule.steps, 10);
    recipe->eval_every = given_or(options->eval_every, PM_MAX(tenth, 10));
    recipe->log_every = given_or(options->log_every, tenth);
    return true;
}
