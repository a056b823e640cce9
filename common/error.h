// Errors travel up as a message; only a command's `main` prints one and exits.
//
// A function that can fail takes `pm_error *err` last and returns false or NULL.
// A message names the place, the cause and the way out, and has no final newline.
#pragma once

#include <stdbool.h>

#define PM_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

enum { PM_EXIT_DONE = 0, PM_EXIT_FAILED = 1, PM_EXIT_USAGE = 2, PM_EXIT_SIGNAL = 128 };

typedef struct {
    int status; // the exit status that the error asks for
    char message[1024];
} pm_error;

// Each fills `err` and returns false, so that `return pm_fail(...)` ends a function.
bool pm_fail(pm_error *err, const char *format, ...) PM_PRINTF(2);
bool pm_fail_errno(pm_error *err, const char *format, ...) PM_PRINTF(2); // adds ": <strerror>"
bool pm_fail_usage(pm_error *err, const char *format, ...) PM_PRINTF(2); // exit status 2

// Like pm_fail, for a fault of one record that `--on-error skip` may leave behind.
bool pm_fail_record(pm_error *err, const char *format, ...) PM_PRINTF(2);
bool pm_is_record_fault(const pm_error *err);

// Puts "<place>: " before the message that `err` already holds. Returns false.
bool pm_fail_at(pm_error *err, const char *place_format, ...) PM_PRINTF(2);

// For `main`: prints "<command>: <message>" on stderr and returns the exit status.
int pm_print_error(const char *command, const pm_error *err);
