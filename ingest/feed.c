#include "ingest/feed.h"

#include "common/signals.h"

pm_record_batch *pm_feed_batch(pm_feed *feed, pm_error *err) {
    if (!feed->batch) feed->batch = feed->outlet.take(feed->outlet.context, err);
    return feed->batch;
}

static void keep_share(pm_feed *feed, pm_record_batch *batch) {
    size_t kept = 0;
    for (size_t i = 0; i < batch->record_count; i++) {
        if (feed->records_seen++ % feed->share.count == feed->share.index)
            batch->records[kept++] = batch->records[i];
    }
    batch->record_count = kept;
    if (feed->share.index != 0) batch->reject_count = 0;
}

bool pm_feed_send(pm_feed *feed, pm_error *err) {
    pm_record_batch *batch = feed->batch;
    if (pm_stop_signal()) return pm_fail(err, "stopped");
    if (feed->share.count > 1) keep_share(feed, batch);
    batch->place = feed->place;
    batch->validation = feed->validation;
    batch->input_bytes_read = feed->input_bytes_read;
    batch->opens_source = !feed->source_is_open && !batch->passed_over;
    feed->source_is_open = true;
    feed->place.batch++;
    if (batch->place.input == feed->first_wanted.input &&
        batch->place.batch < feed->first_wanted.batch) {
        pm_batch_clear(batch);
        return true;
    }
    if (!pm_buffer_append(&batch->path, feed->path.data, feed->path.size, err)) return false;
    feed->batch = NULL;
    return feed->outlet.send(feed->outlet.context, batch, err);
}

bool pm_feed_pass_over(pm_feed *feed, const char *reason, pm_error *err) {
    pm_record_batch *batch = pm_feed_batch(feed, err);
    if (!batch) return false;
    batch->passed_over = reason;
    return pm_feed_send(feed, err);
}
