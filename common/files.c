#include "common/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/progress.h"

enum { READ_BYTES = 1 << 16 };

bool pm_path_exists(const char *path) {
    struct stat status;
    return stat(path, &status) == 0;
}

bool pm_path_is_missing(const char *path) {
    struct stat status;
    return lstat(path, &status) != 0 && (errno == ENOENT || errno == ENOTDIR);
}

bool pm_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool pm_is_link(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

static bool make_folder(const char *path, pm_error *err) {
    if (mkdir(path, 0777) == 0) return true;
    int cause = errno;
    if (pm_is_folder(path)) return true;
    if (cause == EEXIST) return pm_fail(err, "%s: is a file, where a folder is needed", path);
    errno = cause;
    return pm_fail_errno(err, "%s: cannot make this folder", path);
}

bool pm_make_folders(const char *path, pm_error *err) {
    char *prefix = pm_format(err, "%s", path);
    if (!prefix) return false;
    bool ok = true;
    for (char *at = prefix; ok && *at; at++) {
        if (*at != '/' || at == prefix) continue;
        *at = 0;
        ok = make_folder(prefix, err);
        *at = '/';
    }
    free(prefix);
    return ok && make_folder(path, err);
}

static bool remove_children(const char *path, pm_error *err) {
    pm_listing listing;
    bool ok = pm_list_folder(path, &listing, err);
    for (size_t i = 0; ok && i < listing.count; i++) {
        char *child = pm_format(err, "%s/%s", path, listing.names[i]);
        ok = child && pm_remove_tree(child, err);
        free(child);
    }
    pm_listing_free(&listing);
    return ok;
}

// Links are removed, never followed.
bool pm_remove_tree(const char *path, pm_error *err) {
    struct stat status;
    bool is_folder = lstat(path, &status) == 0 && S_ISDIR(status.st_mode);
    if (is_folder && !remove_children(path, err)) return false;
    return remove(path) == 0 || errno == ENOENT || pm_fail_errno(err, "%s: cannot remove", path);
}

static int compare_names(const void *left, const void *right) {
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static bool read_names(DIR *folder, const char *path, pm_listing *listing, pm_error *err) {
    size_t capacity = 0;
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry) return errno == 0 || pm_fail_errno(err, "%s: cannot list", path);
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
        if (!pm_reserve(&listing->names, &capacity, listing->count + 1, sizeof(char *), err))
            return false;
        char *name = pm_format(err, "%s", entry->d_name);
        if (!name) return false;
        listing->names[listing->count++] = name;
    }
}

bool pm_list_folder(const char *path, pm_listing *listing, pm_error *err) {
    *listing = (pm_listing){0};
    DIR *folder = opendir(path);
    if (!folder) return pm_fail_errno(err, "%s: cannot list", path);
    bool ok = read_names(folder, path, listing, err);
    closedir(folder);
    if (!ok) pm_listing_free(listing);
    if (listing->count > 0) qsort(listing->names, listing->count, sizeof(char *), compare_names);
    return ok;
}

void pm_listing_free(pm_listing *listing) {
    for (size_t i = 0; i < listing->count; i++) free(listing->names[i]);
    free(listing->names);
    *listing = (pm_listing){0};
}

static bool read_to_end(int descriptor, const char *path, size_t limit_bytes, pm_buffer *content,
                        pm_error *err) {
    for (size_t total = 0; total <= limit_bytes;) {
        if (!pm_reserve(&content->data, &content->capacity, content->size + READ_BYTES, 1, err))
            return pm_fail_at(err, "%s", path);
        ssize_t got = read(descriptor, content->data + content->size, READ_BYTES);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return pm_fail_errno(err, "%s: cannot read", path);
        if (got == 0) return true;
        content->size += (size_t)got;
        total += (size_t)got;
    }
    return pm_fail(err, "%s: is larger than %s, too large for a file of its kind", path,
                   pm_show_bytes((double)limit_bytes).text);
}

bool pm_read_file(const char *path, size_t limit_bytes, pm_buffer *content, pm_error *err) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return pm_fail_errno(err, "%s: cannot open", path);
    size_t size_before = content->size;
    bool ok = read_to_end(descriptor, path, limit_bytes, content, err);
    close(descriptor);
    if (!ok) content->size = size_before;
    if (content->data) content->data[content->size] = 0;
    return ok;
}

bool pm_read_at(int descriptor, const char *path, int64_t offset, void *bytes, size_t size,
                pm_error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(descriptor, (char *)bytes + done, size - done, offset + (int64_t)done);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return pm_fail_errno(err, "%s: cannot read", path);
        if (got == 0)
            return pm_fail(err, "%s: is cut short: %zu bytes are missing at byte %lld", path,
                           size - done, (long long)offset + (long long)done);
        done += (size_t)got;
    }
    return true;
}
