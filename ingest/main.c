// pm-ingest: tokenizes text into a corpus store.
#include <ctype.h>
#include <stdlib.h>

#include "common/options.h"
#include "common/signals.h"
#include "common/threads.h"
#include "ingest/check_settings.h"
#include "ingest/records/formats.h"
#include "ingest/summary.h"

// Beyond this the one reader and the one writer set the pace, and more threads only cost memory.
enum { MOST_DEFAULT_THREADS = 24, MOST_THREADS = 1024, MOST_SHARDS = 1000000 };

static pm_ingest_settings settings = {.shard_count = 1};
static int format, quotes, on_error, special_tokens;
static int64_t threads, vocab_size;
static const char *shard;
static bool as_json;

static const char *const on_error_names[] = {"fail", "skip", NULL};
static const char *const special_tokens_names[] = {"text", "parse", NULL};

static const pm_option options[] = {
    {"output", PM_OPTION_PATH, &settings.output, "FILE", "The corpus store to write.", 'o',
     .required = true},
    {"tokenizer", PM_OPTION_PATH, &settings.tokenizer, "FILE|DIR|NAME|bytes",
     .help =
         "A tokenizer.json, its folder, or a model in the Hugging Face cache (default: bytes)."},
    {"field", PM_OPTION_LIST, &settings.fields, "PATH",
     .help = "The field that holds the text, such as messages[].content; repeat it to join several "
             "with blank lines (default: text)."},
    {"prompt-field", PM_OPTION_LIST, &settings.prompt_fields, "PATH",
     .help = "The field that holds a prompt, which is read but not learned; may repeat."},
    {"completion-field", PM_OPTION_LIST, &settings.completion_fields, "PATH",
     .help = "The field that holds the answer to that prompt; may repeat."},
    {"chat", PM_OPTION_PATH, &settings.chat_choice, "auto|chatml|zephyr|FILE",
     .help = "Read conversations and learn only the answers. They are spelled by the tokenizer's "
             "chat template (auto), a built-in style, or this Jinja template."},
    {"bare", PM_OPTION_FLAG, &settings.bare, .help = "Add no start or end token."},
    {"eos-token", PM_OPTION_TEXT, &settings.eos_token, "TOKEN",
     .help = "The token that ends each document (default: the tokenizer's own)."},
    {"special-tokens", PM_OPTION_CHOICE, &special_tokens, .choices = special_tokens_names,
     .help = "A special token's spelling in the data stays text, or is parsed (default: text)."},
    {"add-token", PM_OPTION_LIST, &settings.added_tokens, "TEXT",
     .help = "Add this special token to the tokenizer; may repeat."},
    {"vocab-size", PM_OPTION_INT, &vocab_size, "N", .min = 1, .max = INT32_MAX,
     .help = "For records of input_ids that have no tokenizer: how many ids there are."},
    {"split", PM_OPTION_TEXT, &settings.split, "NAME|all",
     .help = "Train on this split of a data set (default: train, with validation held out)."},
    {"include", PM_OPTION_LIST, &settings.includes, "GLOB",
     .help =
         "In folders and archives, read only the files that match, such as '*.py'; may repeat."},
    {"exclude", PM_OPTION_LIST, &settings.excludes, "GLOB",
     .help = "In folders and archives, leave out what matches; may repeat."},
    {"format", PM_OPTION_CHOICE, &format, .choices = pm_format_names,
     .help = "How records are written; text takes each file whole (default: auto)."},
    {"quotes", PM_OPTION_CHOICE, &quotes, .choices = pm_quotes_names,
     .help = "In a table, quotes enclose cells as in CSV, or are text (default: auto)."},
    {"encoding", PM_OPTION_TEXT, &settings.encoding, "NAME",
     .help = "The encoding of files with no byte-order mark, such as CP1252 (default: UTF-8)."},
    {"dedup", PM_OPTION_FLAG, &settings.dedup, .help = "Drop exact repeats of earlier documents."},
    {"on-error", PM_OPTION_CHOICE, &on_error, .choices = on_error_names,
     .help = "At a bad record: stop, or note it in the store and go on (default: fail)."},
    {"shard", PM_OPTION_TEXT, &shard, "I/N",
     .help = "Take only share I of N, counted from 0; pm-pack takes all N stores."},
    {"threads", PM_OPTION_INT, &threads, "N", .min = 1, .max = MOST_THREADS,
     .help = "Threads that tokenize (default: one a core, up to 24)."},
    {"force", PM_OPTION_FLAG, &settings.force, .help = "Replace the output, whatever it holds."},
    {"json", PM_OPTION_FLAG, &as_json, .help = "Print the summary as JSON."},
    {0},
};

static const pm_command command = {
    .name = "pm-ingest",
    .summary = "Tokenize text into a corpus store, for pm-pack.",
    .operands = "INPUT...",
    .min_operands = 1,
    .max_operands = -1,
    .details =
        "An INPUT is a file, a folder, a data set in the Hugging Face cache or - for the standard "
        "input. It may hold JSON lines, a "
        "JSON array, CSV, TSV, Parquet, Arrow, FASTA or plain text, compressed with gzip, zstd, "
        "xz, bzip2 "
        "or lz4, or within tar or zip.\n\n"
        "After a kill, the same command goes on from its last commit.",
    .example = "pm-ingest -o corpus.db --tokenizer tokenizer.json data/*.jsonl.zst",
    .options = options,
};

static bool parse_shard(pm_error *err) {
    char *slash = NULL, *end = NULL;
    if (!shard) return true;
    settings.shard_index = strtoll(shard, &slash, 10);
    if (isdigit((unsigned char)*shard) && *slash == '/' && isdigit((unsigned char)slash[1]))
        settings.shard_count = strtoll(slash + 1, &end, 10);
    if (end && !*end && settings.shard_index < settings.shard_count &&
        settings.shard_count <= MOST_SHARDS)
        return true;
    return pm_fail_usage(err, "--shard takes I/N with I from 0 to N-1, such as 0/8, not \"%s\"",
                         shard);
}

static bool settle(const pm_operands *operands, pm_error *err) {
    settings.inputs = operands->items;
    settings.input_count = (size_t)operands->count;
    settings.format = (pm_record_format)format;
    settings.quotes = (pm_quotes)quotes;
    settings.skip_errors = on_error == 1;
    settings.parse_specials = special_tokens == 1;
    settings.vocab_size = (int32_t)vocab_size;
    settings.threads = threads > 0 ? (int)threads : PM_MIN(pm_core_count(), MOST_DEFAULT_THREADS);
    return parse_shard(err) && pm_check_ingest_settings(&settings, err);
}

int main(int argc, char **argv) {
    pm_operands operands;
    pm_ingest_outcome outcome = {0};
    pm_error err = {0};
    int status = PM_EXIT_DONE;
    if (!pm_parse_options(&command, argc, argv, &operands, &status)) return status;
    pm_catch_stop_signals();
    bool ok = settle(&operands, &err) && pm_ingest(&settings, &outcome, &err) &&
              pm_print_ingest_summary(&settings, &outcome, as_json, &err);
    pm_buffer_free(&outcome.sample);
    if (!ok) return pm_print_error(command.name, &err);
    if (!settings.tokenizer && vocab_size == 0)
        pm_note("no --tokenizer was given, so the tokens are bytes (ids 0-255, end of text 256)");
    return PM_EXIT_DONE;
}
