// Tells the three kinds of store apart.
#pragma once

#include "common/error.h"

typedef enum { PM_STORE_CORPUS, PM_STORE_PACKS, PM_STORE_RUN } pm_store_kind;

// Reads only the file's header. Fails if it is no store of ours.
bool pm_store_kind_of(const char *path, pm_store_kind *kind, pm_error *err);
