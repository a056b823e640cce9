// pm-bench simulate: the real step planner on many GPUs that exist only in the cost model.
#include "tools/bench/simulate.h"

#include <stdio.h>

#include "common/progress.h"
#include "tools/bench/lists.h"

enum { MOST_GPUS = 1 << 14, DEFAULT_SIZE = 4, DEFAULT_MICRO_TOKENS = 16384 };

typedef struct {
    const char *costs_path, *store;
    int mix;
    bool json;
    pm_list gpus;
    pm_workload_size size;
    pm_calibration calibration;
    pm_cluster cluster;
} settings;

static void print_table(const settings *s, const char *lengths, const pm_simulation *rows) {
    printf("Simulated, not measured: %s, lengths \"%s\", %s tokens a step, micro-batches of %s, %s "
           "costs.\n"
           "%d GPUs a node at %.0f GB/s, %.0f GB/s a GPU between nodes, %.0f us a message.\n\n",
           pm_model_choice_name(&s->calibration.choice), lengths,
           pm_show_count((int64_t)rows->tokens).text,
           pm_show_count(s->calibration.micro_tokens).text, s->costs_path ? "measured" : "built-in",
           (int)s->cluster.gpus_per_node, s->cluster.node_bytes_per_second / 1e9,
           s->cluster.network_bytes_per_second / 1e9, s->cluster.latency_seconds * 1e6);
    printf("%55s  %s\n", "", "----------- speed-up over -----------");
    printf("%5s %8s %12s %7s %10s %8s  %8s %11s %16s\n", "GPUs", "step ms", "tokens/s", "spread",
           "imbalance", "planning", "static", "whole docs", "best fixed group");
    for (const pm_simulation *row = rows; row < rows + s->gpus.count; row++)
        printf("%5d %8.1f %12s %7.1f %9.1f%% %7.2f%%  %7.2fx %10.2fx %7.2fx (%5d)\n", row->gpus,
               1e3 * row->seconds, pm_show_count((int64_t)(row->tokens / row->seconds)).text,
               row->spread_documents, 100 * (row->slowest_over_mean - 1),
               100 * row->planning_seconds / row->seconds, row->static_seconds / row->seconds,
               row->whole_seconds / row->seconds, row->fixed_seconds / row->seconds,
               row->fixed_ranks);
    for (size_t i = 0; s->calibration.costs.pair > 0 && i < s->gpus.count; i++)
        printf("%sOn %d GPUs, balancing by time is %.3fx as fast as by tokens.\n", i ? "" : "\n",
               rows[i].gpus, rows[i].by_tokens_seconds / rows[i].seconds);
}

static void put_row(pm_json_writer *writer, const pm_simulation *row) {
    pm_json_open_object(writer, NULL);
    pm_json_put_int(writer, "gpus", row->gpus);
    pm_json_put_real(writer, "step_tokens", row->tokens);
    pm_json_put_real(writer, "step_seconds", row->seconds);
    pm_json_put_real(writer, "spread_documents", row->spread_documents);
    pm_json_put_real(writer, "slowest_over_mean", row->slowest_over_mean);
    pm_json_put_real(writer, "planning_seconds", row->planning_seconds);
    pm_json_put_real(writer, "static_packing_seconds", row->static_seconds);
    pm_json_put_real(writer, "whole_documents_seconds", row->whole_seconds);
    pm_json_put_real(writer, "fixed_group_seconds", row->fixed_seconds);
    pm_json_put_int(writer, "fixed_group_gpus", row->fixed_ranks);
    pm_json_put_real(writer, "by_tokens_seconds", row->by_tokens_seconds);
    pm_json_close_object(writer);
}

static bool print_json(const settings *s, const char *lengths, const pm_simulation *rows,
                       pm_error *err) {
    pm_json_writer writer = {0};
    pm_json_open_object(&writer, NULL);
    pm_json_put_bool(&writer, "simulated", true);
    pm_json_put_text(&writer, "mix", lengths);
    pm_put_calibration(&writer, &s->calibration);
    pm_json_put_int(&writer, "gpus_per_node", s->cluster.gpus_per_node);
    pm_json_put_real(&writer, "node_bytes_per_second", s->cluster.node_bytes_per_second);
    pm_json_put_real(&writer, "network_bytes_per_second", s->cluster.network_bytes_per_second);
    pm_json_put_real(&writer, "latency_seconds", s->cluster.latency_seconds);
    pm_json_open_array(&writer, "results");
    for (size_t i = 0; i < s->gpus.count; i++) put_row(&writer, &rows[i]);
    pm_json_close_array(&writer);
    pm_json_close_object(&writer);
    return pm_json_print(&writer, err);
}

static bool choose_costs(settings *s, pm_error *err) {
    const int64_t micro_tokens = s->calibration.micro_tokens;
    const pm_model_choice *choice = &s->calibration.choice;
    if (s->costs_path) {
        if (choice->size_given || choice->arch_given || choice->config)
            return pm_fail_usage(
                err,
                "the --costs file names its own model: leave out --model, --arch and --config");
        if (!pm_read_calibration(s->costs_path, &s->calibration, err)) return false;
    } else {
        if (!pm_check_model_choice(choice, err) ||
            !pm_choose_model(choice, 0, &s->calibration.model, err))
            return false;
        s->calibration.costs = pm_costs_of(&s->calibration.model, true, false);
        s->calibration.micro_tokens = DEFAULT_MICRO_TOKENS;
    }
    if (micro_tokens > 0) s->calibration.micro_tokens = micro_tokens;
    if (pm_model_needs_whole_documents(&s->calibration.model))
        s->size.longest = s->calibration.micro_tokens;
    return true;
}

static bool run(settings *s, pm_error *err) {
    pm_workload workload = {0};
    pm_simulation rows[PM_MAX_LIST_ITEMS] = {0};
    bool ok = pm_parse_numbers(&s->gpus, "gpus", 1, MOST_GPUS, err) && choose_costs(s, err) &&
              (s->store ? pm_workload_of_store(s->store, s->size, &workload, err)
                        : pm_workload_of_mix((pm_mix)s->mix, s->size, &workload, err));
    for (size_t i = 0; ok && i < s->gpus.count; i++)
        ok = pm_simulate(&s->calibration, &s->cluster, &workload, (int)s->gpus.items[i], &rows[i],
                         err);
    if (ok && s->json)
        ok = print_json(s, workload.name, rows, err);
    else if (ok)
        print_table(s, workload.name, rows);
    pm_workload_free(&workload);
    return ok;
}

int pm_bench_simulate(int argc, char **argv) {
    settings s = {.mix = PM_MIX_TAIL,
                  .gpus.text = "8,16,32,64,128,256,512,1024",
                  .size = {.steps = 20, .batch_tokens = 4 << 20},
                  .calibration.choice.size = DEFAULT_SIZE,
                  .cluster = pm_usual_cluster};
    double node_gbs = s.cluster.node_bytes_per_second / 1e9;
    double network_gbs = s.cluster.network_bytes_per_second / 1e9;
    double latency_us = s.cluster.latency_seconds * 1e6;
    const pm_option options[] = {
        {"gpus", PM_OPTION_TEXT, (void *)&s.gpus.text, "LIST",
         .help = "Numbers of GPUs (default: 8,16,...,1024)."},
        {"mix", PM_OPTION_CHOICE, &s.mix, .help = "The lengths to draw (default: tail).",
         .choices = pm_mix_names},
        {"store", PM_OPTION_PATH, (void *)&s.store, "FILE",
         .help = "Take the first steps of this pack store instead."},
        {"costs", PM_OPTION_PATH, (void *)&s.costs_path, "FILE",
         .help = "What pm-bench costs --json measured (default: the built-in costs of an H100)."},
        {"model", PM_OPTION_CHOICE, &s.calibration.choice.size,
         .help = "The size, without --costs (default: 1.4b).", .choices = pm_model_size_names,
         .given = &s.calibration.choice.size_given},
        PM_ARCH_OPTIONS(s.calibration.choice),
        {"micro-tokens", PM_OPTION_INT, &s.calibration.micro_tokens, "N",
         "Tokens in a micro-batch (default: as in --costs, or 16K).", .min = 1, .max = 1 << 26},
        {"batch-tokens", PM_OPTION_INT, &s.size.batch_tokens, "N",
         "Tokens in a step (default: 4M).", .min = 1, .max = 1 << 30},
        {"steps", PM_OPTION_INT, &s.size.steps, "N", "How many steps (default: 20).", .min = 1,
         .max = 100000},
        {"seed", PM_OPTION_INT, &s.size.seed, "N", .help = "Chooses the lengths (default: 0)."},
        {"gpus-per-node", PM_OPTION_INT, &s.cluster.gpus_per_node, "N",
         "GPUs in a node (default: 8).", .min = 1, .max = MOST_GPUS},
        {"node-speed", PM_OPTION_REAL, &node_gbs, "GB/S",
         "Between the GPUs of a node, each way (default: 360).", .min = 1e-3, .max = 1e6},
        {"network-speed", PM_OPTION_REAL, &network_gbs, "GB/S",
         "Between nodes, for each GPU, each way (default: 45).", .min = 1e-3, .max = 1e6},
        {"latency", PM_OPTION_REAL, &latency_us, "US",
         "Microseconds for one message (default: 15).", .max = 1e6},
        {"json", PM_OPTION_FLAG, &s.json, .help = "Print the results as one JSON object."},
        {0},
    };
    const pm_command command = {
        .name = "pm-bench simulate",
        .summary = "Runs the step planner for many GPUs, and times its plans by a cost model. "
                   "Needs no GPU.",
        .details =
            "Imbalance is how far the slowest rank lies above the mean. Planning is the planner's "
            "processor time, as a share of the step. The rivals are documents packed as they come "
            "and dealt in turn (static), whole documents dealt to level the ranks, and long "
            "documents spread over groups of the one size that turns out best. For a model with "
            "attention, a mix's lengths are clipped to a micro-batch.",
        .example = "pm-bench costs --model 1.4b --json > costs.json\n"
                   "pm-bench simulate --costs costs.json --store packs.db --gpus 8,64",
        .options = options,
    };
    int status;
    if (!pm_parse_options(&command, argc, argv, NULL, &status)) return status;
    s.cluster.node_bytes_per_second = node_gbs * 1e9;
    s.cluster.network_bytes_per_second = network_gbs * 1e9;
    s.cluster.latency_seconds = latency_us * 1e-6;
    pm_error err;
    return run(&s, &err) ? PM_EXIT_DONE : pm_print_error(command.name, &err);
}
