// Megatron-LM's indexed dataset: bare tokens in .bin, and in .idx a header, the sequences' lengths,
// their byte offsets and the documents' bounds. Each document is one whole sequence, since Megatron
// cuts its own samples.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/outputs.h"
#include "schema/blobs.h"
#include "tools/store/export.h"
#include "tools/store/sink.h"

enum { NARROW_BELOW = 65500, TYPE_INT32 = 4, TYPE_UINT16 = 8 };

typedef struct {
    pm_export *job;
    pm_sink bin, index;
    int token_bytes;
    char *blob;
    int32_t *lengths;
    size_t blob_capacity, length_capacity;
    bool any_masked;
} megatron;

static bool write_document(void *context, const pm_corpus_document *document, pm_error *err) {
    megatron *self = context;
    size_t count = (size_t)self->job->sequences;
    size_t size = (size_t)document->length * (size_t)self->token_bytes;
    if (!pm_reserve(&self->blob, &self->blob_capacity, size, 1, err) ||
        !pm_reserve(&self->lengths, &self->length_capacity, count + 1, sizeof(int32_t), err))
        return false;
    self->lengths[count] = (int32_t)document->length;
    self->any_masked |= document->masked;
    pm_encode_tokens(document->tokens, (size_t)document->length, self->token_bytes, self->blob);
    return pm_sink_write(&self->bin, self->blob, size, err) &&
           pm_export_count(self->job, document->length, err);
}

static bool write_number(pm_sink *sink, int64_t number, pm_error *err) {
    return pm_sink_write(sink, &number, sizeof number, err);
}

static bool write_index(megatron *self, pm_error *err) {
    static const char magic[9] = "MMIDIDX";
    pm_sink *index = &self->index;
    int64_t count = self->job->sequences, offset = 0;
    uint8_t type = self->token_bytes == 2 ? TYPE_UINT16 : TYPE_INT32;
    bool ok = pm_sink_write(index, magic, sizeof magic, err) && write_number(index, 1, err) &&
              pm_sink_write(index, &type, 1, err) && write_number(index, count, err) &&
              write_number(index, count + 1, err) &&
              pm_sink_write(index, self->lengths, (size_t)count * sizeof(int32_t), err);
    for (int64_t i = 0; ok && i < count; i++) {
        ok = write_number(index, offset, err);
        offset += (int64_t)self->lengths[i] * self->token_bytes;
    }
    for (int64_t i = 0; ok && i <= count; i++) ok = write_number(index, i, err);
    return ok;
}

// However it is interrupted, a .bin never lies beside the .idx of other data.
static bool commit(megatron *self, pm_error *err) {
    if (self->index.existing)
        return pm_sink_commit(&self->index, err) && pm_sink_commit(&self->bin, err);
    char index[PATH_MAX];
    if (!pm_follow_links(self->index.path, index, err)) return false;
    return (pm_is_stream(index) || unlink(index) == 0 || errno == ENOENT ||
            pm_fail_errno(err, "%s: cannot replace it", self->index.path)) &&
           pm_sink_commit(&self->bin, err) && pm_sink_commit(&self->index, err);
}

static char *prefix_of(const char *output, pm_error *err) {
    const char *dot = strrchr(output, '.');
    bool has_suffix = dot && (strcmp(dot, ".bin") == 0 || strcmp(dot, ".idx") == 0);
    return pm_format(err, "%.*s", (int)(has_suffix ? (size_t)(dot - output) : strlen(output)),
                     output);
}

bool pm_export_megatron(pm_export *job, pm_error *err) {
    const pm_export_options *options = job->options;
    megatron self = {job, .token_bytes = job->store->tokenizer->vocab_size < NARROW_BELOW ? 2 : 4};
    char *prefix = prefix_of(options->output, err);
    bool ok = prefix && pm_sink_open(&self.bin, prefix, ".bin", options->force, err) &&
              pm_sink_open(&self.index, prefix, ".idx", options->force, err) &&
              pm_store_scan(job->store, options->splits, write_document, &self, err) &&
              write_index(&self, err) && commit(&self, err);
    if (ok && self.any_masked)
        pm_note("warning: Megatron's format has no masks, so it will train on prompts too. "
                "--format jsonl keeps them.");
    job->wrote = self.bin.output || self.index.output;
    pm_sink_close(&self.bin);
    pm_sink_close(&self.index);
    free(self.blob);
    free(self.lengths);
    free(prefix);
    return ok;
}
