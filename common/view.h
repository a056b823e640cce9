// Bytes that something else owns.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct {
    const char *data;
    size_t size;
} pm_view;

static inline bool pm_view_starts(pm_view view, const char *magic, size_t size) {
    return view.size >= size && memcmp(view.data, magic, size) == 0;
}
#define PM_STARTS(view, literal) pm_view_starts(view, literal, sizeof(literal) - 1)

static inline pm_view pm_view_from(pm_view view, size_t start) {
    return (pm_view){view.data + start, view.size - start};
}

static inline pm_view pm_view_of(const char *text) {
    return (pm_view){text, strlen(text)};
}

static inline bool pm_same_view(pm_view a, pm_view b) {
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static inline bool pm_view_is(pm_view view, const char *text) {
    return pm_same_view(view, pm_view_of(text));
}
