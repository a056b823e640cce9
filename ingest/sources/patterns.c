#include "ingest/sources/patterns.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

#include "ingest/sources/names.h"

const char pm_excluded[] = "matches --exclude", pm_not_included[] = "matches no --include";

static bool matches_from(const char *pattern, const char *path, bool any_depth, int flags) {
    for (; fnmatch(pattern, path, flags | FNM_LEADING_DIR) != 0; path++) {
        path = strchr(path, '/');
        if (!path || !any_depth) return false;
    }
    return true;
}

static bool matches(const char *written, const char *path) {
    bool any_depth = strncmp(written, "**/", 3) == 0, from_top = strncmp(written, "./", 2) == 0;
    char pattern[PATH_MAX];
    (void)snprintf(pattern, sizeof pattern, "%s", written + 3 * any_depth + 2 * from_top);
    size_t size = strlen(pattern);
    if (size > 0 && pattern[size - 1] == '/') pattern[size - 1] = '\0';
    if (!strchr(pattern, '/')) return matches_from(pattern, path, !from_top, FNM_PATHNAME);
    while (!matches_from(pattern, path, any_depth, 0)) {
        char *stars = strstr(pattern, "/**/"); // which may stand for no folder at all
        if (!stars) return false;
        memmove(stars, stars + 3, strlen(stars + 3) + 1);
    }
    return true;
}

const char *pm_find_pattern(const pm_text_list *patterns, const char *relative_path) {
    for (size_t i = 0; i < patterns->count; i++) {
        if (matches(patterns->items[i], relative_path)) return patterns->items[i];
    }
    return NULL;
}

bool pm_pattern_names_files(const char *pattern, const char *relative_path) {
    pm_view last = pm_base_name(pattern);
    return last.size > 0 && last.data[last.size - 1] != '*' &&
           fnmatch(last.data, pm_base_name(relative_path).data, 0) == 0;
}
