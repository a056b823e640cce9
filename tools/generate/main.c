#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/options.h"
#include "common/progress.h"
#include "tools/generate/converse.h"
#include "tools/generate/output.h"

// Reading it unasked would hang a script whose input stays open, or eat that of a loop round us.
static void note_unread_input(const pm_prompt_options *prompt) {
    struct stat input;
    if (prompt->text || prompt->file || prompt->ids || fstat(STDIN_FILENO, &input) != 0) return;
    if (S_ISFIFO(input.st_mode) || (S_ISREG(input.st_mode) && input.st_size > 0))
        pm_note(
            "warning: the prompt is empty. To read it from standard input, add --prompt-file -");
}

static bool answer_once(const pm_generate_options *options, pm_prompt *prompt, bool json,
                        pm_error *err) {
    note_unread_input(&options->prompt);
    if (!pm_prompt_read(prompt, err)) return false;
    pm_generator *generator =
        pm_generator_open(options, prompt, (int64_t)prompt->tokens.count, err);
    pm_buffer text = {0};
    bool ok = generator && pm_print_answer(generator, json, NULL, &text, err);
    pm_buffer_free(&text);
    pm_generator_close(generator);
    return ok;
}

static bool run(const pm_generate_options *options, bool interactive, bool json, pm_error *err) {
    const pm_prompt_options *given = &options->prompt;
    const int ways =
        (given->text != NULL) + (given->file != NULL) + (given->ids != NULL) + interactive;
    if (ways > 1)
        return pm_fail_usage(
            err, "give only one of --prompt, --prompt-file, --prompt-ids and --interactive");
    if (given->ids && (given->system || given->chat))
        return pm_fail_usage(err, "--prompt-ids are taken as they are: drop --chat and --system");
    const bool attended = ways == 0 && !json && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
    pm_prompt prompt = {0};
    pm_saved_model *saved = pm_saved_model_open(options->model, err);
    bool ok =
        saved && pm_prompt_open(saved, given, &prompt, err) &&
        (interactive || (attended && prompt.is_chat) ? pm_converse(options, &prompt, json, err)
                                                     : answer_once(options, &prompt, json, err));
    pm_prompt_free(&prompt);
    pm_saved_model_close(saved);
    return ok;
}

int main(int argc, char **argv) {
    pm_generate_options options = {.max_tokens = 256, .sampling = {.top_p = 1}};
    int device = PM_DEVICE_AUTO;
    int64_t seed = 0;
    bool interactive = false, json = false, has_temperature = false, has_limit = false;
    const pm_option table[] = {
        {"prompt", PM_OPTION_TEXT, &options.prompt.text, "TEXT", .letter = 'p',
         .help = "The text to continue, or the user's turn of a chat (default: none)."},
        {"prompt-file", PM_OPTION_PATH, &options.prompt.file, "FILE",
         .help = "Read the prompt from FILE, or from standard input for -."},
        {"prompt-ids", PM_OPTION_TEXT, &options.prompt.ids, "IDS",
         .help = "The prompt as token ids, such as 12,7,3."},
        {"interactive", PM_OPTION_FLAG, &interactive, .letter = 'i',
         .help = "Hold a conversation, with a turn for each line of input (default: for a chat "
                 "model on a terminal, if there is no prompt)."},
        {"chat", PM_OPTION_PATH, &options.prompt.chat, "auto|none|template|chatml|zephyr|FILE",
         .help = "How the prompt becomes a chat's turn: as in tuning (auto, the default), not at "
                 "all, by the tokenizer's template, in a built-in style, or by a Jinja file."},
        {"system", PM_OPTION_TEXT, &options.prompt.system, "TEXT",
         .help = "A chat's system message (default: none)."},
        {"max-tokens", PM_OPTION_INT, &options.max_tokens, "N", .letter = 'n', .min = 1,
         .help = "The most tokens of an answer (default 256)."},
        {"stop", PM_OPTION_TEXT, &options.stop, "TEXT", .help = "Also end just before TEXT."},
        {"temperature", PM_OPTION_REAL, &options.sampling.temperature, "X",
         .given = &has_temperature,
         .help = "0 takes the likeliest token (default 0, or 1 with --top-k or --top-p)."},
        {"top-k", PM_OPTION_INT, &options.sampling.top_k, "N", .given = &has_limit,
         .help = "Draw from the N likeliest tokens (default 0: all)."},
        {"top-p", PM_OPTION_REAL, &options.sampling.top_p, "X", .max = 1, .given = &has_limit,
         .help = "Draw from the likeliest tokens that reach probability X (default 1)."},
        {"seed", PM_OPTION_INT, &seed, "N", .help = "Picks the draws (default 0)."},
        {"tokenizer", PM_OPTION_PATH, &options.prompt.tokenizer, "FILE|DIR|NAME",
         .help = "For a model whose folder has none (default: the model's)."},
        {"device", PM_OPTION_CHOICE, &device, .choices = pm_device_choices,
         .help = "Where to run (default auto: the GPU if there is one)."},
        {"json", PM_OPTION_FLAG, &json,
         .help = "Print the text and its tokens as JSON, at the end."},
        {0},
    };
    const pm_command command = {
        .name = "pm-generate",
        .summary = "Continue a prompt with a Mamba model, printing the text as it comes.",
        .operands = "MODEL",
        .min_operands = 1,
        .max_operands = 1,
        .details = "MODEL is a model's folder, a finished run's folder, or a name in the local "
                   "Hugging Face cache. The prompt is not printed again.",
        .example = "pm-generate run/model --prompt 'The river' --temperature 0.8 --top-p 0.95",
        .options = table,
    };
    pm_operands operands;
    int status = PM_EXIT_DONE;
    if (!pm_parse_options(&command, argc, argv, &operands, &status)) return status;
    options.model = operands.items[0];
    options.device = (pm_device_choice)device;
    if (options.prompt.chat && strcmp(options.prompt.chat, "auto") == 0) options.prompt.chat = NULL;
    options.sampling.seed = (uint64_t)seed;
    if (has_limit && !has_temperature) options.sampling.temperature = 1;

    pm_error err;
    return run(&options, interactive, json, &err) ? PM_EXIT_DONE
                                                  : pm_print_error(command.name, &err);
}
