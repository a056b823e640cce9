// A command line described once, as a table: parsing, --help, the man page and shell completion
// all come from it.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

typedef enum {
    PM_OPTION_FLAG,   // bool
    PM_OPTION_TEXT,   // const char *
    PM_OPTION_PATH,   // const char *
    PM_OPTION_INT,    // int64_t; takes K, M and G as powers of 1024
    PM_OPTION_BYTES,  // int64_t; takes 4G, 4GiB, 512MB, 1.5GiB
    PM_OPTION_REAL,   // double
    PM_OPTION_AMOUNT, // double; takes K, M and G as PM_OPTION_INT does
    PM_OPTION_COUNT,  // int64_t; takes K, M, B or G, and T as powers of 1000
    PM_OPTION_CHOICE, // int: an index into `choices`
    PM_OPTION_LIST,   // pm_text_list: the option may repeat, and each value is added
} pm_option_kind;

// Start from {0}. The texts point into argv; `items` is released by free().
typedef struct {
    const char **items;
    size_t count, capacity;
} pm_text_list;

typedef struct {
    const char *name; // without dashes; NULL ends the table
    pm_option_kind kind;
    void *value;             // holds the default before parsing
    const char *placeholder; // "N", "FILE"; NULL for a flag or a choice
    const char *help;        // one sentence that states the default
    char letter;
    bool required;
    double min, max;            // inclusive; a max of 0 means no upper limit
    const char *const *choices; // ends with NULL
    bool *given;                // optional: set when the user wrote the option
} pm_option;

typedef struct {
    const char *name, *summary;
    const char *operands;           // as the usage line shows them: "INPUT..."
    int min_operands, max_operands; // a max of -1 means no limit
    const char *details;            // optional paragraphs
    const char *example;
    const pm_option *options;
} pm_command;

typedef struct {
    char **items; // points into argv, which is reordered
    int count;
} pm_operands;

// For `main`. Returns true if the command should run. Otherwise it has answered --help or
// --version, or printed a usage error, and `*status` is the exit status.
bool pm_parse_options(const pm_command *command, int argc, char **argv, pm_operands *operands,
                      int *status);

// Converts `text`, checks its range and stores it in `option->value`.
bool pm_option_set(const pm_option *option, const char *text, pm_error *err);

const char *pm_version(void);
