// The half of files.h that writes: locks, and files that appear whole or not at all.
#include "common/files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/outputs.h"

enum { BUFFER_BYTES = 1 << 16, WRITE_BACK_BYTES = 1 << 26 };

struct pm_lock {
    int descriptor;
    char path[];
};

struct pm_output {
    int descriptor;
    char *path;
    // The draft's name is fixed, so that a rerun clears away what a killed run left. NULL once
    // committed, and for a stream, which is written in place.
    char *draft;
    bool failed;
    int64_t written, written_back;
    size_t buffered;
    char buffer[BUFFER_BYTES];
};

static bool is_still_at(int descriptor, const char *path) {
    struct stat held, named;
    if (fstat(descriptor, &held) != 0 || lstat(path, &named) != 0) return false;
    return held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

static bool fail_in_use(const char *what, pm_error *err) {
    return pm_fail(err,
                   "%s is in use by another process. Wait for it to end, or choose another output.",
                   what);
}

// Some cluster file systems have no locks; work goes on there without one.
static int open_locked(const char *path, const char *what, pm_error *err) {
    for (int attempt = 0; attempt < 100; attempt++) {
        int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
        if (descriptor < 0) {
            pm_fail_errno(err, "%s: cannot write", what);
            return -1;
        }
        bool taken = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        // The last holder may have removed the file between our open and our lock.
        if (!taken && is_still_at(descriptor, path)) return descriptor;
        close(descriptor);
        if (taken) break;
    }
    fail_in_use(what, err);
    return -1;
}

pm_lock *pm_lock_file(const char *path, const char *what, pm_error *err) {
    size_t path_bytes = strlen(path) + 1;
    pm_lock *lock = pm_allocate(1, sizeof *lock + path_bytes, err);
    if (!lock) return NULL;
    memcpy(lock->path, path, path_bytes);
    lock->descriptor = open_locked(path, what, err);
    if (lock->descriptor >= 0) return lock;
    free(lock);
    return NULL;
}

bool pm_check_unlocked(const char *path, const char *what, pm_error *err) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return true;
    bool taken = flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    close(descriptor);
    return !taken || fail_in_use(what, err);
}

bool pm_lock_holds(const pm_lock *lock) {
    return is_still_at(lock->descriptor, lock->path);
}

// A lock's file is empty: one that is not was there before, and is somebody's.
void pm_unlock(pm_lock *lock) {
    if (!lock) return;
    struct stat status;
    if (pm_lock_holds(lock) && fstat(lock->descriptor, &status) == 0 && status.st_size == 0)
        unlink(lock->path);
    close(lock->descriptor);
    free(lock);
}

// EINVAL is a file system's way to say that it has nothing to sync.
static bool sync_descriptor(int descriptor, const char *path, pm_error *err) {
    return fsync(descriptor) == 0 || errno == EINVAL ||
           pm_fail_errno(err, "%s: cannot write to disk", path);
}

static bool sync_path(const char *path, pm_error *err) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return pm_fail_errno(err, "%s: cannot open", path);
    bool ok = sync_descriptor(descriptor, path, err);
    close(descriptor);
    return ok;
}

static bool rename_durably(const char *from, const char *to, pm_error *err) {
    if (rename(from, to) != 0) return pm_fail_errno(err, "%s: cannot rename to %s", from, to);
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", to);
    const char *parent = dirname(copy);
    return access(parent, R_OK) != 0 || sync_path(parent, err);
}

bool pm_publish(const char *from, const char *to, pm_error *err) {
    return sync_path(from, err) && rename_durably(from, to, err);
}

// Opened anew, a descriptor's file would be written from its start, over what the shell put there.
static bool open_in_place(pm_output *output, pm_error *err) {
    int named = pm_descriptor_named(output->path);
    output->descriptor =
        named >= 0 ? fcntl(named, F_DUPFD_CLOEXEC, 0) : open(output->path, O_WRONLY | O_CLOEXEC);
    return output->descriptor >= 0 || pm_fail_errno(err, "%s: cannot write", output->path);
}

static bool open_draft(pm_output *output, pm_error *err) {
    output->draft = pm_format(err, "%s" PM_WRITING_SUFFIX, output->path);
    if (!output->draft) return false;
    output->descriptor = open_locked(output->draft, output->path, err);
    if (output->descriptor < 0) return false;
    return ftruncate(output->descriptor, 0) == 0 ||
           pm_fail_errno(err, "%s: cannot write", output->path);
}

pm_output *pm_output_open(const char *path, pm_error *err) {
    pm_output *output = pm_allocate(1, sizeof *output, err);
    if (!output) return NULL;
    output->descriptor = -1;
    char target[PATH_MAX];
    bool in_place = pm_is_stream(path) || pm_is_folder(path); // a folder then fails to open
    if (in_place || pm_follow_links(path, target, err))
        output->path = pm_format(err, "%s", in_place ? path : target);
    if (output->path && (in_place ? open_in_place(output, err) : open_draft(output, err)))
        return output;
    pm_output_close(output);
    return NULL;
}

// Sets the disk going while the rest is copied, so that the final sync has little left to do.
// Any failure shows again in that sync.
static void start_write_back(pm_output *output) {
    int64_t waiting = output->written - output->written_back;
    if (!output->draft || waiting < WRITE_BACK_BYTES) return;
    sync_file_range(output->descriptor, output->written_back, waiting, SYNC_FILE_RANGE_WRITE);
    output->written_back = output->written;
}

static bool write_all(pm_output *output, const char *bytes, size_t size, pm_error *err) {
    while (size > 0) {
        ssize_t written = write(output->descriptor, bytes, PM_MIN(size, WRITE_BACK_BYTES));
        if (written < 0 && errno == EINTR) continue;
        if (written < 0) {
            output->failed = true;
            return pm_fail_errno(err, "%s: cannot write", output->path);
        }
        bytes += written;
        size -= (size_t)written;
        output->written += written;
        start_write_back(output);
    }
    return true;
}

static bool flush(pm_output *output, pm_error *err) {
    size_t size = output->buffered;
    output->buffered = 0;
    return write_all(output, output->buffer, size, err);
}

bool pm_output_write(pm_output *output, const void *bytes, size_t size, pm_error *err) {
    if (size > BUFFER_BYTES - output->buffered && !flush(output, err)) return false;
    if (size >= BUFFER_BYTES) return write_all(output, bytes, size, err);
    if (size > 0) memcpy(output->buffer + output->buffered, bytes, size);
    output->buffered += size;
    return true;
}

bool pm_output_commit(pm_output *output, pm_error *err) {
    if (output->failed) return pm_fail(err, "%s: an earlier write failed", output->path);
    if (!flush(output, err)) return false;
    if (!output->draft) return true;
    if (!sync_descriptor(output->descriptor, output->path, err)) return false;
    if (!rename_durably(output->draft, output->path, err)) return false;
    free(output->draft);
    output->draft = NULL;
    return true;
}

void pm_output_close(pm_output *output) {
    if (!output) return;
    if (output->draft && is_still_at(output->descriptor, output->draft)) unlink(output->draft);
    if (output->descriptor >= 0) close(output->descriptor);
    free(output->draft);
    free(output->path);
    free(output);
}

bool pm_write_file(const char *path, const void *bytes, size_t size, pm_error *err) {
    pm_output *output = pm_output_open(path, err);
    bool ok = output && pm_output_write(output, bytes, size, err) && pm_output_commit(output, err);
    pm_output_close(output);
    return ok;
}
