#include "schema/store_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"

enum { MAGIC_BYTES = 3 };

// Each starts with its magic number, or with zeros while SQLite has no use for it.
static const struct {
    const char *suffix, *magic;
} side_files[] = {{"-journal", "\xd9\xd5\x05"}, {"-wal", "\x37\x7f\x06"}, {"-shm", "\x18\xe2\x2d"}};

typedef struct {
    char text[PATH_MAX + NAME_MAX];
} side_path;

static side_path path_of_side_file(const char *path, size_t index) {
    side_path side;
    (void)snprintf(side.text, sizeof side.text, "%s%s", path, side_files[index].suffix);
    return side;
}

static bool check_side_file(const char *path, size_t index, pm_error *err) {
    side_path side = path_of_side_file(path, index);
    if (!pm_path_exists(side.text)) return true;
    char start[MAGIC_BYTES] = {0};
    int descriptor = open(side.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool ok = (descriptor >= 0 && read(descriptor, start, sizeof start) >= 0) ||
              pm_fail_errno(err, "%s: cannot read", side.text);
    if (descriptor >= 0) close(descriptor);
    if (!ok) return false;
    if (memcmp(start, side_files[index].magic, MAGIC_BYTES) == 0 ||
        memcmp(start, "\0\0", MAGIC_BYTES) == 0)
        return true;
    return pm_fail(err,
                   "%s: SQLite would take this file for a part of %s. Move it away, or name "
                   "another output.",
                   side.text, path);
}

bool pm_store_destination(const char *output, char path[PATH_MAX], pm_error *err) {
    if (output[strlen(output) - 1] == '/' || pm_is_folder(output))
        return pm_fail(err, "%s: this is a folder, not a file. Name one in it, such as store.db.",
                       output);
    if (pm_is_stream(output))
        return pm_fail(err, "%s: a store must be a regular file, not a pipe or a device", output);
    bool ok = pm_follow_links(output, path, err);
    for (size_t i = 0; ok && i < PM_COUNT(side_files); i++) ok = check_side_file(path, i, err);
    return ok;
}

static bool remove_file(const char *path, pm_error *err) {
    return unlink(path) == 0 || errno == ENOENT || pm_fail_errno(err, "%s: cannot remove", path);
}

static bool remove_side_files(const char *path, pm_error *err) {
    for (size_t i = 0; i < PM_COUNT(side_files); i++) {
        side_path side = path_of_side_file(path, i);
        if (pm_path_exists(side.text) && !remove_file(side.text, err)) return false;
    }
    return true;
}

// SQLite does not say if it fails to remove the draft's spent journal.
bool pm_store_publish(const char *draft, const char *path, pm_error *err) {
    return remove_side_files(draft, err) && remove_side_files(path, err) &&
           pm_publish(draft, path, err);
}

// The store goes first: without its journal it might look whole, and not be.
bool pm_store_remove(const char *path, pm_error *err) {
    return remove_file(path, err) && remove_side_files(path, err);
}
