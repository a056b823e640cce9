#include "common/library.h"

#include <dlfcn.h>
#include <string.h>

bool pm_load_library(const char *file, pm_library_scope scope, const pm_symbol *symbols,
                     size_t count, pm_error *err) {
    void *library =
        dlopen(file, RTLD_NOW | (scope == PM_LIBRARY_GLOBAL ? RTLD_GLOBAL : RTLD_LOCAL));
    if (!library) return pm_fail(err, "%s", dlerror());
    for (size_t i = 0; i < count; i++) {
        void *found = dlsym(library, symbols[i].name);
        if (!found) return pm_fail(err, "%s has no %s", file, symbols[i].name);
        memcpy(symbols[i].address, (const void *)&found, sizeof found);
    }
    return true;
}
