// Offsets are those of PKWARE's APPNOTE, sections 4.3.7 to 4.3.16 and 4.5.3.
#include "train/hub/formats/zip.h"

#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/memory.h"

enum {
    LOCAL_HEAD_BYTES = 30,
    ENTRY_BYTES = 46,
    END_BYTES = 22,
    LOCATOR_BYTES = 20,
    END64_BYTES = 56,
    TAIL_BYTES = 4096,
    MAX_DIRECTORY_BYTES = 4 << 20,
    ZIP64_FIELD = 1,
};

static uint64_t little(const char *bytes, size_t size) {
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

static bool fail_damaged(const pm_zip *zip, pm_error *err) {
    return pm_fail(err, "%s: cut short or damaged: its zip directory is not valid. Copy it again.",
                   zip->file.path);
}

static bool inside(const pm_zip *zip, uint64_t offset, uint64_t size) {
    uint64_t end = (uint64_t)zip->file.size_bytes;
    return offset <= end && size <= end - offset;
}

static bool read_part(const pm_zip *zip, uint64_t offset, char *bytes, size_t size, pm_error *err) {
    if (!inside(zip, offset, size)) return fail_damaged(zip, err);
    return pm_read_at(zip->file.descriptor, zip->file.path, (int64_t)offset, bytes, size, err);
}

static bool find_directory(const pm_zip *zip, uint64_t *offset, uint64_t *size, pm_error *err) {
    char tail[TAIL_BYTES] = {0}, end64[END64_BYTES] = {0};
    int64_t tail_size = PM_MIN(zip->file.size_bytes, TAIL_BYTES);
    if (!read_part(zip, (uint64_t)(zip->file.size_bytes - tail_size), tail, (size_t)tail_size, err))
        return false;
    int64_t end = tail_size - END_BYTES;
    while (end >= 0 && memcmp(tail + end, "PK\5\6", 4) != 0) end--;
    if (end < 0) return fail_damaged(zip, err);
    *size = little(tail + end + 12, 4);
    *offset = little(tail + end + 16, 4);
    if (end < LOCATOR_BYTES || memcmp(tail + end - LOCATOR_BYTES, "PK\6\7", 4) != 0) return true;
    if (!read_part(zip, little(tail + end - LOCATOR_BYTES + 8, 8), end64, END64_BYTES, err))
        return false;
    *size = little(end64 + 40, 8);
    *offset = little(end64 + 48, 8);
    return memcmp(end64, "PK\6\6", 4) == 0 || fail_damaged(zip, err);
}

// Each value that did not fit 32 bits follows, in order, in the zip64 extra field.
static void read_wide_values(const char *extra, size_t extra_size, uint64_t values[3]) {
    while (extra_size >= 4) {
        size_t size = PM_MIN(little(extra + 2, 2), extra_size - 4);
        size_t used = 0;
        for (int i = 0; i < 3 && little(extra, 2) == ZIP64_FIELD; i++) {
            if (values[i] != UINT32_MAX || used + 8 > size) continue;
            values[i] = little(extra + 4 + used, 8);
            used += 8;
        }
        extra += 4 + size;
        extra_size -= 4 + size;
    }
}

static bool add_member(pm_zip *zip, const char *entry, pm_error *err) {
    const char *name = entry + ENTRY_BYTES;
    size_t name_size = little(entry + 28, 2);
    uint64_t values[3] = {little(entry + 24, 4), little(entry + 20, 4), little(entry + 42, 4)};
    read_wide_values(name + name_size, little(entry + 30, 2), values);
    if (!inside(zip, values[2], values[1])) return fail_damaged(zip, err);
    const char *slash = memchr(name, '/', name_size);
    size_t folder_size = slash ? (size_t)(slash + 1 - name) : 0;
    if (!pm_reserve(&zip->members, &zip->capacity, zip->count + 1, sizeof *zip->members, err))
        return false;
    zip->members[zip->count++] = (pm_zip_member){.name = name + folder_size,
                                                 .name_size = name_size - folder_size,
                                                 .compressed = little(entry + 10, 2) != 0,
                                                 .head_offset = (int64_t)values[2],
                                                 .size_bytes = (int64_t)values[1]};
    return true;
}

bool pm_zip_open(pm_zip *zip, const pm_weights_file *file, pm_error *err) {
    zip->file = *file;
    uint64_t offset = 0, size = 0;
    if (!find_directory(zip, &offset, &size, err)) return false;
    if (size > MAX_DIRECTORY_BYTES) return fail_damaged(zip, err);
    zip->directory = pm_allocate(size, 1, err);
    if (!zip->directory || !read_part(zip, offset, zip->directory, size, err)) return false;
    for (size_t at = 0; at < size;) {
        const char *entry = zip->directory + at;
        if (size - at < ENTRY_BYTES || memcmp(entry, "PK\1\2", 4) != 0)
            return fail_damaged(zip, err);
        at += ENTRY_BYTES + little(entry + 28, 2) + little(entry + 30, 2) + little(entry + 32, 2);
        if (at > size) return fail_damaged(zip, err);
        if (!add_member(zip, entry, err)) return false;
    }
    return true;
}

void pm_zip_free(pm_zip *zip) {
    free(zip->directory);
    free(zip->members);
    *zip = (pm_zip){0};
}

const pm_zip_member *pm_zip_find(const pm_zip *zip, const char *name) {
    size_t size = strlen(name);
    for (size_t i = 0; i < zip->count; i++)
        if (zip->members[i].name_size == size && memcmp(zip->members[i].name, name, size) == 0)
            return &zip->members[i];
    return NULL;
}

bool pm_zip_locate(const pm_zip *zip, const pm_zip_member *member, int64_t *offset, pm_error *err) {
    if (member->compressed)
        return pm_fail(err, "%s: its members are compressed. Save it again with torch.save.",
                       zip->file.path);
    char head[LOCAL_HEAD_BYTES] = {0};
    if (!read_part(zip, (uint64_t)member->head_offset, head, sizeof head, err)) return false;
    *offset = member->head_offset + LOCAL_HEAD_BYTES +
              (int64_t)(little(head + 26, 2) + little(head + 28, 2));
    if (memcmp(head, "PK\3\4", 4) != 0 ||
        !inside(zip, (uint64_t)*offset, (uint64_t)member->size_bytes))
        return fail_damaged(zip, err);
    return true;
}
