// A bucket holds the segments of some neighbouring packs, in the order of their documents. Each is
// a pm_spilled, then its tokens, then its mask if it has one.
#pragma once

#include <string.h>

#include "schema/blobs.h"
#include "schema/pack_record.h"

typedef struct {
    uint32_t pack, document, document_start; // from 0
    uint32_t length : 30, carried : 1, masked : 1;
} pm_spilled;

static inline size_t pm_spilled_bytes(uint32_t length, bool masked, int token_bytes) {
    return sizeof(pm_spilled) + (size_t)length * (size_t)token_bytes +
           (masked ? pm_mask_bytes(length) : 0);
}

static inline pm_spilled pm_spilled_at(const char *bytes) {
    pm_spilled header;
    memcpy(&header, bytes, sizeof header);
    return header;
}

typedef struct {
    const char *bytes;
    size_t size;
    uint32_t first_pack, pack_count; // from 0
    uint32_t pack_length;
    int token_bytes;
    int64_t train_packs; // in the whole store
} pm_pack_bucket;

// A bucket's packs, ready for the store. Start from {0}; filling it again reuses its memory.
typedef struct {
    pm_pack *packs;
    size_t count;
    pm_segment *segments;
    char *tokens;
    uint8_t *masks;
    size_t pack_capacity, segment_capacity, token_capacity, mask_capacity;
} pm_assembly;

bool pm_assemble(const pm_pack_bucket *bucket, pm_assembly *assembly, pm_error *err);
void pm_assembly_free(pm_assembly *assembly);
