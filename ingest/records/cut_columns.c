// Feeds the rows of Parquet and Arrow onward as JSON, with only the columns that will be looked at.
#include "common/files.h"
#include "ingest/arrow/arrow.h"
#include "ingest/parquet/parquet.h"
#include "ingest/records/cutters.h"
#include "ingest/records/fields.h"

enum { HELD_LIMIT_MIB = 1024, ARROW_BATCH_LIMIT_MIB = 2048 };

// ---- Columns

// What follows the column's name in `path`; NULL if the path does not lead into that column.
static const char *path_within(const char *path, const char *column) {
    size_t size = strlen(column);
    if (strncmp(path, column, size) != 0) return NULL;
    return path[size] == '\0' || path[size] == '.' || path[size] == '[' ? path + size : NULL;
}

// A path that goes on into a list may pass through nulls, so those must be there as they are.
static bool select_column(pm_column_file *file, const char *path, pm_column_use use) {
    bool found = false;
    for (size_t i = 0; i < file->column_count; i++) {
        pm_file_column *column = &file->columns[i];
        const char *rest = path_within(path, column->name);
        if (!rest) continue;
        bool goes_on = use == PM_COLUMN_AS_TEXT ? *rest != '\0' : strchr(rest, '[') != NULL;
        column->use = goes_on ? PM_COLUMN_AS_VALUES : use;
        found = true;
    }
    return found;
}

static bool fail_no_column(const pm_column_file *file, const char *path, const char *option,
                           pm_error *err) {
    pm_field_census census = {.wanted = pm_view_of(path)};
    for (size_t i = 0; i < file->column_count; i++)
        pm_census_add(&census, pm_view_of(file->columns[i].name), 0);
    pm_fail_missing_field(&census, "file", option, pm_view_of(""), err);
    return pm_fail(err, "%s", err->message);
}

static bool select_wanted(pm_column_file *file, const pm_ingest_settings *settings,
                          pm_column_use use, pm_error *err) {
    pm_wanted_fields wanted = pm_fields_wanted(settings);
    for (size_t i = 0; i < wanted.count; i++) {
        if (!select_column(file, wanted.names[i], use))
            return fail_no_column(file, wanted.names[i], wanted.options[i], err);
    }
    return true;
}

static bool has_column(const pm_column_file *file, const char *name) {
    for (size_t i = 0; i < file->column_count; i++) {
        if (strcmp(file->columns[i].name, name) == 0) return true;
    }
    return false;
}

// Gives whether the file has conversations under one of the usual names.
static bool select_usual_shapes(pm_column_file *file) {
    bool found = has_column(file, PM_PROMPT_FIELD) && has_column(file, PM_COMPLETION_FIELD);
    if (found) {
        select_column(file, PM_PROMPT_FIELD, PM_COLUMN_AS_MESSAGES);
        select_column(file, PM_COMPLETION_FIELD, PM_COLUMN_AS_MESSAGES);
    }
    found |= select_column(file, PM_SHAREGPT_FIELD, PM_COLUMN_AS_MESSAGES);
    return select_column(file, PM_MESSAGES_FIELD, PM_COLUMN_AS_MESSAGES) || found;
}

// A template that is not built in may read any key of the record, but has no use for an image.
static bool select_for_chat(pm_column_file *file, const pm_ingest_settings *settings,
                            pm_error *err) {
    bool built_in = pm_chat_is_built_in(settings->chat_choice);
    for (size_t i = 0; i < file->column_count; i++) {
        pm_file_column *column = &file->columns[i];
        bool may_be_read = !built_in || strcmp(column->name, PM_TOOLS_FIELD) == 0 ||
                           strcmp(column->name, PM_KEYWORDS_FIELD) == 0;
        if (may_be_read && column->is_plain) column->use = PM_COLUMN_AS_MESSAGES;
    }
    select_column(file, PM_SYSTEM_FIELD, PM_COLUMN_AS_MESSAGES);
    bool has_named_fields = settings->fields.count + settings->prompt_fields.count > 0;
    return (!has_named_fields && select_usual_shapes(file)) ||
           select_wanted(file, settings, PM_COLUMN_AS_MESSAGES, err);
}

static bool select_columns(pm_column_file *file, const pm_ingest_settings *settings,
                           pm_error *err) {
    if (settings->chat_choice) return select_for_chat(file, settings, err);
    if (!pm_takes_ids(settings) || !select_column(file, PM_IDS_FIELD, PM_COLUMN_AS_VALUES))
        return select_wanted(file, settings, PM_COLUMN_AS_TEXT, err);
    for (size_t i = 0; i < PM_IDS_COMPANIONS; i++)
        select_column(file, pm_ids_companion_names[i], PM_COLUMN_AS_VALUES);
    return true;
}

static void list_unused_columns(const pm_column_file *file, pm_key_list *unused) {
    for (size_t i = 0; i < file->column_count; i++) {
        if (file->columns[i].use == PM_COLUMN_UNREAD)
            pm_key_list_add(unused, pm_view_of(file->columns[i].name));
    }
}

// ---- Rows

typedef struct {
    pm_record_format format;
    int64_t rows;
    int64_t unread_bytes; // of a file that is read past its stream, which would count them
} row_source;

static bool fill_batch(pm_feed *feed, pm_column_file *file, row_source *source, bool *ended,
                       pm_error *err) {
    pm_record_batch *batch = feed->batch;
    batch->format = source->format;
    while (!*ended && batch->text.size < PM_BATCH_BYTES) {
        size_t start = batch->text.size;
        feed->fault_line = source->rows + 1;
        if (!pm_column_file_read(file, PM_RECORD_LIMIT_BYTES, &batch->text, ended, err) ||
            (!*ended &&
             !pm_batch_add_record(batch, start, batch->text.size - start, ++source->rows, err)))
            return false;
    }
    feed->fault_line = 0;
    return true;
}

// Takes the NULL of a file that failed to open, and closes any other.
static bool send_rows(pm_feed *feed, pm_column_file *file, row_source *source, pm_error *err) {
    int64_t bytes_before = feed->input_bytes_read;
    bool ok = file && select_columns(file, feed->settings, err) && pm_feed_batch(feed, err);
    if (ok) list_unused_columns(file, &feed->batch->unused_keys);
    for (bool ended = false; ok && !ended;) {
        ok = pm_feed_batch(feed, err) && fill_batch(feed, file, source, &ended, err);
        if (source->unread_bytes > 0)
            feed->input_bytes_read =
                bytes_before + (int64_t)(file->share_read * (double)source->unread_bytes);
        ok = ok && pm_feed_send(feed, err);
    }
    pm_column_file_close(file);
    return ok;
}

// ---- Arrow

bool pm_cut_arrow(pm_feed *feed, pm_stream *stream, pm_error *err) {
    row_source source = {.format = PM_FORMAT_ARROW};
    for (pm_view rest = {.size = 1}; rest.size > 0;) {
        pm_column_file *file = pm_arrow_open(stream, (int64_t)ARROW_BATCH_LIMIT_MIB << 20, err);
        if (!send_rows(feed, file, &source, err) || !pm_stream_peek(stream, 1, &rest, err))
            return false;
    }
    return true;
}

// ---- Parquet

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

bool pm_cut_parquet(pm_feed *feed, pm_stream *stream, pm_error *err) {
    parquet_bytes bytes = {.file = pm_as_regular_file(stream)};
    row_source source = {.format = PM_FORMAT_PARQUET};
    if (bytes.file) source.unread_bytes = bytes.file->size - (int64_t)stream->held.size;
    bool ok = bytes.file || hold_all(stream, &bytes.held, err);
    pm_parquet_input input = {bytes.file ? bytes.file->size : (int64_t)bytes.held.size, read_at,
                              &bytes};
    ok = ok && send_rows(feed, pm_parquet_open(&input, err), &source, err);
    pm_buffer_free(&bytes.held);
    return ok;
}
