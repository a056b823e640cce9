#include "pack/spill.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "common/memory.h"
#include "common/outputs.h"

typedef struct {
    int64_t offset, size, written;
    char *buffer;
    size_t capacity, buffered;
} spill_bucket;

struct pm_spill {
    char *path, *buffers;
    int descriptor; // -1 until the first write
    spill_bucket buckets[];
};

pm_spill *pm_spill_open(const char *path, const int64_t *sizes, size_t count, size_t buffer_bytes,
                        pm_error *err) {
    pm_spill *spill = pm_allocate(1, sizeof *spill + count * sizeof(spill_bucket), err);
    if (!spill) return NULL;
    spill->descriptor = -1;
    spill->path = pm_format(err, "%s" PM_PARTIAL_SUFFIX "-spill", path);
    spill->buffers = pm_allocate(count, buffer_bytes, err);
    if (!spill->path || !spill->buffers) {
        pm_spill_close(spill);
        return NULL;
    }
    int64_t offset = 0;
    for (size_t i = 0; i < count; i++) {
        spill->buckets[i] = (spill_bucket){.offset = offset,
                                           .size = sizes[i],
                                           .buffer = spill->buffers + i * buffer_bytes,
                                           .capacity = buffer_bytes};
        offset += pm_round_up(sizes[i], (int64_t)buffer_bytes); // keeps writes on whole pages
    }
    return spill;
}

void pm_spill_close(pm_spill *spill) {
    if (!spill) return;
    if (spill->descriptor >= 0) close(spill->descriptor);
    free(spill->path);
    free(spill->buffers);
    free(spill);
}

static bool create_file(pm_spill *spill, pm_error *err) {
    spill->descriptor =
        open(spill->path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
    return (spill->descriptor >= 0 && unlink(spill->path) == 0) ||
           pm_fail_errno(err, "%s: cannot create this temporary file", spill->path);
}

static bool flush(pm_spill *spill, spill_bucket *bucket, pm_error *err) {
    if (spill->descriptor < 0 && !create_file(spill, err)) return false;
    for (const char *next = bucket->buffer; bucket->buffered > 0;) {
        ssize_t size =
            pwrite(spill->descriptor, next, bucket->buffered, bucket->offset + bucket->written);
        if (size < 0 && errno == EINTR) continue;
        if (size <= 0)
            return pm_fail_errno(err, "%s: cannot write this temporary file", spill->path);
        next += size;
        bucket->buffered -= (size_t)size;
        bucket->written += size;
    }
    return true;
}

bool pm_spill_append(pm_spill *spill, size_t index, const void *bytes, size_t size, pm_error *err) {
    spill_bucket *bucket = &spill->buckets[index];
    if ((int64_t)(bucket->buffered + size) > bucket->size - bucket->written)
        return pm_fail(err, "%s: a bucket got more than was planned", spill->path);
    for (const char *next = bytes; size > 0;) {
        if (bucket->buffered == bucket->capacity && !flush(spill, bucket, err)) return false;
        size_t part = PM_MIN(size, bucket->capacity - bucket->buffered);
        memcpy(bucket->buffer + bucket->buffered, next, part);
        bucket->buffered += part;
        next += part;
        size -= part;
    }
    return true;
}

bool pm_spill_take(pm_spill *spill, size_t index, void *bytes, pm_error *err) {
    const spill_bucket *bucket = &spill->buckets[index];
    if (bucket->written + (int64_t)bucket->buffered != bucket->size)
        return pm_fail(err, "%s: a bucket got less than was planned", spill->path);
    memcpy((char *)bytes + bucket->written, bucket->buffer, bucket->buffered);
    if (bucket->written == 0) return true;
    if (!pm_read_at(spill->descriptor, spill->path, bucket->offset, bytes, (size_t)bucket->written,
                    err))
        return false;
    // Where the file system cannot punch holes, the room comes back when the file is closed.
    (void)fallocate(spill->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, bucket->offset,
                    bucket->written);
    return true;
}
