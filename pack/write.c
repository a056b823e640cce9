#include "pack/write.h"

#include <math.h>
#include <stdlib.h>

#include "common/memory.h"
#include "common/progress.h"
#include "common/threads.h"
#include "pack/bucket.h"

// One bucket takes this much, and so do all the spill's buffers together, up to 4 GiB of tokens.
// Beyond that both grow with its square root, so that no write is smaller than a chunk.
enum { BUCKET_BYTES = 8 << 20, CHUNK_BYTES = 16 << 10, PAGE_BYTES = 4096 };

// Returns the bytes that a bucket is meant to take.
static double choose_buckets(pm_packer *self, size_t wanted_bytes) {
    const pm_layout *layout = self->layout;
    double total_bytes = (double)layout->tokens * self->token_bytes +
                         (double)layout->catalog->count * sizeof(pm_segment) +
                         (double)layout->packs * sizeof(pm_pack);
    double bucket_bytes = (double)wanted_bytes;
    if (wanted_bytes == 0) bucket_bytes = fmax(BUCKET_BYTES, sqrt(total_bytes * CHUNK_BYTES));
    self->bucket_packs = (uint32_t)fmax(1, (double)layout->packs * bucket_bytes / total_bytes);
    self->bucket_count = (size_t)pm_ceil_div(layout->packs, self->bucket_packs);
    return bucket_bytes;
}

static bool open_spill(pm_packer *self, const pm_pack_options *options, pm_error *err) {
    const pm_layout *layout = self->layout;
    double bucket_bytes = choose_buckets(self, options->bucket_bytes);
    self->bucket_sizes = pm_allocate(self->bucket_count, sizeof *self->bucket_sizes, err);
    if (!self->bucket_sizes) return false;
    pm_layout_walk walk = {.layout = layout};
    for (size_t i = 0; i < layout->catalog->count; i++) {
        bool masked = layout->catalog->traits[i] & PM_TRAIT_MASKED;
        for (pm_segment_place place; pm_layout_next(&walk, i, &place);)
            self->bucket_sizes[place.pack / self->bucket_packs] +=
                (int64_t)pm_spilled_bytes(place.length, masked, self->token_bytes);
    }
    size_t buffer_bytes = (size_t)ceil(bucket_bytes / (double)self->bucket_count);
    if (buffer_bytes > PAGE_BYTES) buffer_bytes -= buffer_bytes % PAGE_BYTES;
    self->spill =
        pm_spill_open(options->output, self->bucket_sizes, self->bucket_count, buffer_bytes, err);
    return self->spill != NULL;
}

// The second pass: the caller assembles one bucket while a task stores the one before.
typedef struct {
    const pm_packer *packer;
    char *bytes;
    size_t capacity;
    pm_assembly assembling, storing;
    pm_job task;
} gatherer;

static bool assemble_bucket(gatherer *self, size_t index, pm_error *err) {
    const pm_packer *packer = self->packer;
    size_t size = (size_t)packer->bucket_sizes[index];
    if (!pm_reserve(&self->bytes, &self->capacity, size, 1, err) ||
        !pm_spill_take(packer->spill, index, self->bytes, err))
        return false;
    uint32_t first = (uint32_t)(index * packer->bucket_packs);
    pm_pack_bucket bucket = {
        .bytes = self->bytes,
        .size = size,
        .first_pack = first,
        .pack_count = (uint32_t)PM_MIN(packer->bucket_packs, packer->layout->packs - first),
        .pack_length = packer->layout->capacity,
        .token_bytes = packer->token_bytes,
        .train_packs = packer->layout->splits[PM_SPLIT_TRAIN].packs,
    };
    return pm_assemble(&bucket, &self->assembling, err);
}

static bool store_packs(void *context, pm_error *err) {
    const gatherer *self = context;
    for (size_t i = 0; i < self->storing.count; i++) {
        if (!pm_packs_add_pack(self->packer->store, &self->storing.packs[i], err)) return false;
    }
    return true;
}

static bool hand_over(gatherer *self, pm_error *err) {
    if (!pm_job_wait(&self->task, true, err)) return false;
    pm_assembly stored = self->storing;
    self->storing = self->assembling;
    self->assembling = stored;
    pm_job_start(&self->task, store_packs, self);
    return true;
}

static bool gather(const pm_packer *packer, pm_error *err) {
    gatherer self = {.packer = packer};
    pm_progress progress = pm_progress_start(0, (double)packer->bucket_count);
    bool ok = true;
    for (size_t i = 0; ok && i < packer->bucket_count; i++) {
        pm_progress_show(&progress, (double)i, "writing packs");
        ok = assemble_bucket(&self, i, err) && hand_over(&self, err) && pm_pack_may_go_on(err);
        pm_packs_start_writing_back(packer->store);
    }
    ok = pm_job_wait(&self.task, ok, err);
    pm_progress_end(&progress);
    pm_assembly_free(&self.assembling);
    pm_assembly_free(&self.storing);
    free(self.bytes);
    return ok;
}

bool pm_write_packs(const pm_pack_options *options, const pm_pack_inputs *inputs,
                    const pm_layout *layout, pm_packs_summary *summary, pm_error *err) {
    pm_packer self = {
        .layout = layout,
        .token_bytes = pm_token_bytes(inputs->tokenizer.vocab_size),
        .store = pm_packs_writer_open(options->output, &inputs->tokenizer, layout->capacity, err),
    };
    bool ok = self.store && open_spill(&self, options, err) &&
              pm_scatter(&self, inputs, summary->effects, err) && gather(&self, err);
    pm_spill_close(self.spill);
    free(self.bucket_sizes);
    ok = ok && pm_packs_writer_finish(self.store, summary, err);
    pm_packs_writer_close(self.store);
    return ok;
}
