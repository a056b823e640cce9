// Reading whole files, and writing files so that a crash leaves the old content or the new.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "common/memory.h"

bool pm_path_exists(const char *path);
bool pm_path_is_missing(const char *path); // surely so: no broken link, and no failure to look
bool pm_is_folder(const char *path);
bool pm_is_link(const char *path);
bool pm_make_folders(const char *path, pm_error *err);
bool pm_remove_tree(const char *path, pm_error *err); // a missing path is no error

typedef struct {
    char **names; // sorted bytewise, without "." and ".."
    size_t count;
} pm_listing;

bool pm_list_folder(const char *path, pm_listing *listing, pm_error *err);
void pm_listing_free(pm_listing *listing);

// Appends the file to `content`; one longer than `limit_bytes` is refused.
bool pm_read_file(const char *path, size_t limit_bytes, pm_buffer *content, pm_error *err);

// Reads exactly `size` bytes; `path` is for the message.
bool pm_read_at(int descriptor, const char *path, int64_t offset, void *bytes, size_t size,
                pm_error *err);

// A file that appears under its name only when committed: write, sync, rename. A link is followed,
// and a stream (common/outputs.h) is written in place.
typedef struct pm_output pm_output;

pm_output *pm_output_open(const char *path, pm_error *err);
bool pm_output_write(pm_output *output, const void *bytes, size_t size, pm_error *err);
bool pm_output_commit(pm_output *output, pm_error *err);
void pm_output_close(pm_output *output); // discards what was not committed; takes NULL

bool pm_write_file(const char *path, const void *bytes, size_t size, pm_error *err);

// Syncs the file or folder `from`, renames it to `to` and syncs the parent.
bool pm_publish(const char *from, const char *to, pm_error *err);

// An exclusive lock on `path`, which is created, and removed again by pm_unlock. It ends with the
// process. If another process holds it, the message says that `what` is in use.
typedef struct pm_lock pm_lock;

pm_lock *pm_lock_file(const char *path, const char *what, pm_error *err);
void pm_unlock(pm_lock *lock); // takes NULL

// Fails as pm_lock_file would for another holder, but creates nothing.
bool pm_check_unlocked(const char *path, const char *what, pm_error *err);

// False once the lock's file has been removed or moved, so that another process may take its place.
bool pm_lock_holds(const pm_lock *lock);
