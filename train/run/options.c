#include "train/run/options.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "kernels/kernels.h"
#include "train/checkpoint/paths.h"
#include "train/run/schedule.h"

const char *const pm_save_choices[] = {"all", "model", "none", NULL};
const char *const pm_moments_choices[] = {"fp32", "bf16", NULL};

pm_train_options pm_train_defaults(void) {
    return (pm_train_options){
        .lora_rank = PM_UNSET,
        .lora_alpha = PM_UNSET,
        .steps = PM_UNSET,
        .tokens = PM_UNSET,
        .epochs = PM_UNSET,
        .batch_tokens = PM_UNSET,
        .seed = PM_UNSET,
        .rate = PM_UNSET,
        .final_rate = PM_UNSET,
        .schedule = PM_UNSET,
        .warmup = PM_UNSET,
        .decay_steps = PM_UNSET,
        .weight_decay = PM_UNSET,
        .clip_norm = PM_UNSET,
        .beta1 = PM_UNSET,
        .beta2 = PM_UNSET,
        .epsilon = PM_UNSET,
        .moments = PM_UNSET,
        .most_skipped = 5,
        .precision = PM_UNSET,
        .keep = 3,
        .save_minutes = 30,
        .eval_every = PM_UNSET,
        .log_every = PM_UNSET,
    };
}

static bool check_model(const pm_train_options *options, pm_error *err) {
    const pm_model_choice *model = &options->model;
    int ways =
        model->size_given + (model->layers || model->width) + !!model->config + !!options->init;
    if (ways > 1)
        return pm_fail_usage(err,
                             "--model, --layers with --width, --config and --init each choose the "
                             "model. Give only one of them.");
    if (options->init && model->arch_given)
        return pm_fail_usage(
            err, "--init finds the architecture in the model's folder. Leave out --arch.");
    bool adapts = options->lora_rank != PM_UNSET;
    if (adapts && !options->init && !options->from)
        return pm_fail_usage(err, "--lora needs --init, the model to adapt");
    if (!adapts && (options->lora_alpha != PM_UNSET || options->lora_targets))
        return pm_fail_usage(err, "--lora-alpha and --lora-targets need --lora, such as --lora 16");
    return pm_check_model_choice(model, err);
}

static bool check_recipe(const pm_train_options *options, pm_error *err) {
    if ((options->steps != PM_UNSET) + (options->epochs != PM_UNSET) +
            (options->tokens != PM_UNSET) >
        1)
        return pm_fail_usage(err,
                             "--steps, --epochs and --tokens each set the length. Give only one.");
    if (options->epochs == 0) return pm_fail_usage(err, "--epochs must be above 0");
    if (options->warmup > 1 && options->warmup != floor(options->warmup))
        return pm_fail_usage(
            err, "--warmup takes a whole number of steps, or a share of the run below 1");
    if (options->decay_steps != PM_UNSET && options->schedule != PM_SCHEDULE_WSD)
        return pm_fail_usage(err, "--decay-steps needs --schedule wsd");
    if (options->beta1 >= 1 || options->beta2 >= 1)
        return pm_fail_usage(err, "--beta1 and --beta2 must be below 1");
    return true;
}

bool pm_train_check_options(const pm_train_options *options, pm_error *err) {
    size_t output_bytes = strlen(options->output);
    if (output_bytes == 0 || output_bytes > PM_LONGEST_RUN)
        return pm_fail_usage(err, "--output needs a path of 1 to %d bytes", PM_LONGEST_RUN);
    if ((options->planned_gpu || options->planned_ranks) && !options->dry_run)
        return pm_fail_usage(err,
                             "--gpu and --ranks only plan, so they need --dry-run. To train on "
                             "several GPUs, launch with mpirun or srun.");
    if (options->planned_gpu && options->device == PM_DEVICE_CPU)
        return pm_fail_usage(err, "--gpu plans for a GPU. Leave out it or --device cpu.");
    if (options->save_every > 0 && options->save != PM_SAVE_ALL)
        return pm_fail_usage(err, "--save %s writes no checkpoints. Leave out it or --save-every.",
                             pm_save_choices[options->save]);
    return check_model(options, err) && check_recipe(options, err);
}

double *pm_train_parse_weights(const pm_train_options *options, pm_error *err) {
    double *weights = pm_allocate(options->store_count, sizeof *weights, err);
    const char *text = options->weights;
    for (size_t i = 0; weights && i < options->store_count; i++) {
        char *end;
        weights[i] = strtod(text, &end);
        char separator = i + 1 < options->store_count ? ',' : 0;
        if (!(isnormal(weights[i]) && weights[i] > 0) || *end != separator) {
            pm_fail_usage(err,
                          "--weights %s: give one number above 0 for each of the %zu stores, with "
                          "commas between, such as 3,1 for two",
                          options->weights, options->store_count);
            free(weights);
            return NULL;
        }
        text = end + 1;
    }
    return weights;
}
