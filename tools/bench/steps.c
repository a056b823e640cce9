// pm-bench: one trial for each combination of the values that the options list.
#include "common/memory.h"
#include "tools/bench/commands.h"
#include "tools/bench/lists.h"
#include "tools/bench/results.h"
#include "train/hub/choice.h"
#include "train/hub/peft/names.h"
#include "train/run/options.h"

#define MOST_STEP_TOKENS (INT64_C(1) << 30)
enum { MOST_WORKLOADS = 2 * PM_MAX_LIST_ITEMS + 1 };

typedef struct {
    pm_list models, mixes, document_tokens, modes, micro_tokens, head_tokens, recomputes,
        precisions;
    const char *store, *lora_targets;
    pm_workload_size size;
    pm_model_choice choice; // but for its size, which `models` lists
    int64_t vocab_size, memory_limit_bytes, lora_rank;
    int device, moments;
    bool no_breakdown, json;

    pm_workload workloads[MOST_WORKLOADS];
    size_t workload_count;
} suite;

static pm_model_choice choice_at(const suite *s, size_t index) {
    pm_model_choice choice = s->choice;
    choice.size = (int)s->models.items[index];
    return choice;
}

static bool check_models(const suite *s, pm_error *err) {
    for (size_t i = 0; i < PM_MAX(s->models.count, 1); i++) {
        const pm_model_choice choice = choice_at(s, i);
        if (!pm_check_model_choice(&choice, err)) return false;
    }
    return true;
}

static bool parse_lists(suite *s, pm_error *err) {
    if (!s->mixes.text && !s->document_tokens.text && !s->store) s->mixes.text = "paper";
    if (s->lora_targets && !s->lora_rank)
        return pm_fail_usage(err, "--lora-targets needs --lora RANK");
    s->choice.size_given = s->models.text != NULL;
    return pm_parse_choices(&s->models, "model", pm_model_size_names, err) &&
           check_models(s, err) && pm_parse_choices(&s->mixes, "mix", pm_mix_names, err) &&
           pm_parse_numbers(&s->document_tokens, "document-tokens", 1, MOST_STEP_TOKENS, err) &&
           pm_parse_choices(&s->modes, "mode", pm_mode_names, err) &&
           pm_parse_numbers(&s->micro_tokens, "micro-tokens", 0, MOST_STEP_TOKENS, err) &&
           pm_parse_numbers(&s->head_tokens, "head-tokens", 0, MOST_STEP_TOKENS, err) &&
           pm_parse_choices(&s->recomputes, "recompute", pm_recompute_choices, err) &&
           pm_parse_choices(&s->precisions, "precision", pm_precision_choices, err);
}

static bool fit_defaults(suite *s, bool is_gpu, pm_error *err) {
    if (!s->size.batch_tokens) s->size.batch_tokens = is_gpu ? 1 << 18 : 1 << 12;
    if (!s->models.text) s->models.text = is_gpu ? "130m" : "tiny";
    return pm_parse_choices(&s->models, "model", pm_model_size_names, err);
}

static pm_workload *new_workload(suite *s) {
    return &s->workloads[s->workload_count++];
}

static bool make_workloads(suite *s, pm_error *err) {
    for (size_t i = 0; i < s->mixes.count; i++)
        if (!pm_workload_of_mix((pm_mix)s->mixes.items[i], s->size, new_workload(s), err))
            return false;
    for (size_t i = 0; i < s->document_tokens.count; i++) {
        pm_workload_size size = {s->size.steps, .batch_tokens = s->document_tokens.items[i]};
        if (!pm_workload_of_document(size, new_workload(s), err)) return false;
    }
    return !s->store || pm_workload_of_store(s->store, s->size, new_workload(s), err);
}

// Takes one digit off a number whose digits have different bases.
static size_t next_digit(size_t *number, size_t base) {
    size_t digit = *number % base;
    *number /= base;
    return digit;
}

static bool add_lora(const suite *s, pm_model *model, pm_error *err) {
    if (!s->lora_rank) return true;
    model->lora = pm_default_lora(model, s->lora_rank);
    return (!s->lora_targets || pm_choose_lora_targets(model, s->lora_targets, err)) &&
           pm_model_check(model, err);
}

static bool find_trial(const suite *s, size_t index, pm_trial *trial, pm_error *err) {
    *trial = (pm_trial){.memory_limit_bytes = s->memory_limit_bytes,
                        .breakdown = !s->no_breakdown,
                        .bf16_moments = s->moments == PM_MOMENTS_BF16};
    trial->precision = (pm_precision)s->precisions.items[next_digit(&index, s->precisions.count)];
    trial->head_tokens = s->head_tokens.items[next_digit(&index, s->head_tokens.count)];
    trial->micro_tokens = s->micro_tokens.items[next_digit(&index, s->micro_tokens.count)];
    trial->recompute = (pm_recompute)s->recomputes.items[next_digit(&index, s->recomputes.count)];
    trial->mode = (pm_mode)s->modes.items[next_digit(&index, s->modes.count)];
    trial->workload = &s->workloads[next_digit(&index, s->workload_count)];

    const pm_model_choice choice = choice_at(s, index);
    trial->model_name = pm_model_choice_name(&choice);
    return pm_choose_model(&choice, s->vocab_size ? s->vocab_size : trial->workload->vocab_size,
                           &trial->model, err) &&
           add_lora(s, &trial->model, err);
}

// One that does not fit is no reason to lose the others.
static bool run_trials(const suite *s, const pm_machine *machine, pm_error *err) {
    size_t count = s->models.count * s->workload_count * s->modes.count * s->recomputes.count *
                   s->micro_tokens.count * s->head_tokens.count * s->precisions.count;
    size_t failures = 0;
    pm_results results = pm_results_begin(machine, s->json);
    for (size_t index = 0; index < count; index++) {
        pm_trial trial;
        pm_trial_result result;
        if (find_trial(s, index, &trial, err) && pm_run_trial(machine, &trial, &result, err)) {
            pm_results_add_trial(&results, &trial, &result);
        } else {
            pm_results_add_failure(&results, &trial, err);
            failures++;
        }
    }
    return pm_results_end(&results, err) &&
           (failures == 0 || pm_fail(err, "%zu of %zu measurements failed", failures, count));
}

static bool run_suite(suite *s, pm_error *err) {
    pm_machine machine = {0};
    bool ok = parse_lists(s, err) && pm_machine_open((pm_device_choice)s->device, &machine, err) &&
              fit_defaults(s, machine.device->is_gpu, err) && make_workloads(s, err) &&
              run_trials(s, &machine, err);
    for (size_t i = 0; i < s->workload_count; i++) pm_workload_free(&s->workloads[i]);
    pm_device_close(machine.device);
    return ok;
}

int pm_bench_steps(int argc, char **argv) {
    suite s = {.modes = {.text = "packed"},
               .micro_tokens = {.text = "0"},
               .head_tokens = {.text = "0"},
               .recomputes = {.text = "auto"},
               .precisions = {.text = "bf16"},
               .size = {.steps = 3}};
    const pm_option options[] = {
        {"model", PM_OPTION_TEXT, &s.models.text, "LIST",
         .help = "Of tiny, 130m, 370m, 790m, 1.4b and 2.8b, or Mamba-2's 780m, 1.3b and "
                 "2.7b (default: 130m; on the CPU, tiny)."},
        PM_ARCH_OPTIONS(s.choice),
        {"layers", PM_OPTION_INT, &s.choice.layers, "N", "With --width, a model of another size.",
         .min = 1, .max = 4096},
        {"width", PM_OPTION_INT, &s.choice.width, "N", "See --layers.", .min = 1, .max = 65536},
        {"vocab-size", PM_OPTION_INT, &s.vocab_size, "N",
         "The number of ids (default: the store's, or 50277).", .min = 1, .max = 1 << 24},
        {"lora", PM_OPTION_INT, &s.lora_rank, "RANK",
         "Freeze the model, and train LoRA adapters of this rank.", .min = 1},
        {"lora-targets", PM_OPTION_TEXT, &s.lora_targets, "NAME,...",
         .help = "The matrices that get adapters (default: all large projections)."},
        {"moments", PM_OPTION_CHOICE, &s.moments, .help = "AdamW's state (default: fp32).",
         .choices = pm_moments_choices},
        {"precision", PM_OPTION_TEXT, &s.precisions.text, "LIST",
         .help = "Of bf16 and fp8, for the large products (default: bf16)."},
        {"mix", PM_OPTION_TEXT, &s.mixes.text, "LIST",
         .help = "Of chat (8 to 1,024 tokens), paper (57 to 2,048), dense (all 2,048), long "
                 "(16K to 128K) and tail (1 to 1M) (default: paper)."},
        {"document-tokens", PM_OPTION_TEXT, &s.document_tokens.text, "LIST",
         .help = "Steps of one document of this length."},
        {"store", PM_OPTION_PATH, &s.store, "FILE",
         .help = "The lengths of the first steps that pm-train would take from this pack store."},
        {"mode", PM_OPTION_TEXT, &s.modes.text, "LIST",
         .help = "Of packed, padded (batches of 16) and single (16 steps of one document) "
                 "(default: packed)."},
        {"micro-tokens", PM_OPTION_TEXT, &s.micro_tokens.text, "LIST",
         .help = "Tokens in a micro-batch (default: 0, chosen to fit)."},
        {"head-tokens", PM_OPTION_TEXT, &s.head_tokens.text, "LIST",
         .help = "Tokens whose logits exist at once (default: 0, chosen by the vocabulary)."},
        {"recompute", PM_OPTION_TEXT, &s.recomputes.text, "LIST",
         .help = "Of auto, none, inner and layer (default: auto)."},
        {"memory-limit", PM_OPTION_BYTES, &s.memory_limit_bytes, "SIZE",
         "The most to take of the device (default: what is free).", .min = 1},
        {"batch-tokens", PM_OPTION_INT, &s.size.batch_tokens, "N",
         "Real tokens in a step (default: 256K; on the CPU, 4K).", .min = 1,
         .max = MOST_STEP_TOKENS},
        {"steps", PM_OPTION_INT, &s.size.steps, "N", "Timed steps, after a warm-up (default: 3).",
         .min = 1, .max = 100000},
        {"seed", PM_OPTION_INT, &s.size.seed, "N", .help = "Chooses the lengths (default: 0)."},
        {"no-breakdown", PM_OPTION_FLAG, &s.no_breakdown,
         .help = "Leave out the further step that times each operator."},
        {"device", PM_OPTION_CHOICE, &s.device, .help = "Where to run (default: auto).",
         .choices = pm_device_choices},
        {"json", PM_OPTION_FLAG, &s.json, .help = "Print the results as one JSON object."},
        {0},
    };
    const pm_command command = {
        .name = "pm-bench",
        .summary = "Times whole training steps, and each operator in them. Needs no data.",
        .details = "A LIST has commas between its values, and every combination is measured.\n\n"
                   "Subcommands, each with its own --help: `operators` times the scan, convolution "
                   "and norm alone; `lengths` prints a mix's lengths for another trainer; "
                   "`costs` fits the step planner's cost model; `simulate` plans for many GPUs.",
        .example = "pm-bench --model 130m,1.4b --mix paper,chat --mode packed,padded\n"
                   "pm-bench --model 130m --document-tokens 128K,1M --micro-tokens 32K --steps 1",
        .options = options,
    };
    int status;
    if (!pm_parse_options(&command, argc, argv, NULL, &status)) return status;
    pm_error err;
    return run_suite(&s, &err) ? PM_EXIT_DONE : pm_print_error(command.name, &err);
}
