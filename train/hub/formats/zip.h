// Where the members of an uncompressed zip file lie, so that any part of one can be read in place.
// libarchive streams members and does not tell their offsets.
#pragma once

#include "train/hub/formats/tensor_index.h"

typedef struct {
    const char *name; // without its first folder; not terminated
    size_t name_size;
    bool compressed;
    int64_t head_offset, size_bytes;
} pm_zip_member;

// Start from {0}.
typedef struct {
    pm_weights_file file; // borrowed
    char *directory;
    pm_zip_member *members;
    size_t count, capacity;
} pm_zip;

bool pm_zip_open(pm_zip *zip, const pm_weights_file *file, pm_error *err);
void pm_zip_free(pm_zip *zip);

const pm_zip_member *pm_zip_find(const pm_zip *zip, const char *name); // or NULL

// Where the member's bytes start. They are checked to end inside the file.
bool pm_zip_locate(const pm_zip *zip, const pm_zip_member *member, int64_t *offset, pm_error *err);
