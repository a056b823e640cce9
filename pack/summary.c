#include "pack/summary.h"

#include <stdio.h>

#include "common/progress.h"
#include "common/terminal.h"
#include "schema/packs_inspect.h"

pm_padding pm_padding_of(int64_t packs, int64_t pack_length, int64_t tokens) {
    int64_t room = packs * pack_length;
    return (pm_padding){room - tokens,
                        room > 0 ? 100.0 * (double)(room - tokens) / (double)room : 0};
}

pm_split_totals pm_both_splits(const pm_packs_info *info) {
    const pm_split_totals *train = &info->splits[PM_SPLIT_TRAIN],
                          *val = &info->splits[PM_SPLIT_VAL];
    return (pm_split_totals){
        .packs = train->packs + val->packs,
        .chains = train->chains + val->chains,
        .segments = train->segments + val->segments,
        .tokens = train->tokens + val->tokens,
        .targets = train->targets + val->targets,
        .documents = train->documents + val->documents,
    };
}

typedef struct {
    char text[64];
} phrase;

static phrase counted(int64_t count, const char *noun) {
    phrase result;
    (void)snprintf(result.text, sizeof result.text, "%s %s%s", pm_show_count(count).text, noun,
                   count == 1 ? "" : "s");
    return result;
}

static void print_effects(const int64_t *effects) {
    if (effects[PM_SPLIT_DOCUMENTS] > 0)
        printf("split %s of %s with %s; --long carry would train on them whole\n",
               counted(effects[PM_SPLIT_DOCUMENTS], "long document").text,
               counted(effects[PM_SPLIT_TOKENS], "token").text,
               counted(effects[PM_SPLIT_CUTS], "cut").text);
    if (effects[PM_CARRIED_DOCUMENTS] > 0)
        printf("carried %s of %s whole through chains of packs; --long split would cut them\n",
               counted(effects[PM_CARRIED_DOCUMENTS], "long document").text,
               counted(effects[PM_CARRIED_TOKENS], "token").text);
    if (effects[PM_TRUNCATED_DOCUMENTS] > 0)
        printf("truncated %s, which lost %s\n",
               counted(effects[PM_TRUNCATED_DOCUMENTS], "long document").text,
               counted(effects[PM_TRUNCATED_TOKENS], "token").text);
    if (effects[PM_DROPPED_DOCUMENTS] > 0)
        printf("dropped %s of %s\n", counted(effects[PM_DROPPED_DOCUMENTS], "long document").text,
               counted(effects[PM_DROPPED_TOKENS], "token").text);
    if (effects[PM_LOST_TARGETS] > 0)
        printf("that cost %s\n", counted(effects[PM_LOST_TARGETS], "target").text);
    if (effects[PM_DOCUMENTS_WITHOUT_TARGETS] > 0)
        printf("%s without a target\n",
               counted(effects[PM_DOCUMENTS_WITHOUT_TARGETS], "document").text);
}

void pm_print_pack_summary(const pm_packs_info *info, const pm_packs_summary *summary) {
    printf("%-5s %12s %13s %16s %16s %9s\n", "split", "packs", "documents", "tokens", "targets",
           "padding");
    for (int split = 0; split < PM_SPLIT_COUNT; split++) {
        const pm_split_totals *totals = &info->splits[split];
        if (totals->packs == 0) continue;
        printf("%-5s %12s %13s %16s %16s %8.4f%%\n", pm_split_names[split],
               pm_show_count(totals->packs).text, pm_show_count(totals->documents).text,
               pm_show_count(totals->tokens).text, pm_show_count(totals->targets).text,
               pm_padding_of(totals->packs, info->pack_length, totals->tokens).percent);
    }
    print_effects(summary->effects);
    if (summary->missing_shards > 0)
        printf("incomplete: packed without %s of the corpus\n",
               counted(summary->missing_shards, "shard").text);
}

static void put_totals(pm_json_writer *json, const pm_split_totals *totals, int64_t pack_length) {
    pm_padding padding = pm_padding_of(totals->packs, pack_length, totals->tokens);
    pm_json_put_int(json, "packs", totals->packs);
    pm_json_put_int(json, "chains", totals->chains);
    pm_json_put_int(json, "documents", totals->documents);
    pm_json_put_int(json, "segments", totals->segments);
    pm_json_put_int(json, "tokens", totals->tokens);
    pm_json_put_int(json, "targets", totals->targets);
    pm_json_put_int(json, "padding", padding.tokens);
    pm_json_put_real(json, "padding_percent", padding.percent);
}

void pm_put_pack_summary(pm_json_writer *json, const pm_packs_info *info,
                         const pm_packs_summary *summary) {
    pm_split_totals all = pm_both_splits(info);
    pm_json_put_text(json, "fingerprint", info->fingerprint);
    pm_json_put_int(json, "length", info->pack_length);
    pm_json_put_text(json, "strategy", summary->strategy);
    pm_json_put_text(json, "long", summary->long_documents);
    pm_json_put_int(json, "seed", summary->seed);
    pm_json_put_int(json, "missing_shards", summary->missing_shards);
    put_totals(json, &all, info->pack_length);
    for (int i = 0; i < PM_EFFECT_COUNT; i++)
        pm_json_put_int(json, pm_effect_names[i], summary->effects[i]);
    pm_json_open_object(json, "splits");
    for (int split = 0; split < PM_SPLIT_COUNT; split++) {
        pm_json_open_object(json, pm_split_names[split]);
        put_totals(json, &info->splits[split], info->pack_length);
        pm_json_close_object(json);
    }
    pm_json_close_object(json);
}

static void warn(const pm_packs_info *info, const pm_packs_summary *summary) {
    const int64_t *effects = summary->effects;
    if (effects[PM_SPLIT_MASKED_DOCUMENTS] > 0)
        pm_note("warning: split %s with a mask, so answers may be cut off from their prompts. "
                "--long carry keeps them together.",
                counted(effects[PM_SPLIT_MASKED_DOCUMENTS], "document").text);
    if (pm_both_splits(info).targets == 0)
        pm_note("warning: the store has no target, so there is nothing to train on");
    if (effects[PM_DOCUMENTS_WITHOUT_TARGETS] > 0 && effects[PM_TRUNCATED_DOCUMENTS] > 0)
        pm_note("warning: %s left without a target. --long carry keeps the end of a document.",
                counted(effects[PM_DOCUMENTS_WITHOUT_TARGETS], "document").text);
    if (summary->val > 0 && info->splits[PM_SPLIT_VAL].packs == 0)
        pm_note("warning: no document fell into the validation split. Raise --val.");
    if (summary->val < 1 && info->splits[PM_SPLIT_TRAIN].packs == 0)
        pm_note("warning: every document fell into the validation split. Lower --val.");
}

static bool print_json(const char *path, const pm_packs_info *info, const pm_packs_summary *summary,
                       bool up_to_date, double seconds, pm_error *err) {
    pm_json_writer json = {0};
    pm_json_open_object(&json, NULL);
    pm_json_put_text(&json, "output", path);
    pm_json_put_bool(&json, "up_to_date", up_to_date);
    pm_put_pack_summary(&json, info, summary);
    pm_json_put_real(&json, "seconds", seconds);
    pm_json_close_object(&json);
    return pm_json_print(&json, err);
}

bool pm_print_pack_result(const char *path, bool up_to_date, double seconds, bool json,
                          pm_error *err) {
    pm_packs_summary summary;
    pm_packs *packs = pm_packs_open(path, err);
    bool ok = packs && pm_packs_read_summary(packs, &summary, err);
    const pm_packs_info *info = ok ? pm_packs_about(packs) : NULL;
    if (ok && json) {
        if (up_to_date) pm_note("%s is up to date", path);
        ok = print_json(path, info, &summary, up_to_date, seconds, err);
    } else if (ok && up_to_date) {
        printf("%s is up to date\n", pm_show_name(path).text);
    } else if (ok) {
        printf("%s: %s packs of %s tokens, written in %s\n", pm_show_name(path).text,
               summary.strategy, pm_show_count(info->pack_length).text,
               pm_show_duration(seconds).text);
        pm_print_pack_summary(info, &summary);
    }
    if (ok && !up_to_date) warn(info, &summary);
    pm_packs_close(packs);
    return ok;
}
