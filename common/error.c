#include "common/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/terminal.h"
#include "common/utf8.h"

enum { DRAFT_BYTES = 8192 };

// A message that does not fit loses its middle, since the cause and the way out come last.
static void store_message(pm_error *err, const char *text) {
    size_t size = strlen(text);
    if (size < sizeof err->message) {
        memcpy(err->message, text, size + 1);
        return;
    }
    size_t head = sizeof err->message / 2 - 4, tail = size - head;
    while (head > 0 && pm_continues_char((uint8_t)text[head])) head--;
    while (pm_continues_char((uint8_t)text[tail])) tail++;
    snprintf(err->message, sizeof err->message, "%.*s...%s", (int)head, text, text + tail);
}

// Works on a draft, so that the arguments and `cause` may point into `err`. Keeps errno.
static void compose(pm_error *err, const char *format, va_list arguments, const char *cause) {
    int saved_errno = errno;
    char draft[DRAFT_BYTES + sizeof err->message];
    vsnprintf(draft, DRAFT_BYTES - 2, format, arguments);
    size_t size = strlen(draft);
    if (cause) snprintf(draft + size, sizeof draft - size, ": %s", cause);
    store_message(err, draft);
    errno = saved_errno;
}

bool pm_fail(pm_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(err, format, arguments, NULL);
    va_end(arguments);
    err->status = PM_EXIT_FAILED;
    return false;
}

bool pm_fail_errno(pm_error *err, const char *format, ...) {
    char scratch[128];
    va_list arguments;
    va_start(arguments, format);
    compose(err, format, arguments, strerror_r(errno, scratch, sizeof scratch));
    va_end(arguments);
    err->status = PM_EXIT_FAILED;
    return false;
}

bool pm_fail_usage(pm_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(err, format, arguments, NULL);
    va_end(arguments);
    err->status = PM_EXIT_USAGE;
    return false;
}

bool pm_fail_at(pm_error *err, const char *place_format, ...) {
    va_list arguments;
    va_start(arguments, place_format);
    compose(err, place_format, arguments, err->message);
    va_end(arguments);
    return false;
}

int pm_print_error(const char *command, const pm_error *err) {
    // This message is the command's last word: the check of stdout at exit must not add another.
    fflush(stdout);
    clearerr(stdout);
    pm_terminal_line(command, err->message);
    return err->status == PM_EXIT_DONE ? PM_EXIT_FAILED : err->status;
}

enum { RECORD_FAULT = -1 }; // no exit status: pm-ingest turns each of these into a reject

bool pm_fail_record(pm_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    err->status = RECORD_FAULT;
    return false;
}

bool pm_is_record_fault(const pm_error *err) {
    return err->status == RECORD_FAULT;
}
