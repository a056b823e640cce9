#include <stdlib.h>

#include "common/options.h"
#include "ingest/records/formats.h"
#include "tools/eval/summary.h"

int main(int argc, char **argv) {
    static const char *const splits[] = {"auto", "train", "val", NULL};
    pm_eval_options options = {.reading.shard_count = 1};
    pm_ingest_settings *reading = &options.reading;
    int split = PM_EVAL_AUTO, device = PM_DEVICE_AUTO, format = PM_FORMAT_AUTO;
    bool json = false;
    const pm_option table[] = {
        {"split", PM_OPTION_CHOICE, &split, .choices = splits,
         .help = "The split to score (default: val if the store has one, else train)."},
        {"documents", PM_OPTION_PATH, &options.documents, "FILE",
         .help = "Also write each document's scores there, as JSON lines."},
        {"field", PM_OPTION_LIST, &reading->fields, "PATH",
         .help = "In text: the field to score; may repeat (default: text)."},
        {"prompt-field", PM_OPTION_LIST, &reading->prompt_fields, "PATH",
         .help = "In text: a field that is read but not scored; may repeat."},
        {"completion-field", PM_OPTION_LIST, &reading->completion_fields, "PATH",
         .help = "In text: the field that holds the answer to that prompt; may repeat."},
        {"chat", PM_OPTION_PATH, &reading->chat_choice, "auto|chatml|zephyr|FILE",
         .help = "In text: read conversations, and score only the answers. auto is the model's "
                 "own template."},
        {"format", PM_OPTION_CHOICE, &format, .choices = pm_format_names,
         .help = "In text: how records are written; text takes each file whole (default: auto)."},
        {"tokenizer", PM_OPTION_PATH, &reading->tokenizer, "FILE|DIR|NAME",
         .help = "For text, if the model's folder has none (default: the model's)."},
        {"device", PM_OPTION_CHOICE, &device, .choices = pm_device_choices,
         .help = "Where to run (default auto: the GPU if there is one)."},
        {"micro-tokens", PM_OPTION_INT, &options.micro_tokens, "N", .min = 1,
         .help = "Tokens that the device takes at a time (default: chosen to fit)."},
        {"memory-limit", PM_OPTION_BYTES, &options.memory_limit_bytes, "SIZE", .min = 1,
         .help = "The most device memory to take (default: what is free)."},
        {"json", PM_OPTION_FLAG, &json, .help = "Print the result as JSON."},
        {0},
    };
    const pm_command command = {
        .name = "pm-eval",
        .summary = "Measure a model's loss, perplexity and accuracy on a pack store or on text.",
        .operands = "MODEL DATA...",
        .min_operands = 2,
        .max_operands = -1,
        .details =
            "MODEL is a model's folder, a finished run's folder, or a name in the local "
            "Hugging Face cache. DATA is one pack store, or text in any form that pm-ingest reads, "
            "whose documents are scored whole. For pm-ingest's other options, make a store.\n\n"
            "The loss is the mean over all targets, in nats, and is also given by source and by "
            "position in the document.",
        .example = "pm-eval run/model packs.db --json\n"
                   "pm-eval run/model test.jsonl --documents scores.jsonl",
        .options = table,
    };
    pm_operands operands;
    int status = PM_EXIT_DONE;
    if (!pm_parse_options(&command, argc, argv, &operands, &status)) return status;
    options.model = operands.items[0];
    reading->inputs = operands.items + 1;
    reading->input_count = (size_t)operands.count - 1;
    reading->format = (pm_record_format)format;
    options.split = (pm_eval_split)split;
    options.device = (pm_device_choice)device;

    pm_error err;
    pm_evaluation result;
    bool ok =
        pm_evaluate(&options, &result, &err) && (!json || pm_print_evaluation_json(&result, &err));
    if (ok && !json) pm_print_evaluation(&result);
    pm_ledger_free(&result.ledger);
    free(reading->fields.items);
    free(reading->prompt_fields.items);
    free(reading->completion_fields.items);
    return ok ? PM_EXIT_DONE : pm_print_error(command.name, &err);
}
