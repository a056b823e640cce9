// Generates one answer onto standard output: as it comes, or as a JSON line at its end.
#pragma once

#include "tools/generate/generate.h"

// Also appends it to `text`. See pm_listener for `interrupted`.
bool pm_print_answer(pm_generator *run, bool json, const atomic_bool *interrupted, pm_buffer *text,
                     pm_error *err);
