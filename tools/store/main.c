// pm-store: looks into, checks and exports corpus and pack stores.
#include <signal.h>
#include <string.h>

#include "common/memory.h"
#include "common/options.h"
#include "common/progress.h"
#include "common/signals.h"
#include "tools/store/store.h"

typedef enum { STATS, VERIFY, DUMP, EXPORT } action;

static const char *const actions[] = {"stats", "verify", "dump", "export"};
static const char *const formats[] = {"megatron", "jsonl", NULL};
static const char *const splits[] = {"train", "val", "all", NULL};

static struct {
    const char *output;
    int64_t pack;
    int format, split;
    bool format_given, split_given, text, force, json;
} given;

static const pm_option options[] = {
    {"text", PM_OPTION_FLAG, &given.text, .help = "dump: print text in place of token ids."},
    {"pack", PM_OPTION_INT, &given.pack, "N", "dump: print the segments of this one pack.",
     .min = 1},
    {"split", PM_OPTION_CHOICE, &given.split, .choices = splits, .given = &given.split_given,
     .help = "dump, export: the split; by default all for dump, train for export."},
    {"output", PM_OPTION_PATH, &given.output, "FILE",
     "export: the file, or what goes before Megatron's .bin and .idx.", .letter = 'o'},
    {"format", PM_OPTION_CHOICE, &given.format, .choices = formats, .given = &given.format_given,
     .help = "export: by default jsonl if the output's name ends in .jsonl, else megatron."},
    {"force", PM_OPTION_FLAG, &given.force, .help = "export: replace files that exist."},
    {"json", PM_OPTION_FLAG, &given.json, .help = "Print the summary as JSON."},
    {0},
};

static const pm_command command = {
    .name = "pm-store",
    .summary = "Look into, check or export a corpus store or a pack store.",
    .operands = "stats|verify|dump|export STORE",
    .min_operands = 2,
    .max_operands = 2,
    .details = "stats prints totals, a histogram of lengths and the largest sources. verify checks "
               "every checksum, and that every document is there whole and exactly once. dump "
               "prints a line of JSON for each document. export writes Megatron's .bin and .idx, "
               "or JSON lines with input_ids, position_ids and labels.",
    .example = "pm-store dump --pack 1 --text packs.db",
    .options = options,
};

static bool find_action(const char *word, action *found, pm_error *err) {
    for (size_t i = 0; i < PM_COUNT(actions); i++) {
        *found = (action)i;
        if (strcmp(word, actions[i]) == 0) return true;
    }
    return pm_fail_usage(err, "\"%s\" is not one of stats, verify, dump and export", word);
}

static bool check_usage(action chosen, pm_error *err) {
    if (chosen != DUMP && (given.text || given.pack))
        return pm_fail_usage(err, "--text and --pack go with dump");
    if (chosen != EXPORT && (given.output || given.format_given || given.force))
        return pm_fail_usage(err, "-o, --format and --force go with export");
    if (given.split_given && (chosen < DUMP || given.pack))
        return pm_fail_usage(err, "--split goes with export, and with dump without --pack");
    return chosen != EXPORT || given.output ||
           pm_fail_usage(err, "-o is missing: name the file to export to");
}

static unsigned chosen_splits(unsigned fallback) {
    if (!given.split_given) return fallback;
    return given.split == PM_SPLIT_COUNT ? PM_ALL_SPLITS : 1U << given.split;
}

static bool has_suffix(const char *name, const char *const *suffixes) {
    const char *dot = strrchr(name, '.');
    for (; dot && *suffixes; suffixes++)
        if (strcasecmp(dot + 1, *suffixes) == 0) return true;
    return false;
}

// Megatron's prefixes may hold dots, as in wiki.v2, so only other formats' suffixes are doubted.
static void warn_of_name(pm_export_format format) {
    static const char *const others[] = {
        "parquet", "pq",  "arrow", "feather", "csv",  "tsv",         "txt",      "ndjson", "npy",
        "npz",     "pt",  "pkl",   "h5",      "hdf5", "safetensors", "tfrecord", "db",     "sqlite",
        "tar",     "zip", "gz",    "zst",     "xz",   "bz2",         "lz4",      NULL};
    if (given.format_given || format != PM_EXPORT_MEGATRON || !has_suffix(given.output, others))
        return;
    pm_note(
        "warning: %s: export writes only two formats, megatron and jsonl, both uncompressed. This "
        "will be Megatron's %s.bin and %s.idx; --format chooses.",
        given.output, given.output, given.output);
}

static bool export_store(const pm_store *store, pm_error *err) {
    const char *dot = strrchr(given.output, '.');
    bool named_jsonl = dot && (strcmp(dot, ".jsonl") == 0 || strcmp(dot, ".json") == 0);
    pm_export_options export = {
        .output = given.output,
        .format =
            !given.format_given && named_jsonl ? PM_EXPORT_JSONL : (pm_export_format)given.format,
        .splits = chosen_splits(1U << PM_SPLIT_TRAIN),
        .force = given.force,
        .json = given.json,
    };
    warn_of_name(export.format);
    pm_catch_stop_signals();
    signal(SIGPIPE, SIG_DFL); // an export into a pipe has nothing to save
    return pm_store_export(store, &export, err);
}

static bool act(action chosen, const pm_store *store, pm_error *err) {
    pm_dump_options dump = {chosen_splits(PM_ALL_SPLITS), given.text, given.pack};
    if (store->corpus && given.pack)
        return pm_fail(err, "%s: this is a corpus store, which has no packs", store->path);
    switch (chosen) {
    case STATS:
        return pm_store_stats(store, given.json, err);
    case VERIFY:
        return pm_store_verify(store, given.json, err);
    case DUMP:
        return pm_store_dump(store, &dump, err);
    default:
        return export_store(store, err);
    }
}

int main(int argc, char **argv) {
    pm_operands operands;
    pm_error err;
    pm_store store = {0};
    action chosen = STATS;
    int status = PM_EXIT_DONE;
    if (!pm_parse_options(&command, argc, argv, &operands, &status)) return status;
    bool ok = find_action(operands.items[0], &chosen, &err) && check_usage(chosen, &err) &&
              pm_store_open(&store, operands.items[1], &err) && act(chosen, &store, &err);
    pm_store_close(&store);
    return ok ? PM_EXIT_DONE : pm_print_error(command.name, &err);
}
