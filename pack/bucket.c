#include "pack/bucket.h"

#include <stdlib.h>

#include "common/memory.h"

// Sizes each pack, and finds its chain.
static void measure_packs(const pm_pack_bucket *bucket, pm_pack *packs) {
    for (uint32_t i = 0; i < bucket->pack_count; i++) {
        int64_t id = (int64_t)bucket->first_pack + i + 1;
        packs[i] =
            (pm_pack){id, id, .split = id <= bucket->train_packs ? PM_SPLIT_TRAIN : PM_SPLIT_VAL};
    }
    for (size_t offset = 0; offset < bucket->size;) {
        pm_spilled header = pm_spilled_at(bucket->bytes + offset);
        pm_pack *pack = &packs[header.pack - bucket->first_pack];
        pack->segment_count++;
        pack->token_count += header.length;
        if (header.carried) pack->chain_id = pack->id - header.document_start / bucket->pack_length;
        offset += pm_spilled_bytes(header.length, header.masked, bucket->token_bytes);
    }
}

// Where a pack lies in the assembly's arrays, and how much of it has been filled.
typedef struct {
    pm_segment *segments;
    char *tokens;
    uint8_t *mask;
    size_t segment_count, token_count;
    bool masked;
} pack_room;

static bool make_rooms(const pm_pack_bucket *bucket, pm_assembly *assembly, pack_room *rooms,
                       pm_error *err) {
    size_t segments = 0, token_bytes = 0, mask_bytes = 0;
    for (size_t i = 0; i < assembly->count; i++) {
        segments += (size_t)assembly->packs[i].segment_count;
        token_bytes += (size_t)(assembly->packs[i].token_count * bucket->token_bytes);
        mask_bytes += pm_mask_bytes((size_t)assembly->packs[i].token_count);
    }
    if (!pm_reserve(&assembly->segments, &assembly->segment_capacity, segments, sizeof(pm_segment),
                    err) ||
        !pm_reserve(&assembly->tokens, &assembly->token_capacity, token_bytes, 1, err) ||
        !pm_reserve(&assembly->masks, &assembly->mask_capacity, mask_bytes, 1, err))
        return false;
    pack_room next = {assembly->segments, assembly->tokens, .mask = assembly->masks};
    for (size_t i = 0; i < assembly->count; i++) {
        rooms[i] = next;
        next.segments += assembly->packs[i].segment_count;
        next.tokens += assembly->packs[i].token_count * bucket->token_bytes;
        next.mask += pm_mask_bytes((size_t)assembly->packs[i].token_count);
    }
    return true;
}

static void append_segment(pack_room *room, const pm_pack *pack, const char *spilled,
                           size_t token_bytes) {
    pm_spilled header = pm_spilled_at(spilled);
    size_t start = room->token_count, length = header.length;
    const char *tokens = spilled + sizeof header;
    room->segments[room->segment_count++] =
        (pm_segment){(int64_t)start, header.length, header.document + 1LL, header.document_start,
                     header.carried};
    room->token_count += length;
    memcpy(room->tokens + start * token_bytes, tokens, length * token_bytes);
    if (header.masked && !room->masked) {
        room->masked = true;
        memset(room->mask, 0, pm_mask_bytes((size_t)pack->token_count));
        pm_mask_copy(room->mask, 0, NULL, 0, start);
    }
    const uint8_t *mask = header.masked ? (const uint8_t *)tokens + length * token_bytes : NULL;
    if (room->masked) pm_mask_copy(room->mask, start, mask, 0, length);
}

static void append_segments(const pm_pack_bucket *bucket, const pm_pack *packs, pack_room *rooms,
                            bool carried) {
    for (size_t offset = 0; offset < bucket->size;) {
        pm_spilled header = pm_spilled_at(bucket->bytes + offset);
        size_t index = header.pack - bucket->first_pack;
        if (header.carried == carried)
            append_segment(&rooms[index], &packs[index], bucket->bytes + offset,
                           (size_t)bucket->token_bytes);
        offset += pm_spilled_bytes(header.length, header.masked, bucket->token_bytes);
    }
}

static void fill_rooms(const pm_pack_bucket *bucket, pm_pack *packs, pack_room *rooms) {
    append_segments(bucket, packs, rooms, true); // a carried segment starts its pack
    append_segments(bucket, packs, rooms, false);
    for (uint32_t i = 0; i < bucket->pack_count; i++) {
        packs[i].segments = rooms[i].segments;
        packs[i].tokens = rooms[i].tokens;
        packs[i].mask = rooms[i].masked ? rooms[i].mask : NULL;
        packs[i].target_count = pm_pack_count_targets(&packs[i]);
        packs[i].checksum = pm_pack_checksum(&packs[i], bucket->token_bytes);
    }
}

bool pm_assemble(const pm_pack_bucket *bucket, pm_assembly *assembly, pm_error *err) {
    if (!pm_reserve(&assembly->packs, &assembly->pack_capacity, bucket->pack_count, sizeof(pm_pack),
                    err))
        return false;
    assembly->count = bucket->pack_count;
    measure_packs(bucket, assembly->packs);
    pack_room *rooms = pm_allocate(bucket->pack_count, sizeof *rooms, err);
    bool ok = rooms && make_rooms(bucket, assembly, rooms, err);
    if (ok) fill_rooms(bucket, assembly->packs, rooms);
    free(rooms);
    return ok;
}

void pm_assembly_free(pm_assembly *assembly) {
    free(assembly->packs);
    free(assembly->segments);
    free(assembly->tokens);
    free(assembly->masks);
}
