#include "common/options.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/options_parts.h"
#include "common/progress.h"

#define VERSION "0.1.0"

enum { MAX_OPTIONS = 128 };

typedef struct {
    const pm_command *command;
    char **words;
    int count, next;
    bool seen[MAX_OPTIONS];
    bool answered; // --help or --version
} parser;

static const char *running_command;

const char *pm_version(void) {
    return VERSION;
}

// Output that was lost must not pass for success, whichever printf lost it.
static void check_standard_output(void) {
    errno = EIO;
    if (fflush(stdout) == 0 && !ferror(stdout)) return;
    pm_error err;
    pm_fail_errno(&err, "cannot write to standard output");
    _exit(pm_print_error(running_command, &err));
}

static void prepare_process(const char *name) {
    // A closed stream's number would go to the next file opened, and our messages into that file.
    // Its placeholder is opened in the opposite direction, so that using it still fails.
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream ? O_RDONLY : O_WRONLY);
    signal(SIGXFSZ, SIG_IGN); // a limit on file size is then a write error like any other
    if (!running_command) atexit(check_standard_output);
    running_command = name;
    pm_set_note_command(name);
}

static const pm_option *find_named(const pm_command *command, const char *name, size_t size) {
    for (const pm_option *option = command->options; option && option->name; option++)
        if (strlen(option->name) == size && memcmp(option->name, name, size) == 0) return option;
    return NULL;
}

// Also finds a value written in the same word, as in --name=value and -nvalue.
static const pm_option *find_option(const pm_command *command, const char *word,
                                    const char **value) {
    bool is_long = word[1] == '-';
    const char *name = word + (is_long ? 2 : 1);
    size_t size = strcspn(name, "=");
    const pm_option *named = find_named(command, name, size);
    *value = name[size] ? name + size + 1 : NULL;
    if (is_long) return named;
    if (named && size > 1) return NULL; // -output is a slip, not -o utput
    if (size > 1) *value = name + 1;
    for (const pm_option *option = command->options; option && option->name; option++)
        if (option->letter == *name) return option;
    return NULL;
}

static bool fail_unknown(const pm_command *command, const char *word, pm_error *err) {
    const char *typed = word + strspn(word, "-");
    size_t size = strcspn(typed, "="), least = SIZE_MAX;
    const char *nearest = NULL;
    if (pm_typo_distance(typed, size, "help") != SIZE_MAX) nearest = "help";
    if (pm_typo_distance(typed, size, "version") != SIZE_MAX) nearest = "version";
    for (const pm_option *option = command->options; option && option->name; option++) {
        size_t distance = pm_typo_distance(typed, size, option->name);
        if (distance < least) least = distance, nearest = option->name;
    }
    int shown = (int)(typed + size - word);
    if (!nearest) return pm_fail_usage(err, "unknown option %.*s", shown, word);
    return pm_fail_usage(err, "unknown option %.*s. Did you mean --%s?", shown, word, nearest);
}

// In `-o --force` the value was forgotten.
static bool value_follows(const parser *state) {
    if (state->next == state->count) return false;
    const char *word = state->words[state->next], *ignored;
    return strncmp(word, "--", 2) != 0 || !find_option(state->command, word, &ignored);
}

static bool take_built_in(parser *state, const char *word, pm_error *err) {
    const pm_command *command = state->command;
    state->answered = true;
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
        return pm_describe_command(command, NULL, err);
    if (strncmp(word, "--help=", 7) == 0) return pm_describe_command(command, word + 7, err);
    if (strcmp(word, "--version") != 0) return fail_unknown(command, word, err);
    printf("%s (PackMamba) %s\n", command->name, pm_version());
    return true;
}

static bool take_option(parser *state, const char *word, pm_error *err) {
    const char *value;
    const pm_option *option = find_option(state->command, word, &value);
    if (!option) return take_built_in(state, word, err);
    if (!value && option->kind != PM_OPTION_FLAG) {
        if (!value_follows(state))
            return pm_fail_usage(err, "%s needs a value: %s", word,
                                 pm_option_argument_of(option).text);
        value = state->words[state->next++];
    }
    state->seen[option - state->command->options] = true;
    if (option->given) *option->given = true;
    return pm_option_set(option, value, err);
}

static bool check_complete(const parser *state, const pm_operands *operands, pm_error *err) {
    const pm_command *command = state->command;
    for (const pm_option *option = command->options; option && option->name; option++)
        if (option->required && !state->seen[option - command->options])
            return pm_fail_usage(err, "--%s %s is required", option->name,
                                 pm_option_argument_of(option).text);
    if (operands->count < command->min_operands)
        return pm_fail_usage(err, "too few arguments: expected %s", command->operands);
    if (command->max_operands >= 0 && operands->count > command->max_operands)
        return pm_fail_usage(err, "unexpected argument \"%s\"",
                             operands->items[command->max_operands]);
    return true;
}

static bool parse(parser *state, pm_operands *operands, pm_error *err) {
    int count = 0;
    for (const pm_option *option = state->command->options; option && option->name; option++)
        if (++count > MAX_OPTIONS) return pm_fail(err, "the table of options is too long");
    bool options_ended = false;
    while (state->next < state->count && !state->answered) {
        char *word = state->words[state->next++];
        if (options_ended || word[0] != '-' || !word[1])
            operands->items[operands->count++] = word;
        else if (strcmp(word, "--") == 0)
            options_ended = true;
        else if (!take_option(state, word, err))
            return false;
    }
    return state->answered || check_complete(state, operands, err);
}

bool pm_parse_options(const pm_command *command, int argc, char **argv, pm_operands *operands,
                      int *status) {
    prepare_process(command->name);
    parser state = {.command = command, .words = argv, .count = argc, .next = 1};
    pm_operands found = {.items = argv + 1};
    pm_error err;
    *status = PM_EXIT_DONE;
    bool ok = parse(&state, &found, &err);
    if (operands) *operands = found;
    if (ok) return !state.answered;
    size_t size = strlen(err.message);
    snprintf(err.message + size, sizeof err.message - size, "%s See %s --help.",
             err.message[size - 1] == '?' ? "" : ".", command->name);
    *status = pm_print_error(command->name, &err);
    return false;
}
