// pm-train: trains a Mamba model on pack stores.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/options.h"
#include "common/progress.h"
#include "common/signals.h"
#include "train/engine/engine.h"
#include "train/engine/precision.h"
#include "train/hub/formats/numbers.h"
#include "train/ranks/agreement.h"
#include "train/run/schedule.h"
#include "train/run/train.h"

static pm_train_options asked;
static bool as_json, alone;
static double rank_timeout_minutes = 30;

static const pm_option option_table[] = {
    {"output", PM_OPTION_PATH, &asked.output, "DIR", "The run's folder.", 'o', .required = true},

    PM_ARCH_OPTIONS(asked.model),
    {"model", PM_OPTION_CHOICE, &asked.model.size, NULL,
     "A published size; the last three are Mamba-2's (default: 130m on a GPU, tiny on the CPU).",
     .choices = pm_model_size_names, .given = &asked.model.size_given},
    {"layers", PM_OPTION_INT, &asked.model.layers, "N", "The depth of a size of your own.",
     .min = 1},
    {"width", PM_OPTION_INT, &asked.model.width, "N", "Its width, a multiple of 32.", .min = 1},
    {"init", PM_OPTION_PATH, &asked.init, "DIR|NAME",
     .help = "Start from this model: a folder, or a name in the local Hugging Face cache."},
    {"lora", PM_OPTION_INT, &asked.lora_rank, "RANK",
     "Freeze the --init model, and train LoRA adapters of this rank, such as 16.", .min = 1,
     .max = 1024},
    {"lora-alpha", PM_OPTION_REAL, &asked.lora_alpha, "X",
     "An adapter's output is scaled by this over its rank (default: twice the rank).", .min = 1e-6,
     .max = 1e6},
    {"lora-targets", PM_OPTION_TEXT, &asked.lora_targets, "NAME,...",
     .help = "The projections to adapt, such as in_proj, or all (default: all the large ones)."},
    {"from", PM_OPTION_PATH, &asked.from, "CHECKPOINT",
     .help = "Branch from this checkpoint, keeping its optimizer state, its place in the data and "
             "the recipe's options that are not given."},

    {"weights", PM_OPTION_TEXT, &asked.weights, "W,W...",
     .help = "Each store's share of the tokens (default: all stores are shuffled together)."},
    {"val-store", PM_OPTION_LIST, &asked.validation_stores, "FILE",
     .help =
         "Validate on this pack store; may repeat (default: the stores' own validation splits)."},
    {"steps", PM_OPTION_INT, &asked.steps, "N", "The run's length in optimizer steps.", .min = 1,
     .max = 1e12},
    {"epochs", PM_OPTION_AMOUNT, &asked.epochs, "X",
     "The run's length in epochs, such as 2 or 0.25 (default: 1).", .max = PM_MOST_EPOCHS},
    {"tokens", PM_OPTION_COUNT, &asked.tokens, "N", "The run's length in tokens, such as 300B.",
     .min = 1, .max = 1e18},
    {"batch-tokens", PM_OPTION_INT, &asked.batch_tokens, "N",
     "A step takes packs until it has this many tokens (default: 512K, halved until an epoch has "
     "100 steps).",
     .min = 1, .max = 1e12},
    {"seed", PM_OPTION_INT, &asked.seed, "N",
     .help = "For the starting weights and the order of the data (default: 0)."},

    {"lr", PM_OPTION_REAL, &asked.rate, "X",
     .help = "The peak learning rate (default: the published one, lowered for a smaller batch; "
             "5e-5 with --init, and 2e-4 with --lora)."},
    {"min-lr", PM_OPTION_REAL, &asked.final_rate, "X",
     .help = "The rate at the end of a decay (default: 1e-5, or a tenth of the peak if lower)."},
    {"schedule", PM_OPTION_CHOICE, &asked.schedule, NULL,
     "The rate after the warm-up; wsd holds it, then decays linearly (default: cosine).",
     .choices = pm_schedule_choices},
    {"warmup", PM_OPTION_AMOUNT, &asked.warmup, "X",
     "Steps in which the rate rises to its peak; below 1, a share of the run (default: a tenth).",
     .max = 1e12},
    {"decay-steps", PM_OPTION_INT, &asked.decay_steps, "N",
     "The length of wsd's decay (default: a fifth of the run).", .max = 1e12},
    {"weight-decay", PM_OPTION_REAL, &asked.weight_decay, "X",
     .help = "AdamW's decay, on projections and convolutions (default: 0.1)."},
    {"clip", PM_OPTION_REAL, &asked.clip_norm, "X",
     .help = "The largest gradient norm; 0 for no limit (default: 1)."},
    {"beta1", PM_OPTION_REAL, &asked.beta1, "X", "AdamW's first beta (default: 0.9).", .max = 1},
    {"beta2", PM_OPTION_REAL, &asked.beta2, "X", "AdamW's second beta (default: 0.95).", .max = 1},
    {"epsilon", PM_OPTION_REAL, &asked.epsilon, "X", "AdamW's epsilon (default: 1e-8).",
     .min = 1e-30},
    {"moments", PM_OPTION_CHOICE, &asked.moments, NULL,
     "AdamW's state; bf16 takes half the memory (default: fp32).", .choices = pm_moments_choices},
    {"max-skipped", PM_OPTION_INT, &asked.most_skipped, "N",
     "Stop after this many steps in a row that are not finite (default: 5).", .min = 1},

    {"device", PM_OPTION_CHOICE, &asked.device, NULL,
     "Where to train (default: auto, the GPU if there is one).", .choices = pm_device_choices},
    {"precision", PM_OPTION_CHOICE, &asked.precision, NULL,
     "Of the large products in training; fp8 needs an H100 or H200, and a resume may change it "
     "(default: the checkpoint's, or bf16).",
     .choices = pm_precision_choices},
    {"micro-tokens", PM_OPTION_INT, &asked.micro_tokens, "N",
     "Tokens on a device at once; changes results only by rounding (default: chosen to fit).",
     .min = 1, .max = INT32_MAX},
    {"recompute", PM_OPTION_CHOICE, &asked.recompute, NULL,
     "What to compute twice to save memory (default: auto, the fastest plan that fits).",
     .choices = pm_recompute_choices},
    {"memory-limit", PM_OPTION_BYTES, &asked.memory_limit_bytes, "SIZE",
     "The most to take of a device, such as 16GiB (default: what is free).", .min = 1},
    {"alone", PM_OPTION_FLAG, &alone,
     .help = "Join no other task of mpirun or srun: each is a run of its own, as in a sweep."},
    {"rank-timeout", PM_OPTION_REAL, &rank_timeout_minutes, "MINUTES",
     .help = "End a job on several ranks when nothing has moved for this long; 0 for never "
             "(default: 30)."},

    {"save", PM_OPTION_CHOICE, &asked.save, NULL,
     "Write checkpoints and the model, the model alone, or neither (default: all).",
     .choices = pm_save_choices},
    {"save-dtype", PM_OPTION_CHOICE, &asked.save_type, NULL,
     "The weights' type in model/ and best/ (default: fp32).", .choices = pm_number_type_choices},
    {"save-every", PM_OPTION_INT, &asked.save_every, "N",
     .help = "Write a checkpoint every N steps (default: 0, by the clock only)."},
    {"save-minutes", PM_OPTION_REAL, &asked.save_minutes, "X",
     .help = "Write a checkpoint when the last is this old; 0 for never (default: 30)."},
    {"keep", PM_OPTION_INT, &asked.keep, "N", "Checkpoints to keep (default: 3).", .min = 1},
    {"eval-every", PM_OPTION_INT, &asked.eval_every, "N",
     .help = "Validate every N steps; 0 for only at the end (default: a tenth of the run)."},
    {"log-every", PM_OPTION_INT, &asked.log_every, "N",
     .help = "Print a line every N steps; 0 for never (default: a tenth of the run)."},

    {"profile", PM_OPTION_FLAG, &asked.profile,
     .help = "Time each operator, into the profile table of run.db; steps take a little longer."},
    {"dry-run", PM_OPTION_FLAG, &asked.dry_run,
     .help = "Print the plan, with its steps, memory, disk and estimated time, and write nothing."},
    {"gpu", PM_OPTION_TEXT, &asked.planned_gpu, "CARD|SIZE",
     .help = "With --dry-run, plan for h100, h200, b200, a100-40gb, a100-80gb, l40s or a size such "
             "as 24GiB (default: this machine's)."},
    {"ranks", PM_OPTION_INT, &asked.planned_ranks, "N",
     "With --dry-run, plan for this many ranks (default: those of this launch).", .min = 1,
     .max = 1 << 14},
    {"force", PM_OPTION_FLAG, &asked.force, .help = "Delete the folder's run and start over."},
    {"json", PM_OPTION_FLAG, &as_json, .help = "Print the summary as JSON."},
    {0},
};

// The options in which the ranks of one launch may differ.
static const char *const own_options[] = {"device",    "memory-limit", "rank-timeout",
                                          "log-every", "json",         NULL};

static const pm_command command = {
    .name = "pm-train",
    .summary = "Train a Mamba model on pack stores.",
    .operands = "PACKS...",
    .min_operands = 1,
    .max_operands = -1,
    .details =
        "The folder gets model/ (a Hugging Face folder), with --lora also adapter/ (PEFT's), "
        "checkpoints/, run.db and "
        "TensorBoard events. Ctrl-C, SIGTERM, SIGHUP, SIGUSR1 or a closed pipe save a checkpoint "
        "and stop. The "
        "same command resumes, and with more --steps, --epochs or --tokens extends a finished run. "
        "For several GPUs, launch it with mpirun or srun, one rank a GPU.",
    .example = "pm-train -o run/ --model 130m --epochs 2 packs.db",
    .options = option_table,
};

// So that messages say run/model, not run//model.
static void trim_slashes(char *path) {
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/'; length--)
        path[length - 1] = 0;
}

// Neither MPI nor exit() is safe beside a thread that is stuck. The launcher ends the other ranks.
static void give_up(const pm_error *err) {
    _exit(pm_print_error(command.name, err));
}

static pm_ranks *open_ranks(pm_error *err) {
    const pm_launch launch = {alone, give_up, 60 * rank_timeout_minutes};
    if (!asked.planned_ranks && !asked.planned_gpu) return pm_ranks_open(&launch, err);
    const int count = (int)PM_MAX(asked.planned_ranks, 1);
    return pm_ranks_imagine(count, (int)PM_MIN(count, pm_usual_cluster.gpus_per_node), err);
}

int main(int argc, char **argv) {
    asked = pm_train_defaults();
    pm_operands stores;
    int status = PM_EXIT_DONE;
    if (!pm_parse_options(&command, argc, argv, &stores, &status)) return status;
    asked.stores = stores.items;
    asked.store_count = (size_t)stores.count;
    trim_slashes((char *)asked.output); // it points into argv
    if (asked.from) trim_slashes((char *)asked.from);

    pm_error err;
    pm_catch_stop_signals();
    pm_ranks *ranks = open_ranks(&err);
    if (!ranks) return pm_print_error(command.name, &err);
    bool speaks = pm_ranks_index(ranks) == 0, all_ranks_failed = false;
    if (!speaks) pm_set_note_command(NULL);

    static pm_train_summary summary;
    if (!pm_ranks_check_options(ranks, option_table, own_options, &all_ranks_failed, &err) ||
        !pm_train(&asked, ranks, &summary, &all_ranks_failed, &err) ||
        (speaks && !pm_summary_print(&summary, asked.output, as_json, &err))) {
        if (!all_ranks_failed) pm_ranks_name_in(ranks, &err);
        status = speaks || !all_ranks_failed ? pm_print_error(command.name, &err) : err.status;
        if (!all_ranks_failed) {
            pm_ranks_abort(ranks, status);
            return status;
        }
    }
    free(summary.stores);
    pm_ranks_close(ranks);
    return status;
}
