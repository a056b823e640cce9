// pm-bench costs: times steps of differing composition on one device, fits the step planner's cost
// model to some, and tries it on the others.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/memory.h"
#include "common/options.h"
#include "common/progress.h"
#include "common/random.h"
#include "tools/bench/fit.h"
#include "tools/bench/simulate.h"
#include "tools/bench/summaries.h"
#include "train/engine/engine.h"
#include "train/engine/precision.h"

enum {
    ONE_DOCUMENT = -1,
    MOST_MICRO_BATCHES = 3,
    FITTED = 10,
    GPU_STEP_TOKENS = 1 << 20,
    CPU_STEP_TOKENS = 1024
};

static const struct {
    int mix;
    double micro_batches; // the step's tokens, in these
} compositions[] = {
    // The first FITTED.
    {PM_MIX_PAPER, 0.25},
    {PM_MIX_CHAT, 0.5},
    {PM_MIX_PAPER, 1},
    {PM_MIX_PAPER, 1.1},
    {PM_MIX_PAPER, 2.9},
    {ONE_DOCUMENT, 0.5},
    {ONE_DOCUMENT, 1},
    {ONE_DOCUMENT, 3},
    {PM_MIX_TAIL, 1},
    {PM_MIX_TAIL, 2.5},
    // Those held out.
    {PM_MIX_PAPER, 1.6},
    {PM_MIX_CHAT, 2.2},
    {PM_MIX_DENSE, 2},
    {ONE_DOCUMENT, 1.4},
    {PM_MIX_TAIL, 0.8},
    {PM_MIX_TAIL, 2},
    {PM_MIX_TAIL, 3},
};
enum { COMPOSITIONS = PM_COUNT(compositions) };

typedef struct {
    pm_device *device;
    pm_engine_options options;
    pm_memory_plan plan;
    pm_calibration calibration;
    pm_costs built_in;
    int64_t seed, repeats;
    int32_t *ids; // random, for the longest step and one more; a target is the next one
    pm_observation seen[COMPOSITIONS];
} session;

static double *price_of(pm_costs *costs, int term) {
    double *const prices[PM_FIT_TERMS] = {&costs->step,       &costs->micro_batch,  &costs->token,
                                          &costs->long_token, &costs->replay_token, &costs->pair};
    return prices[term];
}

static int64_t tokens_of(const session *s, size_t index) {
    return (int64_t)ceil(compositions[index].micro_batches * (double)s->plan.micro_tokens);
}

static const char *name_of(size_t index) {
    return compositions[index].mix == ONE_DOCUMENT ? "document"
                                                   : pm_mix_names[compositions[index].mix];
}

// The model is linear, so a term's amount is the step's time when only that term costs anything.
static bool find_amounts(const session *s, const int64_t *lengths, size_t count,
                         pm_observation *seen, pm_error *err) {
    for (int term = 0; term < PM_FIT_TERMS; term++) {
        pm_costs unit = {.long_share = s->built_in.long_share};
        *price_of(&unit, term) = 1;
        if (s->built_in.pair == 0) unit.pair = 0; // no attention
        const pm_plan_request request = {lengths, count,       1, s->plan.micro_tokens,
                                         &unit,   .rule = NULL};
        pm_step_time time;
        if (!pm_time_step(&request, &time, err)) return false;
        seen->amounts[term] = unit.step + time.slowest_seconds;
    }
    return true;
}

static bool submit(session *s, pm_engine *engine, size_t index, pm_error *err) {
    const pm_workload_size size = {.steps = 1,
                                   .batch_tokens = tokens_of(s, index),
                                   .seed = s->seed * COMPOSITIONS + (int64_t)index,
                                   .longest = s->options.longest_document};
    pm_workload workload = {0};
    bool ok = compositions[index].mix == ONE_DOCUMENT
                  ? pm_workload_of_document(size, &workload, err)
                  : pm_workload_of_mix((pm_mix)compositions[index].mix, size, &workload, err);
    int64_t *lengths = ok ? pm_allocate(workload.count, sizeof *lengths, err) : NULL;
    pm_document *documents = lengths ? pm_allocate(workload.count, sizeof *documents, err) : NULL;
    const int32_t *ids = s->ids;
    for (size_t i = 0; documents && i < workload.count; i++) {
        lengths[i] = workload.documents[i].length;
        documents[i] = (pm_document){lengths[i], ids, ids + 1};
        ids += lengths[i];
    }
    const pm_update update = {1e-5, 0.9, 0.95, 1e-8, 0.1, 1, .step = 1};
    ok = documents && find_amounts(s, lengths, workload.count, &s->seen[index], err) &&
         pm_engine_submit(engine, documents, workload.count, &update, err);
    free(lengths);
    free(documents);
    pm_workload_free(&workload);
    return ok;
}

// As in training, each step is queued while the one before runs. A GPU that rested between steps
// would wait for the host at each start, and then run at a clock that it cannot keep.
static bool time_steps(session *s, pm_engine *engine, pm_error *err) {
    enum { WARM_UP = 7 }; // a cut document: it calls every kernel
    pm_device *device = s->device;
    const int64_t steps = s->repeats * COMPOSITIONS;
    if (!submit(s, engine, WARM_UP, err)) return false;
    pm_mark start = 0, end = device->kernels->mark(device);
    for (int64_t next = 0; next <= steps; next++) {
        if (next < steps && !submit(s, engine, (size_t)(next % COMPOSITIONS), err)) return false;
        const pm_mark next_end = device->kernels->mark(device);
        pm_step_result result;
        if (!pm_engine_collect(engine, &result, err) || !device->kernels->wait(device, end, err))
            return false;
        if (next > 0)
            s->seen[(next - 1) % COMPOSITIONS].seconds +=
                device->kernels->seconds_between(device, start, end) / (double)s->repeats;
        start = end;
        end = next_end;
    }
    return true;
}

static bool observe_all(session *s, pm_error *err) {
    const int64_t most_tokens = MOST_MICRO_BATCHES * s->plan.micro_tokens;
    s->options.longest_document = s->built_in.whole_documents ? s->plan.micro_tokens : most_tokens;
    s->options.micro_tokens = s->plan.micro_tokens;
    s->options.recompute = s->plan.recompute;
    s->ids = pm_allocate((size_t)most_tokens + 1, sizeof *s->ids, err);
    if (!s->ids) return false;
    pm_random random = pm_random_start(0, 0);
    for (int64_t i = 0; i <= most_tokens; i++)
        s->ids[i] = (int32_t)pm_random_below(&random, (uint64_t)s->options.model.vocabulary);

    pm_engine *engine = pm_engine_open(s->device, &s->options, err);
    const bool ok = engine && pm_engine_initialize(engine, 0, err) && time_steps(s, engine, err);
    pm_engine_close(engine);
    return ok;
}

static bool calibrate(session *s, pm_error *err) {
    pm_model_choice *choice = &s->calibration.choice;
    if (!choice->size_given) choice->size = s->device->is_gpu ? PM_SIZE_130M : PM_SIZE_TINY;
    if (!pm_choose_model(choice, 0, &s->calibration.model, err)) return false;
    s->options.model = s->calibration.model;
    s->options.step_tokens =
        PM_MAX(s->options.micro_tokens, s->device->is_gpu ? GPU_STEP_TOKENS : CPU_STEP_TOKENS);
    s->calibration.costs = s->built_in =
        pm_costs_of(&s->options.model, s->device->is_gpu, s->options.fp8);
    if (!pm_plan_memory(s->device, &s->options, &s->plan, err) || !observe_all(s, err) ||
        !pm_time_summaries(s->device, &s->options.model, s->plan.micro_tokens,
                           &s->calibration.costs.spread_token, err))
        return false;
    double prices[PM_FIT_TERMS];
    pm_fit_prices(s->seen, FITTED, prices);
    for (int term = 0; term < PM_FIT_TERMS; term++)
        *price_of(&s->calibration.costs, term) = prices[term];
    s->calibration.micro_tokens = s->plan.micro_tokens;
    return true;
}

static double predict(pm_costs costs, const pm_observation *seen) {
    double seconds = 0;
    for (int term = 0; term < PM_FIT_TERMS; term++)
        seconds += *price_of(&costs, term) * seen->amounts[term];
    return seconds;
}

static double worst_held_out_error(const session *s, pm_costs costs) {
    double worst = 0;
    for (size_t index = FITTED; index < COMPOSITIONS; index++)
        worst = fmax(worst, fabs(predict(costs, &s->seen[index]) / s->seen[index].seconds - 1));
    return worst;
}

static void print_table(const session *s) {
    const pm_costs *costs = &s->calibration.costs;
    printf("%s on %s, micro-batches of %s, recompute %s%s\n\n%-9s %9s %12s %13s\n",
           pm_model_choice_name(&s->calibration.choice), s->device->name,
           pm_show_count(s->plan.micro_tokens).text, pm_recompute_choices[s->plan.recompute],
           s->options.fp8 ? ", fp8" : "", "lengths", "tokens", "measured ms", "predicted ms");
    for (size_t index = 0; index < COMPOSITIONS; index++)
        printf("%-9s %9s %12.2f %13.2f%s\n", name_of(index),
               pm_show_count(tokens_of(s, index)).text, 1e3 * s->seen[index].seconds,
               1e3 * predict(*costs, &s->seen[index]), index < FITTED ? "" : "  held out");
    printf(
        "\n%.2f ms a step, %.2f ms a micro-batch, %.3f us a token; more if it is in a long segment "
        "%.3f us, replayed %.3f us, spread %.3f us.\n",
        1e3 * costs->step, 1e3 * costs->micro_batch, 1e6 * costs->token, 1e6 * costs->long_token,
        1e6 * costs->replay_token, 1e6 * costs->spread_token);
    if (s->built_in.pair > 0)
        printf("%.4f ns for each pair of tokens in attention.\n", 1e9 * costs->pair);
    printf("Worst error on held-out steps: %.1f%% (built-in costs: %.1f%%).\n",
           100 * worst_held_out_error(s, *costs), 100 * worst_held_out_error(s, s->built_in));
}

// With what each coefficient multiplies, so that the steps can be fitted again in another way.
static void put_step(pm_json_writer *writer, const session *s, size_t index) {
    static const char *const terms[PM_FIT_TERMS] = {"step",       "micro_batch",  "token",
                                                    "long_token", "replay_token", "pair"};
    const pm_observation *seen = &s->seen[index];
    pm_json_open_object(writer, NULL);
    pm_json_put_text(writer, "mix", name_of(index));
    pm_json_put_int(writer, "tokens", tokens_of(s, index));
    pm_json_put_bool(writer, "held_out", index >= FITTED);
    pm_json_put_real(writer, "seconds", seen->seconds);
    pm_json_put_real(writer, "predicted_seconds", predict(s->calibration.costs, seen));
    pm_json_put_real(writer, "built_in_seconds", predict(s->built_in, seen));
    pm_json_open_object(writer, "amounts");
    for (int term = 0; term < PM_FIT_TERMS; term++)
        pm_json_put_real(writer, terms[term], seen->amounts[term]);
    pm_json_close_object(writer);
    pm_json_close_object(writer);
}

static bool print_json(const session *s, pm_error *err) {
    pm_json_writer writer = {0};
    pm_json_open_object(&writer, NULL);
    pm_json_put_text(&writer, "device", s->device->name);
    pm_json_put_text(&writer, "recompute", pm_recompute_choices[s->plan.recompute]);
    pm_json_put_text(&writer, "precision", pm_precision_choices[s->options.fp8]);
    pm_put_calibration(&writer, &s->calibration);
    pm_json_put_real(&writer, "worst_held_out_error",
                     worst_held_out_error(s, s->calibration.costs));
    pm_json_put_real(&writer, "worst_built_in_error", worst_held_out_error(s, s->built_in));
    pm_json_open_array(&writer, "steps");
    for (size_t index = 0; index < COMPOSITIONS; index++) put_step(&writer, s, index);
    pm_json_close_array(&writer);
    pm_json_close_object(&writer);
    return pm_json_print(&writer, err);
}

int pm_bench_costs(int argc, char **argv) {
    session s = {.options.training = true, .repeats = 1};
    int device = PM_DEVICE_AUTO, recompute = PM_RECOMPUTE_AUTO, precision = PM_PRECISION_BF16;
    bool json = false;
    const pm_option options[] = {
        {"model", PM_OPTION_CHOICE, &s.calibration.choice.size,
         .help = "The size (default: 130m; on the CPU, tiny).", .choices = pm_model_size_names,
         .given = &s.calibration.choice.size_given},
        PM_ARCH_OPTIONS(s.calibration.choice),
        {"micro-tokens", PM_OPTION_INT, &s.options.micro_tokens, "N",
         "Tokens in a micro-batch (default: chosen to fit).", .min = 1, .max = 1 << 26},
        {"recompute", PM_OPTION_CHOICE, &recompute, .help = "As in pm-train (default: auto).",
         .choices = pm_recompute_choices},
        {"precision", PM_OPTION_CHOICE, &precision, .help = "As in pm-train (default: bf16).",
         .choices = pm_precision_choices},
        {"repeats", PM_OPTION_INT, &s.repeats, "N", "Times that each step is taken (default: 1).",
         .min = 1, .max = 1000},
        {"seed", PM_OPTION_INT, &s.seed, "N", "Chooses the lengths (default: 0).", .max = 1e15},
        {"device", PM_OPTION_CHOICE, &device, .help = "Where to run (default: auto).",
         .choices = pm_device_choices},
        {"json", PM_OPTION_FLAG, &json,
         .help = "Print one JSON object, which pm-bench simulate reads."},
        {0},
    };
    const pm_command command = {
        .name = "pm-bench costs",
        .summary = "Fits the step planner's cost model to steps timed on one device, and tries it "
                   "on others.",
        .example = "pm-bench costs --model 1.4b --json > costs.json",
        .options = options,
    };
    int status;
    if (!pm_parse_options(&command, argc, argv, NULL, &status)) return status;
    pm_error err;
    s.options.recompute = (pm_recompute)recompute;
    s.options.fp8 = precision == PM_PRECISION_FP8;
    if (!pm_check_model_choice(&s.calibration.choice, &err))
        return pm_print_error(command.name, &err);
    s.device = pm_device_open((pm_device_choice)device, 0, &err);
    if (s.device) s.device = pm_profile_open(s.device, &err);
    if (s.device) pm_profile_record(s.device, false);
    bool ok = s.device && calibrate(&s, &err);
    if (ok && json)
        ok = print_json(&s, &err);
    else if (ok)
        print_table(&s);
    free(s.ids);
    pm_device_close(s.device);
    return ok ? PM_EXIT_DONE : pm_print_error(command.name, &err);
}
