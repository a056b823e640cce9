// What reaches the user's terminal. Control characters, which may come from other people's file
// names and keys, are shown as \x1b and the like.
#pragma once

#include <stdbool.h>
#include <stdio.h>

// Returned by value, for use in one call: printf("%s", pm_show_name(path).text).
typedef struct {
    char text[4096];
} pm_shown_name;

pm_shown_name pm_show_name(const char *name);

// For a summary of any length. Its newlines and tabs stay.
void pm_terminal_write(FILE *stream, const char *text);

// Whether standard output is a terminal that takes colours, and NO_COLOR is not set.
bool pm_output_has_colour(void);

// ---- The one writer of messages on stderr, for use inside common/; commands use pm_note and
// pm_progress. Lines from several threads never mix.

bool pm_terminal_can_redraw(void);

// Prints "<command>: <text>" and a newline, in place of any status line.
void pm_terminal_line(const char *command, const char *text);

// Draws a status line over the last one, cut to the terminal's width.
void pm_terminal_status(const char *command, const char *text);
void pm_terminal_clear_status(void);
