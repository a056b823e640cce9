// From the text of an option's value to the value.
#include "common/options_parts.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/memory.h"

enum { LONGEST_WORD = 64 };

// Edits (insert, delete, replace, swap neighbours) between two words shorter than LONGEST_WORD.
static size_t edit_distance(const char *left, size_t rows, const char *right, size_t columns) {
    size_t cost[LONGEST_WORD][LONGEST_WORD];
    for (size_t i = 0; i <= rows; i++) cost[i][0] = i;
    for (size_t j = 0; j <= columns; j++) cost[0][j] = j;
    for (size_t i = 1; i <= rows; i++) {
        for (size_t j = 1; j <= columns; j++) {
            size_t best = cost[i - 1][j - 1] + (left[i - 1] != right[j - 1]);
            best = PM_MIN(best, PM_MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && left[i - 1] == right[j - 2] && left[i - 2] == right[j - 1])
                best = PM_MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][columns];
}

size_t pm_typo_distance(const char *typed, size_t typed_size, const char *name) {
    size_t name_size = strlen(name);
    if (typed_size >= LONGEST_WORD || name_size >= LONGEST_WORD) return SIZE_MAX;
    size_t distance = edit_distance(typed, typed_size, name, name_size);
    size_t shorter = PM_MIN(typed_size, name_size), longer = PM_MAX(typed_size, name_size);
    bool one_holds_other =
        memmem(name, name_size, typed, typed_size) || memmem(typed, typed_size, name, name_size);
    bool is_near = 5 * distance <= 2 * longer || (shorter >= 3 && one_holds_other);
    return is_near ? distance : SIZE_MAX;
}

pm_option_argument pm_option_argument_of(const pm_option *option) {
    pm_option_argument argument = {{0}};
    if (option->kind == PM_OPTION_CHOICE) {
        for (const char *const *choice = option->choices; *choice; choice++) {
            size_t size = strlen(argument.text);
            snprintf(argument.text + size, sizeof argument.text - size, "%s%s", size ? "|" : "",
                     *choice);
        }
    } else if (option->kind != PM_OPTION_FLAG) {
        snprintf(argument.text, sizeof argument.text, "%s",
                 option->placeholder ? option->placeholder : "VALUE");
    }
    return argument;
}

// Returns what follows the decimal number at the start of `text`, or NULL if there is none.
// A long double holds every int64_t exactly.
static const char *read_number(const char *text, long double *number) {
    char *end;
    *number = strtold(text, &end);
    size_t size = (size_t)(end - text);
    bool is_decimal = size > 0 && strspn(text, "+-.0123456789eE") >= size;
    return is_decimal && isfinite((double)*number) ? end : NULL;
}

// 0 for a suffix that is no unit.
static long double unit_scale(const char *suffix, bool takes_bytes) {
    static const char prefixes[] = "KMGT";
    if (!*suffix || (takes_bytes && strcasecmp(suffix, "B") == 0)) return 1;
    const char *prefix = strchr(prefixes, toupper((unsigned char)*suffix));
    if (!prefix) return 0;
    int power = (int)(prefix - prefixes) + 1;
    if (!suffix[1] || (takes_bytes && strcasecmp(suffix + 1, "iB") == 0)) return powl(1024, power);
    return takes_bytes && strcasecmp(suffix + 1, "B") == 0 ? powl(1000, power) : 0;
}

static long double decimal_scale(const char *suffix) {
    static const char prefixes[] = "KMGT";
    if (!*suffix) return 1;
    int letter = toupper((unsigned char)*suffix);
    const char *prefix = strchr(prefixes, letter == 'B' ? 'G' : letter);
    return prefix && !suffix[1] ? powl(1000, (int)(prefix - prefixes) + 1) : 0;
}

static bool check_range(const pm_option *option, double value, const char *text, pm_error *err) {
    if (value >= option->min && (option->max == 0 || value <= option->max)) return true;
    if (option->max == 0)
        return pm_fail_usage(err, "--%s must be at least %.15g, not %s", option->name, option->min,
                             text);
    return pm_fail_usage(err, "--%s must be from %.15g to %.15g, not %s", option->name, option->min,
                         option->max, text);
}

static bool set_whole(const pm_option *option, const char *text, pm_error *err) {
    bool takes_bytes = option->kind == PM_OPTION_BYTES;
    long double number;
    const char *suffix = read_number(text, &number);
    long double scale = suffix ? unit_scale(suffix, takes_bytes) : 0;
    number *= scale;
    if (scale == 0 || (!takes_bytes && number != truncl(number)))
        return pm_fail_usage(err, "--%s takes %s, not \"%s\"", option->name,
                             takes_bytes ? "a size such as 512MB or 4GiB" : "a whole number", text);
    if (!check_range(option, (double)number, text, err)) return false;
    if (fabsl(number) > INT64_MAX)
        return pm_fail_usage(err, "--%s: %s is too large", option->name, text);
    *(int64_t *)option->value = llroundl(number);
    return true;
}

// 1.3B is whole, though no binary fraction is 1.3.
static bool set_count(const pm_option *option, const char *text, pm_error *err) {
    long double number;
    const char *suffix = read_number(text, &number);
    long double scale = suffix ? decimal_scale(suffix) : 0;
    number *= scale;
    if (scale == 0 || fabsl(number - roundl(number)) > 1e-15L * fabsl(number))
        return pm_fail_usage(err, "--%s takes a count such as 500M or 1.5T, not \"%s\"",
                             option->name, text);
    if (!check_range(option, (double)number, text, err)) return false;
    if (fabsl(number) > INT64_MAX)
        return pm_fail_usage(err, "--%s: %s is too large", option->name, text);
    *(int64_t *)option->value = llroundl(number);
    return true;
}

static bool set_real(const pm_option *option, const char *text, pm_error *err) {
    long double number;
    const char *rest = read_number(text, &number);
    double scale =
        rest && (option->kind == PM_OPTION_AMOUNT || !*rest) ? (double)unit_scale(rest, false) : 0;
    if (scale == 0)
        return pm_fail_usage(err, "--%s takes a number, not \"%s\"", option->name, text);
    double value = scale * strtod(text, NULL); // rounded once
    if (!check_range(option, value, text, err)) return false;
    *(double *)option->value = value;
    return true;
}

static bool set_choice(const pm_option *option, const char *text, pm_error *err) {
    for (int i = 0; option->choices[i]; i++) {
        if (strcasecmp(text, option->choices[i]) != 0) continue;
        *(int *)option->value = i;
        return true;
    }
    return pm_fail_usage(err, "--%s takes one of %s, not \"%s\"", option->name,
                         pm_option_argument_of(option).text, text);
}

static bool add_to_list(pm_text_list *list, const char *text, pm_error *err) {
    if (!pm_reserve((void *)&list->items, &list->capacity, list->count + 1, sizeof text, err))
        return false;
    list->items[list->count++] = text;
    return true;
}

bool pm_option_set(const pm_option *option, const char *text, pm_error *err) {
    switch (option->kind) {
    case PM_OPTION_FLAG:
        if (text) return pm_fail_usage(err, "--%s takes no value", option->name);
        *(bool *)option->value = true;
        return true;
    case PM_OPTION_INT:
    case PM_OPTION_BYTES:
        return set_whole(option, text, err);
    case PM_OPTION_COUNT:
        return set_count(option, text, err);
    case PM_OPTION_REAL:
    case PM_OPTION_AMOUNT:
        return set_real(option, text, err);
    case PM_OPTION_CHOICE:
        return set_choice(option, text, err);
    case PM_OPTION_LIST:
        return add_to_list(option->value, text, err);
    default:
        if (option->kind == PM_OPTION_PATH && !*text)
            return pm_fail_usage(err, "--%s takes a path, but it is empty", option->name);
        *(const char **)option->value = text;
        return true;
    }
}
