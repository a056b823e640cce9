// The unit of work: a run of whole records from one source. The reader fills it, a worker turns its
// records into documents, and the collector stores them. Where batches begin depends on the input
// alone, never on threads or timing, which is what lets a run be taken up again at a batch.
#pragma once

#include "ingest/settings.h"
#include "schema/corpus_state.h"

// Small enough that a batch's text and tokens stay in a core's own cache.
enum { PM_BATCH_BYTES = 256 << 10 };

typedef struct {
    size_t start, size; // in the batch's text
    int64_t line;
} pm_record;

typedef struct {
    char delimiter;
    pm_quotes quotes; // auto is as csv, but in TSV a quote that does not close is text
    size_t column_count;
    size_t columns[PM_MOST_FIELDS]; // those of the wanted fields
} pm_table_layout;

typedef struct {
    int64_t line;
    pm_content_hash hash;
    size_t length, blob_start, mask_start;
    bool masked;
} pm_batch_document;

typedef struct {
    int64_t line;
    size_t reason_start; // in `reasons`
} pm_batch_reject;

// Start from {0}.
typedef struct {
    // Filled by the reader.
    pm_input_place place;
    int64_t input_bytes_read;
    pm_buffer path;
    const char *passed_over; // why this file is not read; or NULL
    bool opens_source;
    bool validation; // its source is held out
    pm_record_format format;
    pm_table_layout table;
    pm_buffer text;
    pm_record *records;
    size_t record_count, record_capacity;
    pm_key_list unused_keys; // the columns that are not read; a worker adds the records' keys

    // Filled by a worker.
    pm_batch_document *documents;
    size_t document_count, document_capacity;
    pm_buffer blobs; // tokens as the store spells them
    pm_buffer masks; // a byte a token, for the masked documents alone
    pm_batch_reject *rejects;
    size_t reject_count, reject_capacity;
    pm_buffer reasons;
    int64_t tallies[PM_TALLY_KINDS]; // those that only a worker can count
    int64_t fields_found;            // a bit for each repeated field that some record had
} pm_record_batch;

bool pm_batch_add_record(pm_record_batch *batch, size_t start, size_t size, int64_t line,
                         pm_error *err);
bool pm_batch_add_reject(pm_record_batch *batch, int64_t line, const char *reason, pm_error *err);

void pm_batch_clear(pm_record_batch *batch); // keeps its memory, unless a huge record made it grow
void pm_batch_free(pm_record_batch *batch);
