// Loads a shared library that only some runs need. It stays loaded until the process ends.
#pragma once

#include <stddef.h>

#include "common/error.h"

typedef struct {
    const char *name;
    void *address; // of the pointer to fill
} pm_symbol;

// Whether libraries that are loaded later see its symbols, as its plug-ins may need to.
typedef enum { PM_LIBRARY_PRIVATE, PM_LIBRARY_GLOBAL } pm_library_scope;

bool pm_load_library(const char *file, pm_library_scope scope, const pm_symbol *symbols,
                     size_t count, pm_error *err);
