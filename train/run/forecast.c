#include "train/run/forecast.h"

#include <libgen.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "common/progress.h"
#include "train/data/loader.h"
#include "train/planner/step_plan.h"

// ---- Data

enum { MOST_COUNTED_CHAINS = 1 << 20 };

// Muennighoff et al., arXiv 2305.16264: up to four passes teach nearly as much as new data.
static const double USEFUL_PASSES = 4.05;

// Exact for a short run. A long one goes on as it began.
static bool count_tokens(const pm_recipe *recipe, double *tokens, pm_error *err) {
    const int64_t steps = recipe->schedule.steps - recipe->origin.step;
    pm_order *order = pm_order_open(&recipe->order, err);
    bool ok = order != NULL;
    int64_t counted = 0;
    *tokens = 0;
    for (size_t chains = 0; ok && counted < steps && chains < MOST_COUNTED_CHAINS; counted++) {
        pm_order_step step = {0};
        ok = pm_order_next(order, &step, err);
        chains += step.count;
        *tokens += (double)step.tokens;
    }
    pm_order_close(order);
    if (counted > 0) *tokens *= (double)steps / (double)counted;
    return ok;
}

static int by_passes(const void *left, const void *right) {
    const pm_store_passes *a = left, *b = right;
    return a->passes != b->passes ? (a->passes < b->passes ? 1 : -1) : strcmp(a->path, b->path);
}

static void warn_of_repeats(const pm_trainer *trainer) {
    const pm_train_summary *summary = &trainer->summary;
    const bool mixed = trainer->mixture->source_count > 1;
    size_t repeated = 0;
    while (repeated < summary->store_count && summary->stores[repeated].passes > USEFUL_PASSES)
        repeated++;
    if (repeated == 0 || (!mixed && trainer->options->epochs != PM_UNSET)) return;
    char others[64] = "";
    if (repeated > 1)
        (void)snprintf(others, sizeof others, " (and %zu more over four times)", repeated - 1);
    pm_note("warning: the run reads %s %.1f times%s. Past four, repeats teach little: %s.",
            summary->stores->path, summary->stores->passes, others,
            mixed ? "lower its weight, or shorten the run" : "add data, or shorten the run");
}

bool pm_forecast_data(pm_trainer *trainer, pm_error *err) {
    const pm_mixture *mixture = trainer->mixture;
    pm_train_summary *summary = &trainer->summary;
    double tokens = 0, weights = 0;
    if (!count_tokens(&trainer->recipe, &tokens, err) ||
        !(summary->stores = pm_allocate(mixture->training_count, sizeof *summary->stores, err)))
        return false;
    for (size_t i = 0; i < mixture->source_count; i++) weights += mixture->sources[i].weight;
    for (size_t i = 0; i < mixture->training_count; i++) {
        const double held = (double)pm_dataset_describe(mixture->training[i])->tokens;
        const double share = mixture->source_count > 1 ? mixture->sources[i].weight / weights
                                                       : held / (double)mixture->tokens;
        summary->stores[summary->store_count++] =
            (pm_store_passes){trainer->options->stores[i], share * tokens / held};
    }
    qsort(summary->stores, summary->store_count, sizeof *summary->stores, by_passes);
    summary->planned_tokens = llround(fmin(tokens, 0x1p62));
    summary->most_passes = summary->stores->passes;
    warn_of_repeats(trainer);
    return true;
}

// ---- Disk

// A new checkpoint is written before the oldest goes. Saves by the clock cannot be foreseen, so
// they count for the most and not for the least.
static int64_t count_checkpoints(const pm_trainer *trainer, bool most) {
    const pm_train_options *options = trainer->options;
    if (options->save != PM_SAVE_ALL) return 0;
    if (most && options->save_minutes > 0)
        return 1 + PM_MIN(options->keep, trainer->summary.steps - 1);
    if (options->save_every == 0 || (!most && trainer->position.step > 0)) return 1;
    return 1 + PM_MIN(options->keep, (trainer->summary.steps - 1) / options->save_every);
}

static double saved_bytes(const pm_trainer *trainer, bool most) {
    if (trainer->options->save == PM_SAVE_NONE) return 0;
    const double trained_bytes = (double)trainer->summary.trained_parameters * sizeof(float);
    const double model_bytes =
        (double)trainer->summary.parameters * (double)pm_number_bytes(trainer->options->save_type);
    const double adapter_bytes = trainer->recipe.model.lora.rank ? trained_bytes : 0;
    const double best_bytes = adapter_bytes > 0 ? adapter_bytes : model_bytes;
    return model_bytes + adapter_bytes + (trainer->mixture->validation_count > 0 ? best_bytes : 0) +
           (double)count_checkpoints(trainer, most) * PM_CHECKPOINT_BUFFERS * trained_bytes;
}

// Of the nearest folder that exists.
static double free_disk_bytes(const char *output) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s", output);
    struct statvfs disk;
    for (char *folder = path; statvfs(folder, &disk) != 0; folder = dirname(folder))
        if (strcmp(folder, ".") == 0 || strcmp(folder, "/") == 0) return INFINITY;
    return (double)disk.f_bavail * (double)disk.f_frsize;
}

void pm_forecast_disk(pm_trainer *trainer) {
    const char *output = trainer->options->output;
    trainer->summary.disk_bytes = llround(saved_bytes(trainer, true));
    const double needed = saved_bytes(trainer, false), free_bytes = free_disk_bytes(output);
    if (free_bytes < needed)
        pm_note("warning: saving needs at least %s, but the disk of %s has %s free. Make room, or "
                "see --save.",
                pm_show_bytes(needed).text, output, pm_show_bytes(free_bytes).text);
}

// ---- Time

enum { MOST_TIMED_STEPS = 16, ENOUGH_TIMED_TOKENS = 1 << 24 };

// About two thirds of a step on the measured card are products, and the rest is bound by memory.
static double slowdown_of(const pm_card *card) {
    return (2 * PM_MEASURED_CARD->flops_per_second / card->flops_per_second +
            PM_MEASURED_CARD->memory_bytes_per_second / card->memory_bytes_per_second) /
           3;
}

static bool time_step(const pm_documents *documents, pm_plan_request request, double *seconds,
                      pm_error *err) {
    int64_t *lengths = pm_allocate(documents->count, sizeof *lengths, err);
    if (!lengths) return false;
    for (size_t i = 0; i < documents->count; i++) lengths[i] = documents->items[i].length;
    request.lengths = lengths;
    request.count = documents->count;
    pm_step_time time = {0};
    const bool ok = pm_time_step(&request, &time, err);
    *seconds += time.slowest_seconds;
    free(lengths);
    return ok;
}

static bool time_tokens(const pm_trainer *trainer, const pm_costs *costs, double *token_seconds,
                        pm_error *err) {
    const pm_recipe *recipe = &trainer->recipe;
    const int64_t steps =
        PM_MAX(PM_MIN(recipe->schedule.steps - recipe->origin.step, MOST_TIMED_STEPS), 1);
    const pm_plan_request request = {.ranks = pm_ranks_count(trainer->ranks),
                                     .micro_tokens = trainer->summary.micro_tokens,
                                     .costs = costs,
                                     .fills = trainer->summary.micro_tokens ==
                                              trainer->device->wave_tokens};
    pm_loader *loader = pm_loader_start(trainer->mixture, &recipe->order, 0, steps, err);
    bool ok = loader != NULL;
    double seconds = 0, tokens = 0;
    for (int64_t step = 0; ok && step < steps && tokens < ENOUGH_TIMED_TOKENS; step++) {
        const pm_step_data *data = pm_loader_next(loader, err);
        ok = data && time_step(&data->documents, request, &seconds, err);
        if (ok) tokens += (double)data->documents.tokens;
    }
    pm_loader_stop(loader);
    if (ok) *token_seconds = seconds / tokens;
    return ok;
}

// The cost model is that of --recompute none. The other levels are as in the manual's measurements.
static double recomputation_factor(pm_recompute level) {
    return level == PM_RECOMPUTE_LAYER ? 1.25 : level == PM_RECOMPUTE_INNER ? 1.03 : 1;
}

bool pm_forecast_time(pm_trainer *trainer, pm_error *err) {
    if (!trainer->device->is_gpu) return true;
    pm_train_summary *summary = &trainer->summary;
    const pm_recipe *recipe = &trainer->recipe;
    const pm_card *card = pm_card_named(trainer->device->name);
    if (!card) card = PM_MEASURED_CARD;
    const pm_costs costs =
        pm_costs_of(&recipe->model, true, summary->precision == PM_PRECISION_FP8);
    double token_seconds = 0;
    if (!time_tokens(trainer, &costs, &token_seconds, err)) return false;

    const int ranks = pm_ranks_count(trainer->ranks);
    pm_cluster cluster = pm_usual_cluster;
    cluster.node_bytes_per_second *=
        card->link_bytes_per_second / PM_MEASURED_CARD->link_bytes_per_second;
    const double step_tokens = (double)summary->planned_tokens /
                               (double)PM_MAX(recipe->schedule.steps - recipe->origin.step, 1);
    const double work =
        step_tokens * token_seconds * recomputation_factor(trainer->position.recompute) +
        costs.step / ranks;
    const double step_seconds =
        slowdown_of(card) * work + pm_collective_seconds(&recipe->model, &cluster, ranks);
    const int64_t steps_left =
        summary->status == PM_RUN_PLANNED ? recipe->schedule.steps - trainer->position.step : 0;
    summary->estimated_seconds = (double)steps_left * step_seconds;
    summary->estimated_card = card->name;
    return true;
}

bool pm_forecast_card(const char *text, pm_card *card, pm_error *err) {
    char names[256] = "";
    for (const pm_card *known = pm_cards; known->name; known++) {
        *card = *known;
        if (strcasecmp(text, known->name) == 0) return true;
        (void)snprintf(names + strlen(names), sizeof names - strlen(names), "%s, ", known->name);
    }
    int64_t bytes = 0;
    if (!pm_option_set(&(pm_option){"gpu", PM_OPTION_BYTES, &bytes, .min = 1 << 20}, text, err))
        return pm_fail_usage(err, "--gpu takes %sor a size of memory such as 24GiB, not \"%s\"",
                             names, text);
    *card = *PM_MEASURED_CARD;
    card->name = text;
    card->memory_bytes = (double)bytes;
    return true;
}
