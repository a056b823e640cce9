// pm-bench lengths: lets another trainer be timed or trained on the same documents.
#include "common/json.h"
#include "common/options.h"
#include "tools/bench/commands.h"
#include "tools/bench/workload.h"

static bool print_lengths(const pm_workload *workload, pm_error *err) {
    pm_json_writer writer = {0};
    pm_json_open_object(&writer, NULL);
    pm_json_put_text(&writer, "mix", workload->name);
    pm_json_open_array(&writer, "steps");
    for (size_t i = 0; i < workload->count;) {
        size_t step = workload->documents[i].step;
        pm_json_open_array(&writer, NULL);
        for (; i < workload->count && workload->documents[i].step == step; i++)
            pm_json_put_int(&writer, NULL, workload->documents[i].length);
        pm_json_close_array(&writer);
    }
    pm_json_close_array(&writer);
    pm_json_close_object(&writer);
    return pm_json_print(&writer, err);
}

static void put_tokens(pm_json_writer *writer, const char *key, const int32_t *tokens,
                       int64_t count) {
    pm_json_open_array(writer, key);
    for (int64_t i = 0; i < count; i++) pm_json_put_int(writer, NULL, tokens[i]);
    pm_json_close_array(writer);
}

static bool print_documents(void *context, const pm_store_step *step, pm_error *err) {
    (void)context;
    pm_json_writer writer = {0};
    pm_json_open_array(&writer, NULL);
    for (size_t i = 0; i < step->documents->count; i++) {
        const pm_document *document = &step->documents->items[i];
        pm_json_open_object(&writer, NULL);
        put_tokens(&writer, "ids", document->ids, document->length);
        put_tokens(&writer, "targets", document->targets, document->length);
        pm_json_close_object(&writer);
    }
    pm_json_close_array(&writer);
    return pm_json_print(&writer, err);
}

static bool run(pm_mix mix, const char *store, bool with_ids, pm_workload_size size,
                pm_error *err) {
    if (with_ids)
        return store ? pm_visit_store_steps(store, size, print_documents, NULL, err)
                     : pm_fail_usage(err, "--ids needs --store");
    pm_workload workload = {0};
    bool ok = store ? pm_workload_of_store(store, size, &workload, err)
                    : pm_workload_of_mix(mix, size, &workload, err);
    ok = ok && print_lengths(&workload, err);
    pm_workload_free(&workload);
    return ok;
}

int pm_bench_lengths(int argc, char **argv) {
    int mix = PM_MIX_PAPER;
    const char *store = NULL;
    bool with_ids = false;
    pm_workload_size size = {.steps = 3, .batch_tokens = 1 << 18};
    const pm_option options[] = {
        {"mix", PM_OPTION_CHOICE, &mix, .help = "The lengths to draw (default: paper).",
         .choices = pm_mix_names},
        {"store", PM_OPTION_PATH, &store, "FILE", .help = "Take this pack store's instead."},
        {"ids", PM_OPTION_FLAG, &with_ids,
         .help = "With --store, print each step as a line: its documents' ids and targets."},
        {"batch-tokens", PM_OPTION_INT, &size.batch_tokens, "N",
         "Tokens in a step (default: 256K).", .min = 1, .max = 1 << 30},
        {"steps", PM_OPTION_INT, &size.steps, "N", "How many steps (default: 3).", .min = 1,
         .max = 100000},
        {"seed", PM_OPTION_INT, &size.seed, "N", .help = "Chooses the lengths (default: 0)."},
        {0},
    };
    const pm_command command = {
        .name = "pm-bench lengths",
        .summary = "Prints as JSON the document lengths of each step that pm-bench would time.",
        .example = "pm-bench lengths --mix paper --batch-tokens 64K --steps 2",
        .options = options,
    };
    int status;
    if (!pm_parse_options(&command, argc, argv, NULL, &status)) return status;
    pm_error err;
    return run((pm_mix)mix, store, with_ids, size, &err) ? PM_EXIT_DONE
                                                         : pm_print_error(command.name, &err);
}
