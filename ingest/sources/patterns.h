// --include and --exclude. A pattern with no slash matches a file's or a folder's name at any
// depth. One with a slash matches the path from the top, and its * matches slashes too.
#pragma once

#include "common/options.h"

// The first of `patterns` that matches the path or a folder on it; or NULL.
const char *pm_find_pattern(const pm_text_list *patterns, const char *relative_path);

// "*.py" says that such files are wanted whatever they hold; "src/*" says only where to look.
bool pm_pattern_names_files(const char *pattern, const char *relative_path);

extern const char pm_excluded[], pm_not_included[]; // why a file is passed over
