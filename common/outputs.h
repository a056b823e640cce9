// Where an output really goes, and the rule that every command keeps: it never replaces an input.
#pragma once

#include <limits.h>
#include <stddef.h>
#include <sys/types.h>

#include "common/error.h"

// While an output is written, files named after it lie beside it. These names are the command's.
#define PM_WRITING_SUFFIX ".writing" // a file's draft
#define PM_PARTIAL_SUFFIX ".partial" // a store's draft
#define PM_LOCK_SUFFIX ".lock"

// `path`, or if that is a symbolic link, where it leads, even if nothing is there yet. Writing
// there keeps the link, and keeps drafts on the disk of the final file.
bool pm_follow_links(const char *path, char target[PATH_MAX], pm_error *err);

// The open descriptor that `path` stands for, as /dev/stdout and /dev/fd/3 do; else -1.
int pm_descriptor_named(const char *path);

// Whether `path` can only be written in place: a descriptor, a pipe or a device.
bool pm_is_stream(const char *path);

// The existing files that writing `output` may replace or delete.
enum { PM_FOOTPRINT_FILES = 9 };
typedef struct {
    const char *output;
    size_t count;
    struct {
        dev_t device;
        ino_t inode;
    } files[PM_FOOTPRINT_FILES];
} pm_footprint;

pm_footprint pm_footprint_of(const char *output);

// Refuses an `input` that is one of them, under whatever name. Takes NULL, and what is no path.
bool pm_footprint_spares(const pm_footprint *footprint, const char *input, pm_error *err);
