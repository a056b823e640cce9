// pm-pack --dry-run: every strategy at every length, from the lengths alone.
#include <stdio.h>
#include <stdlib.h>

#include "common/json.h"
#include "common/memory.h"
#include "common/progress.h"
#include "pack/inputs.h"
#include "pack/summary.h"

typedef struct {
    pm_plan_options plan;
    int64_t packs, lower_bound, tokens, long_documents;
    double seconds;
} trial;

static bool run_trial(const pm_catalog *catalog, pm_long_policy policy, trial *result,
                      pm_error *err) {
    pm_layout layout = {0};
    double started = pm_seconds();
    bool ok =
        pm_pack_may_go_on(err) && pm_layout_make(catalog, &result->plan, policy, &layout, err);
    result->seconds = pm_seconds() - started;
    result->packs = layout.packs;
    result->tokens = layout.tokens;
    for (int split = 0; split < PM_SPLIT_COUNT; split++)
        result->lower_bound += pm_ceil_div(layout.splits[split].tokens, result->plan.capacity);
    for (size_t i = 0; i < catalog->count; i++)
        result->long_documents += catalog->lengths[i] > result->plan.capacity;
    pm_layout_free(&layout);
    return ok;
}

static pm_padding padding_of(const trial *result) {
    return pm_padding_of(result->packs, result->plan.capacity, result->tokens);
}

static void print_table(const pm_pack_inputs *inputs, const trial *trials, size_t count) {
    printf("%s documents, %s tokens; nothing was written\n\n",
           pm_show_count(inputs->documents).text, pm_show_count(inputs->tokens).text);
    printf("%10s  %-10s %13s %13s %10s %12s %8s\n", "length", "strategy", "packs", "lower bound",
           "padding", "too long", "time");
    for (const trial *result = trials; result < trials + count; result++)
        printf("%10s  %-10s %13s %13s %9.4f%% %12s %8s\n",
               pm_show_count(result->plan.capacity).text, pm_strategy_names[result->plan.strategy],
               pm_show_count(result->packs).text, pm_show_count(result->lower_bound).text,
               padding_of(result).percent, pm_show_count(result->long_documents).text,
               pm_show_duration(result->seconds).text);
}

static bool print_json(const pm_pack_inputs *inputs, const trial *trials, size_t count,
                       pm_error *err) {
    pm_json_writer json = {0};
    pm_json_open_object(&json, NULL);
    pm_json_put_int(&json, "documents", inputs->documents);
    pm_json_put_int(&json, "tokens", inputs->tokens);
    pm_json_put_int(&json, "missing_shards", inputs->missing_shards);
    pm_json_open_array(&json, "plans");
    for (const trial *result = trials; result < trials + count; result++) {
        pm_json_open_object(&json, NULL);
        pm_json_put_int(&json, "length", result->plan.capacity);
        pm_json_put_text(&json, "strategy", pm_strategy_names[result->plan.strategy]);
        pm_json_put_int(&json, "packs", result->packs);
        pm_json_put_int(&json, "lower_bound", result->lower_bound);
        pm_json_put_int(&json, "tokens", result->tokens);
        pm_json_put_int(&json, "padding", padding_of(result).tokens);
        pm_json_put_real(&json, "padding_percent", padding_of(result).percent);
        pm_json_put_int(&json, "long_documents", result->long_documents);
        pm_json_put_real(&json, "seconds", result->seconds);
        pm_json_close_object(&json);
    }
    pm_json_close_array(&json);
    pm_json_close_object(&json);
    return pm_json_print(&json, err);
}

bool pm_pack_compare(const pm_pack_options *options, const uint32_t *lengths, size_t length_count,
                     bool json, pm_error *err) {
    size_t count = length_count * PM_STRATEGY_COUNT;
    pm_pack_inputs inputs = {0};
    pm_catalog catalog = {0};
    trial *trials = pm_allocate(count, sizeof *trials, err);
    bool ok = trials && pm_inputs_open(&inputs, options->inputs, options->input_count, err) &&
              pm_inputs_catalog(&inputs, options->val, &catalog, err);
    for (size_t i = 0; ok && i < count; i++) {
        trials[i].plan = options->plan;
        trials[i].plan.capacity = lengths[i / PM_STRATEGY_COUNT];
        trials[i].plan.strategy = (pm_strategy)(i % PM_STRATEGY_COUNT);
        ok = run_trial(&catalog, options->long_documents, &trials[i], err);
    }
    if (ok && json)
        ok = print_json(&inputs, trials, count, err);
    else if (ok)
        print_table(&inputs, trials, count);
    pm_catalog_free(&catalog);
    pm_inputs_close(&inputs);
    free(trials);
    return ok;
}
