// One table of options, shown as --help, as a man page and as completion for three shells.
#include "common/options_parts.h"

#include <stdio.h>
#include <string.h>

#include "common/memory.h"

enum { PAGE_COLUMNS = 80, HELP_COLUMN = 28 };

static const pm_option built_in[] = {
    {.name = "help", .letter = 'h', .help = "Show this help."},
    {.name = "version", .help = "Show the version."},
    {0},
};

typedef void option_printer(const pm_command *command, const pm_option *option);

static void print_each(const pm_command *command, option_printer *print) {
    for (const pm_option *option = command->options; option && option->name; option++)
        print(command, option);
    for (const pm_option *option = built_in; option->name; option++) print(command, option);
}

static void print_arguments(const pm_command *command) {
    for (const pm_option *option = command->options; option && option->name; option++) {
        if (!option->required) continue;
        if (option->letter)
            printf(" -%c", option->letter);
        else
            printf(" --%s", option->name);
        printf(" %s", pm_option_argument_of(option).text);
    }
    printf(" [OPTION]...%s%s\n", command->operands ? " " : "",
           command->operands ? command->operands : "");
}

// Wraps one line, whose cursor stands at `indent`.
static void print_wrapped(const char *text, int size, int indent) {
    while (size > PAGE_COLUMNS - indent) {
        const char *gap = memrchr(text, ' ', (size_t)(PAGE_COLUMNS - indent) + 1);
        if (!gap) break;
        printf("%.*s\n%*s", (int)(gap - text), text, indent, "");
        size -= (int)(gap + 1 - text);
        text = gap + 1;
    }
    printf("%.*s\n", size, text);
}

static const char *next_line(const char *line) {
    line += strcspn(line, "\n");
    return *line ? line + 1 : line;
}

// Lines that start with a space are laid out already.
static void print_paragraphs(const char *text) {
    for (const char *line = text; *line; line = next_line(line)) {
        int size = (int)strcspn(line, "\n");
        if (*line == ' ')
            printf("%.*s\n", size, line);
        else
            print_wrapped(line, size, 0);
    }
}

static void print_help_option(const pm_command *command, const pm_option *option) {
    (void)command;
    pm_option_argument argument = pm_option_argument_of(option);
    int column = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
    column += printf("--%s%s%s", option->name, *argument.text ? " " : "", argument.text);
    if (column > HELP_COLUMN - 2) putchar('\n'), column = 0;
    printf("%*s", HELP_COLUMN - column, "");
    print_wrapped(option->help, (int)strlen(option->help), HELP_COLUMN);
}

static void print_help(const pm_command *command) {
    printf("Usage: %s", command->name);
    print_arguments(command);
    print_paragraphs(command->summary);
    if (command->details) putchar('\n'), print_paragraphs(command->details);
    printf("\nOptions:\n");
    print_each(command, print_help_option);
    if (!command->example) return;
    printf("\nExample:\n");
    for (const char *line = command->example; *line; line = next_line(line))
        printf("  %.*s\n", (int)strcspn(line, "\n"), line);
}

// Escapes for roff; "\&" keeps a line that starts with a dot from being read as a request.
static void print_roff(const char *text, size_t size) {
    printf("\\&");
    for (size_t i = 0; i < size; i++) {
        const char *escape = text[i] == '-'    ? "\\-"
                             : text[i] == '\\' ? "\\e"
                             : text[i] == '\'' ? "\\(aq"
                                               : NULL;
        if (escape)
            fputs(escape, stdout);
        else
            putchar(text[i]);
    }
}

static void print_roff_lines(const char *text, bool all_verbatim) {
    for (const char *line = text; *line; line = next_line(line)) {
        bool verbatim = all_verbatim || *line == ' ';
        printf("%s", *line == '\n' ? ".PP" : verbatim ? ".nf\n" : "");
        if (*line != '\n') print_roff(line, strcspn(line, "\n"));
        printf("%s\n", verbatim ? "\n.fi" : "");
    }
}

static void print_man_option(const pm_command *command, const pm_option *option) {
    (void)command;
    pm_option_argument argument = pm_option_argument_of(option);
    printf(".TP\n\\fB");
    if (option->letter) printf("\\-%c, ", option->letter);
    printf("\\-\\-");
    print_roff(option->name, strlen(option->name));
    printf(" \\fI");
    print_roff(argument.text, strlen(argument.text));
    printf("\\fR\n");
    print_roff_lines(option->help, false);
}

static void print_man(const pm_command *command) {
    printf(".TH %s 1 \"\" \"PackMamba %s\" \"PackMamba Manual\"\n.nh\n.ad l\n", command->name,
           pm_version());
    printf(".SH NAME\n%s \\- ", command->name);
    print_roff_lines(command->summary, false);
    printf(".SH SYNOPSIS\n\\fB%s\\fR", command->name);
    print_arguments(command);
    if (command->details) printf(".SH DESCRIPTION\n"), print_roff_lines(command->details, false);
    printf(".SH OPTIONS\n");
    print_each(command, print_man_option);
    if (command->example) printf(".SH EXAMPLE\n"), print_roff_lines(command->example, true);
    printf(".SH EXIT STATUS\n0 done, 1 failed, 2 wrong usage, 128+N stopped by signal N.\n");
}

static void print_choices(const pm_option *option) {
    for (const char *const *choice = option->choices; *choice; choice++)
        printf("%s%s", choice == option->choices ? "" : " ", *choice);
}

// Text may name a file, as --tokenizer does.
static bool may_be_path(const pm_option *option) {
    return option->kind == PM_OPTION_PATH || option->kind == PM_OPTION_TEXT ||
           option->kind == PM_OPTION_LIST;
}

static void print_bash_value(const pm_command *command, const pm_option *option) {
    (void)command;
    if (option->kind == PM_OPTION_FLAG || may_be_path(option)) return;
    printf("        --%s) compopt +o default 2>/dev/null; words='", option->name);
    if (option->kind == PM_OPTION_CHOICE) print_choices(option);
    printf("' ;;\n");
}

static void print_bash_name(const pm_command *command, const pm_option *option) {
    (void)command;
    printf(" --%s", option->name);
}

static void print_bash(const pm_command *command) {
    printf("_%s() {\n    local words=\n    case $3 in\n", command->name);
    print_each(command, print_bash_value);
    printf("        *) [[ $2 == -* ]] && words='");
    print_each(command, print_bash_name);
    printf("' ;;\n    esac\n    COMPREPLY=($(compgen -W \"$words\" -- \"$2\"))\n}\n");
    printf("complete -o default -F _%s %s\n", command->name, command->name);
}

// For the inside of single quotes. `special` characters get a backslash.
static void print_quoted(const char *text, const char *special) {
    for (; *text; text++) {
        if (*text == '\'')
            printf("'\\''");
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

static void print_zsh_option(const pm_command *command, const pm_option *option) {
    (void)command;
    printf("    '%s--%s[", option->kind == PM_OPTION_LIST ? "*" : "", option->name);
    print_quoted(option->help, "\\[]");
    printf("]%s", option->kind == PM_OPTION_FLAG ? "" : ":value:");
    if (option->kind == PM_OPTION_CHOICE) putchar('('), print_choices(option), putchar(')');
    printf("%s' \\\n", may_be_path(option) ? "_files" : "");
}

static void print_zsh(const pm_command *command) {
    printf("#compdef %s\n_arguments \\\n", command->name);
    print_each(command, print_zsh_option);
    printf("    '*:file:_files'\n");
}

static void print_fish_option(const pm_command *command, const pm_option *option) {
    printf("complete -c %s -l %s", command->name, option->name);
    if (option->letter) printf(" -s %c", option->letter);
    if (option->kind != PM_OPTION_FLAG) printf(" %s", may_be_path(option) ? "-r" : "-x");
    if (option->kind == PM_OPTION_CHOICE) printf(" -a '"), print_choices(option), putchar('\'');
    printf(" -d '");
    print_quoted(option->help, "\\");
    printf("'\n");
}

static void print_fish(const pm_command *command) {
    print_each(command, print_fish_option);
}

bool pm_describe_command(const pm_command *command, const char *form, pm_error *err) {
    static const struct {
        const char *name;
        void (*print)(const pm_command *command);
    } forms[] = {{"", print_help},
                 {"man", print_man},
                 {"bash", print_bash},
                 {"zsh", print_zsh},
                 {"fish", print_fish}};
    for (size_t i = 0; i < PM_COUNT(forms); i++) {
        if (strcmp(form ? form : "", forms[i].name) != 0) continue;
        forms[i].print(command);
        return true;
    }
    return pm_fail_usage(err, "--help takes one of man|bash|zsh|fish, not \"%s\"", form);
}
