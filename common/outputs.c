#include "common/outputs.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/memory.h"

enum { MOST_LINKS = 40 }; // as in the kernel

static const char *const footprint_suffixes[PM_FOOTPRINT_FILES] = {"",
                                                                   PM_WRITING_SUFFIX,
                                                                   PM_LOCK_SUFFIX,
                                                                   PM_PARTIAL_SUFFIX,
                                                                   PM_PARTIAL_SUFFIX "-journal",
                                                                   "-wal",
                                                                   "-journal",
                                                                   "-shm",
                                                                   PM_PARTIAL_SUFFIX "-spill"};

static int descriptor_spelled(const char *path) {
    static const char *const folders[] = {"/proc/self/fd/", "/dev/fd/"};
    for (size_t i = 0; i < PM_COUNT(folders); i++) {
        size_t length = strlen(folders[i]);
        if (strncmp(path, folders[i], length) != 0) continue;
        char *end;
        long number = strtol(path + length, &end, 10);
        if (end > path + length && !*end && number >= 0 && number <= INT_MAX) return (int)number;
    }
    return -1;
}

// Ends at a descriptor's name, since what lies behind that link need not be a path.
bool pm_follow_links(const char *path, char target[PATH_MAX], pm_error *err) {
    char link[PATH_MAX];
    size_t kept = 0;
    const char *next = path;
    for (int links = 0; links <= MOST_LINKS; links++) {
        size_t length = strlen(next);
        while (length > 1 && next[length - 1] == '/' && links > 0) length--;
        if (kept + length >= PATH_MAX) return pm_fail(err, "%s: the path is too long", path);
        memcpy(target + kept, next, length);
        target[kept + length] = 0;
        if (descriptor_spelled(target) >= 0) return true;
        ssize_t size = readlink(target, link, sizeof link - 1);
        if (size < 0) return errno != EIO || pm_fail_errno(err, "%s", target);
        link[size] = 0;
        const char *slash = strrchr(target, '/');
        kept = link[0] == '/' || !slash ? 0 : (size_t)(slash + 1 - target);
        next = link;
    }
    return pm_fail(err, "%s: its symbolic links go round in a circle", path);
}

int pm_descriptor_named(const char *path) {
    char target[PATH_MAX];
    return pm_follow_links(path, target, &(pm_error){0}) ? descriptor_spelled(target) : -1;
}

bool pm_is_stream(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || S_ISDIR(status.st_mode)) return false;
    return !S_ISREG(status.st_mode) || pm_descriptor_named(path) >= 0;
}

pm_footprint pm_footprint_of(const char *output) {
    pm_footprint footprint = {.output = output};
    char target[PATH_MAX], path[PATH_MAX + NAME_MAX];
    if (!pm_follow_links(output, target, &(pm_error){0})) return footprint; // nor can it be written
    for (size_t i = 0; i < PM_FOOTPRINT_FILES; i++) {
        struct stat status;
        (void)snprintf(path, sizeof path, "%s%s", target, footprint_suffixes[i]);
        if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) continue;
        footprint.files[footprint.count].device = status.st_dev;
        footprint.files[footprint.count++].inode = status.st_ino;
    }
    return footprint;
}

bool pm_footprint_spares(const pm_footprint *footprint, const char *input, pm_error *err) {
    struct stat status;
    if (footprint->count == 0 || !input || stat(input, &status) != 0) return true;
    for (size_t i = 0; i < footprint->count; i++)
        if (footprint->files[i].device == status.st_dev &&
            footprint->files[i].inode == status.st_ino)
            return pm_fail(err,
                           "%s: this is also an input, and writing the output %s would destroy it. "
                           "Give the output another name.",
                           input, footprint->output);
    return true;
}
