// The first pass of write.h. The scan fills one batch while a task writes the one before.
#include <stdlib.h>

#include "common/memory.h"
#include "common/threads.h"
#include "pack/bucket.h"
#include "pack/write.h"

enum { BATCH_BYTES = 2 << 20 };

typedef struct {
    pm_corpus_document document; // its tokens are gone
    int64_t kept;
} document_row;

typedef struct {
    const pm_packer *packer;
    char *segments; // as they lie in a bucket
    document_row *rows;
    size_t segment_bytes, segment_capacity, row_count, row_capacity;
} batch;

typedef struct {
    const pm_packer *packer;
    pm_layout_walk walk;
    int64_t *effects;
    batch filling, writing;
    pm_job task;
} scatterer;

static bool write_batch(void *context, pm_error *err) {
    const batch *self = context;
    const pm_packer *packer = self->packer;
    bool ok = true;
    for (size_t offset = 0, size = 0; ok && offset < self->segment_bytes; offset += size) {
        pm_spilled header = pm_spilled_at(self->segments + offset);
        size = pm_spilled_bytes(header.length, header.masked, packer->token_bytes);
        ok = pm_spill_append(packer->spill, header.pack / packer->bucket_packs,
                             self->segments + offset, size, err);
    }
    for (size_t i = 0; ok && i < self->row_count; i++)
        ok = pm_packs_add_document(packer->store, &self->rows[i].document, self->rows[i].kept, err);
    return ok;
}

static bool hand_over(scatterer *self, pm_error *err) {
    if (!pm_job_wait(&self->task, true, err)) return false;
    batch written = self->writing;
    self->writing = self->filling;
    self->filling = written;
    self->filling.segment_bytes = self->filling.row_count = 0;
    pm_job_start(&self->task, write_batch, &self->writing);
    return true;
}

static bool hand_over_if_full(scatterer *self, pm_error *err) {
    size_t bytes = self->filling.segment_bytes + self->filling.row_count * sizeof(document_row);
    return bytes < BATCH_BYTES || hand_over(self, err);
}

static bool add_segment(batch *self, const pm_corpus_document *document, pm_segment_place place,
                        bool carried, pm_error *err) {
    pm_spilled header = {
        place.pack,      (uint32_t)(document->id - 1), place.document_start, place.length, carried,
        document->masked};
    int token_bytes = self->packer->token_bytes;
    size_t end =
        self->segment_bytes + pm_spilled_bytes(place.length, document->masked, token_bytes);
    if (!pm_reserve(&self->segments, &self->segment_capacity, end, 1, err)) return false;
    char *start = self->segments + self->segment_bytes, *tokens = start + sizeof header;
    memcpy(start, &header, sizeof header);
    pm_encode_tokens(document->tokens + place.document_start, place.length, token_bytes, tokens);
    if (document->masked)
        pm_encode_mask(document->mask + place.document_start, place.length,
                       (uint8_t *)tokens + (size_t)place.length * (size_t)token_bytes);
    self->segment_bytes = end;
    return true;
}

static bool add_row(batch *self, const pm_corpus_document *document, int64_t kept, pm_error *err) {
    if (!pm_reserve(&self->rows, &self->row_capacity, self->row_count + 1, sizeof *self->rows, err))
        return false;
    self->rows[self->row_count++] = (document_row){*document, kept};
    return true;
}

static int64_t count_targets(const pm_corpus_document *document, int64_t first, int64_t end) {
    if (!document->masked) return end - first;
    int64_t targets = 0;
    for (int64_t i = first; i < end; i++) targets += document->mask[i] != 0;
    return targets;
}

// What of a document is in packs.
typedef struct {
    int64_t segments, tokens, targets;
} kept_part;

static void count_effects(int64_t *effects, const pm_corpus_document *document, pm_fate fate,
                          kept_part kept) {
    effects[PM_DOCUMENTS_WITHOUT_TARGETS] += kept.tokens > 0 && kept.targets == 0;
    if (fate == PM_FATE_FITS) return;
    effects[PM_LOST_TARGETS] += count_targets(document, 1, document->length) - kept.targets;
    if (fate == PM_FATE_SPLIT) {
        effects[PM_SPLIT_DOCUMENTS]++;
        effects[PM_SPLIT_TOKENS] += document->length;
        effects[PM_SPLIT_CUTS] += kept.segments - 1;
        effects[PM_SPLIT_MASKED_DOCUMENTS] += document->masked;
    } else if (fate == PM_FATE_CARRIED) {
        effects[PM_CARRIED_DOCUMENTS]++;
        effects[PM_CARRIED_TOKENS] += document->length;
    } else if (fate == PM_FATE_TRUNCATED) {
        effects[PM_TRUNCATED_DOCUMENTS]++;
        effects[PM_TRUNCATED_TOKENS] += document->length - kept.tokens;
    } else {
        effects[PM_DROPPED_DOCUMENTS]++;
        effects[PM_DROPPED_TOKENS] += document->length;
    }
}

static bool add_document(void *context, const pm_corpus_document *document, pm_error *err) {
    scatterer *self = context;
    const pm_layout *layout = self->packer->layout;
    size_t index = (size_t)document->id - 1;
    if (document->length != layout->catalog->lengths[index])
        return pm_fail(err, "document %lld changed while it was read. Run again.",
                       (long long)document->id);
    pm_fate fate = pm_layout_fate(layout, index);
    bool carried = fate == PM_FATE_CARRIED;
    kept_part kept = {0};
    for (pm_segment_place place; pm_layout_next(&self->walk, index, &place); kept.segments++) {
        if (!add_segment(&self->filling, document, place, carried, err) ||
            !hand_over_if_full(self, err))
            return false;
        int64_t first_target = kept.tokens + (carried && kept.tokens > 0 ? 0 : 1);
        kept.tokens += place.length;
        kept.targets += count_targets(document, first_target, kept.tokens);
    }
    count_effects(self->effects, document, fate, kept);
    return add_row(&self->filling, document, kept.tokens, err) && hand_over_if_full(self, err);
}

// The store takes one thread at a time.
static bool add_source(void *context, int64_t id, const char *path, pm_error *err) {
    scatterer *self = context;
    return pm_job_wait(&self->task, true, err) &&
           pm_packs_add_source(self->packer->store, id, path, err);
}

bool pm_scatter(const pm_packer *packer, const pm_pack_inputs *inputs,
                int64_t effects[PM_EFFECT_COUNT], pm_error *err) {
    scatterer self = {packer, .walk.layout = packer->layout, .filling.packer = packer,
                      .writing.packer = packer};
    self.effects = effects;
    pm_input_visitor visitor = {add_source, add_document, &self};
    bool ok = pm_inputs_scan(inputs, PM_SCAN_TOKENS, &visitor, err) && hand_over(&self, err);
    ok = pm_job_wait(&self.task, ok, err);
    free(self.filling.segments);
    free(self.filling.rows);
    free(self.writing.segments);
    free(self.writing.rows);
    return ok;
}
