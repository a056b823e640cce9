// Where the reader puts its batches. The feed numbers them, and drops those that an earlier run has
// stored and the records that belong to other shards.
#pragma once

#include <stdatomic.h>

#include "ingest/batch.h"

// `take` gives an empty batch, which may mean waiting; `send` hands the last one taken onward.
typedef struct {
    pm_record_batch *(*take)(void *context, pm_error *err);
    bool (*send)(void *context, pm_record_batch *batch, pm_error *err);
    void *context;
} pm_outlet;

// Of a file's records this shard takes those whose number is `index` modulo `count`.
typedef struct {
    int64_t index, count;
} pm_share;

typedef struct {
    const pm_ingest_settings *settings;
    pm_outlet outlet;
    const atomic_bool *cancelled; // asks a reader that is waiting for a pipe to give up
    pm_input_place first_wanted;

    pm_input_place place; // of the next batch
    pm_share share;
    bool validation;
    int64_t records_seen;
    int64_t input_bytes_read;
    pm_buffer path;     // of the file or member being read; after a failure, of the one at fault
    int64_t fault_line; // after a failure, its line; or 0
    bool source_is_open;
    pm_record_batch *batch;
} pm_feed;

pm_record_batch *pm_feed_batch(pm_feed *feed, pm_error *err); // the one to fill
// Sends that batch. The first after `source_is_open` was cleared opens a new source.
bool pm_feed_send(pm_feed *feed, pm_error *err);
bool pm_feed_pass_over(pm_feed *feed, const char *reason, pm_error *err); // `reason` is static
