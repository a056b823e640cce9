#include "ingest/batch.h"

#include <stdlib.h>
#include <string.h>

bool pm_batch_add_record(pm_record_batch *batch, size_t start, size_t size, int64_t line,
                         pm_error *err) {
    if (!pm_reserve(&batch->records, &batch->record_capacity, batch->record_count + 1,
                    sizeof *batch->records, err))
        return false;
    batch->records[batch->record_count++] = (pm_record){start, size, line};
    return true;
}

bool pm_batch_add_reject(pm_record_batch *batch, int64_t line, const char *reason, pm_error *err) {
    pm_batch_reject reject = {line, batch->reasons.size};
    if (!pm_reserve(&batch->rejects, &batch->reject_capacity, batch->reject_count + 1,
                    sizeof reject, err) ||
        !pm_buffer_append(&batch->reasons, reason, strlen(reason) + 1, err))
        return false;
    batch->rejects[batch->reject_count++] = reject;
    return true;
}

void pm_batch_clear(pm_record_batch *batch) {
    if (batch->text.capacity > (size_t)4 * PM_BATCH_BYTES) pm_batch_free(batch);
    batch->passed_over = NULL;
    batch->opens_source = false;
    batch->path.size = batch->text.size = batch->blobs.size = 0;
    batch->masks.size = batch->reasons.size = 0;
    batch->record_count = batch->document_count = batch->reject_count = 0;
    batch->unused_keys = (pm_key_list){0};
    batch->fields_found = 0;
    memset(batch->tallies, 0, sizeof batch->tallies);
}

void pm_batch_free(pm_record_batch *batch) {
    pm_buffer_free(&batch->path);
    pm_buffer_free(&batch->text);
    pm_buffer_free(&batch->blobs);
    pm_buffer_free(&batch->masks);
    pm_buffer_free(&batch->reasons);
    free(batch->records);
    free(batch->documents);
    free(batch->rejects);
    *batch = (pm_record_batch){0};
}
