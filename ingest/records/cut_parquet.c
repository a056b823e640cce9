// Feeds a Parquet file's rows onward as JSON, with only the columns that will be looked at.
#include "common/files.h"
#include "ingest/parquet/parquet.h"
#include "ingest/records/cutters.h"
#include "ingest/records/fields.h"

enum { HELD_LIMIT_MIB = 1024 };

// The file itself if it lies on disk as it is; else all its bytes, since its index is at its end.
typedef struct {
    pm_file_stream *file;
    pm_buffer held;
} parquet_bytes;

static bool read_at(void *context, int64_t offset, void *bytes, size_t size, pm_error *err) {
    parquet_bytes *source = context;
    if (source->file)
        return pm_read_at(source->file->descriptor, "reading", offset, bytes, size, err);
    if (offset < 0 || (size_t)offset > source->held.size ||
        size > source->held.size - (size_t)offset)
        return pm_fail(err, "the Parquet file is truncated");
    memcpy(bytes, source->held.data + offset, size);
    return true;
}

static bool hold_all(pm_stream *stream, pm_buffer *held, pm_error *err) {
    size_t limit = (size_t)HELD_LIMIT_MIB << 20;
    for (size_t wanted = PM_BATCH_BYTES; held->size <= limit; wanted += PM_BATCH_BYTES) {
        if (!pm_stream_fill(stream, held, wanted, err)) return false;
        if (held->size < wanted) return true;
    }
    return pm_fail(
        err,
        "Parquet that is piped, compressed or in an archive is held in memory, up to the "
        "limit of %d MiB. Unpack it to a file first.",
        HELD_LIMIT_MIB);
}

static bool path_begins_with(const char *path, const char *column) {
    size_t size = strlen(column);
    return strncmp(path, column, size) == 0 &&
           (path[size] == '\0' || path[size] == '.' || path[size] == '[');
}

static bool select_column(pm_parquet *parquet, const char *path) {
    bool found = false;
    for (size_t field = 0; field < pm_parquet_field_count(parquet); field++) {
        if (!path_begins_with(path, pm_parquet_field_name(parquet, field))) continue;
        pm_parquet_select(parquet, field);
        found = true;
    }
    return found;
}

static bool fail_no_column(const pm_parquet *parquet, const char *path, const char *option,
                           pm_error *err) {
    pm_field_census census = {.wanted = pm_view_of(path)};
    for (size_t field = 0; field < pm_parquet_field_count(parquet); field++)
        pm_census_add(&census, pm_view_of(pm_parquet_field_name(parquet, field)), 0);
    pm_fail_missing_field(&census, "file", option, pm_view_of(""), err);
    return pm_fail(err, "%s", err->message);
}

static bool select_columns(pm_parquet *parquet, const pm_ingest_settings *settings, pm_error *err) {
    if (settings->chat_style && settings->fields.count == 0) {
        select_column(parquet, PM_SYSTEM_FIELD);
        if (select_column(parquet, PM_SHAREGPT_FIELD) && !select_column(parquet, PM_MESSAGES_FIELD))
            return true;
    } else if (pm_takes_ids(settings) && select_column(parquet, PM_IDS_FIELD)) {
        for (const char *const *name = pm_ids_companions; *name; name++)
            select_column(parquet, *name);
        return true;
    }
    pm_wanted_fields wanted = pm_fields_wanted(settings);
    for (size_t i = 0; i < wanted.count; i++) {
        if (!select_column(parquet, wanted.names[i]))
            return fail_no_column(parquet, wanted.names[i], wanted.options[i], err);
    }
    return true;
}

static void list_unused_columns(const pm_parquet *parquet, pm_key_list *unused) {
    for (size_t field = 0; field < pm_parquet_field_count(parquet); field++) {
        if (!pm_parquet_is_selected(parquet, field))
            pm_key_list_add(unused, pm_view_of(pm_parquet_field_name(parquet, field)));
    }
}

static bool send_rows(pm_feed *feed, pm_parquet *parquet, int64_t unread_bytes, pm_error *err) {
    int64_t rows = pm_parquet_row_count(parquet), row = 0, bytes_before = feed->input_bytes_read;
    do {
        pm_record_batch *batch = pm_feed_batch(feed, err);
        if (!batch) return false;
        batch->format = PM_FORMAT_PARQUET;
        if (row == 0) list_unused_columns(parquet, &batch->unused_keys);
        while (row < rows && batch->text.size < PM_BATCH_BYTES) {
            size_t start = batch->text.size;
            feed->fault_line = ++row;
            if (!pm_parquet_read_row(parquet, PM_RECORD_LIMIT_BYTES, &batch->text, err) ||
                !pm_batch_add_record(batch, start, batch->text.size - start, row, err))
                return false;
        }
        feed->fault_line = 0;
        double share_done = rows > 0 ? (double)row / (double)rows : 1;
        feed->input_bytes_read = bytes_before + (int64_t)(share_done * (double)unread_bytes);
        if (!pm_feed_send(feed, err)) return false;
    } while (row < rows);
    return true;
}

bool pm_cut_parquet(pm_feed *feed, pm_stream *stream, pm_error *err) {
    parquet_bytes source = {.file = pm_as_regular_file(stream)};
    pm_parquet *parquet = NULL;
    int64_t unread = 0;
    if (source.file) unread = source.file->size - (int64_t)stream->held.size;
    if (source.file || hold_all(stream, &source.held, err)) {
        pm_parquet_input input = {source.file ? source.file->size : (int64_t)source.held.size,
                                  read_at, &source};
        parquet = pm_parquet_open(&input, err);
    }
    bool ok = parquet && select_columns(parquet, feed->settings, err) &&
              send_rows(feed, parquet, unread, err);
    pm_parquet_close(parquet);
    pm_buffer_free(&source.held);
    return ok;
}
