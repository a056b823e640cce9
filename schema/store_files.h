// A store as files: its own, and those that SQLite keeps beside it and would play into any other
// store that came to have its name.
#pragma once

#include "common/outputs.h"
#include "schema/store_kind.h"

// Where the store `output` is to be written, with links followed. Refuses a folder and a stream,
// and a file in the place of SQLite's that is not SQLite's.
bool pm_store_destination(const char *output, char path[PATH_MAX], pm_error *err);

// Makes the closed store `draft` into `path`, in place of any that is there.
bool pm_store_publish(const char *draft, const char *path, pm_error *err);

// A missing store is no error.
bool pm_store_remove(const char *path, pm_error *err);
