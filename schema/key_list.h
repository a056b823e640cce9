// The names of the keys and columns that no option took: each once, in the order first met.
#pragma once

#include "common/view.h"

enum { PM_KEY_NAME_BYTES = 80, PM_KEY_LIST_BYTES = 1024 };

// Start from {0}; it owns nothing.
typedef struct {
    char text[PM_KEY_LIST_BYTES]; // a newline follows each name, and a NUL the last
    size_t size;
    size_t expected; // where the name after the last one added starts: records repeat their keys
    bool full;
} pm_key_list;

// A name is cut to PM_KEY_NAME_BYTES, and what is not printable UTF-8 in it becomes '?'. When no
// room is left, the list ends with the name "...".
void pm_key_list_add(pm_key_list *list, pm_view name);
void pm_key_list_add_lines(pm_key_list *list, const char *text); // another list's `text`

// Takes the first name off `*text`, which starts as a list's. False after the last.
bool pm_next_key(const char **text, pm_view *name);
