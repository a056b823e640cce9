#include "common/terminal.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/utf8.h"

#define ERASE_LINE "\r\033[K"

enum { LINE_BYTES = 4096 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool status_shown;

static bool takes_escapes(int descriptor) {
    const char *kind = getenv("TERM");
    return isatty(descriptor) && !(kind && strcmp(kind, "dumb") == 0);
}

bool pm_output_has_colour(void) {
    const char *refusal = getenv("NO_COLOR");
    return takes_escapes(STDOUT_FILENO) && !(refusal && *refusal);
}

bool pm_terminal_can_redraw(void) {
    return takes_escapes(STDERR_FILENO);
}

// Fills `shown` with as much of `text` as fits, and returns the rest.
static const char *escape(const char *text, const char *kept, char *shown, size_t room) {
    enum { LONGEST_CHAR = 4, LONGEST_ESCAPE = sizeof "\\xc2\\x9b" };
    const char *end = shown + room;
    while (*text && shown + LONGEST_ESCAPE <= end) {
        const uint8_t *bytes = (const uint8_t *)text;
        size_t size = 1;
        if (*bytes >= 0x80 &&
            pm_valid_char_prefix(bytes, strnlen(text, LONGEST_CHAR), &size) < size)
            size = 1;
        // Terminals obey the C1 codes both in UTF-8 and as bare bytes.
        const uint32_t code = size > 1 ? pm_read_char(bytes).code : *bytes;
        const bool hidden = pm_is_control(code) && !strchr(kept, *text);
        for (size_t i = 0; i < size; i++)
            shown += snprintf(shown, (size_t)(end - shown), hidden ? "\\x%02x" : "%c", bytes[i]);
        text += size;
    }
    *shown = 0;
    return text;
}

pm_shown_name pm_show_name(const char *name) {
    pm_shown_name shown;
    escape(name, "", shown.text, sizeof shown.text);
    return shown;
}

void pm_terminal_write(FILE *stream, const char *text) {
    char part[LINE_BYTES];
    while (*text) {
        text = escape(text, "\n\t", part, sizeof part);
        (void)fputs(part, stream);
    }
}

static void make_line(char line[LINE_BYTES], const char *command, const char *text) {
    const int used = snprintf(line, LINE_BYTES, "%.64s: ", command);
    escape(text, "\n\t", line + used, (size_t)(LINE_BYTES - used));
}

static void replace_status(const char *line, const char *ending, bool is_status) {
    pthread_mutex_lock(&lock);
    fprintf(stderr, "%s%s%s", status_shown ? ERASE_LINE : "", line, ending);
    status_shown = is_status;
    pthread_mutex_unlock(&lock);
}

void pm_terminal_line(const char *command, const char *text) {
    char line[LINE_BYTES];
    make_line(line, command, text);
    replace_status(line, "\n", false);
}

void pm_terminal_status(const char *command, const char *text) {
    char line[LINE_BYTES];
    make_line(line, command, text);
    struct winsize window;
    bool width_known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
    if (width_known && window.ws_col <= strlen(line)) line[window.ws_col - 1] = 0;
    replace_status(line, "", true);
}

void pm_terminal_clear_status(void) {
    replace_status("", "", false);
}
