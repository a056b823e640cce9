// Follows a stream's messages: the schema, then dictionaries and batches, then the end mark.
#include "ingest/arrow/arrow.h"

#include <stdlib.h>

#include "ingest/arrow/arrays.h"

enum { FILE_MARK_BYTES = 8 };
enum { DICTIONARY_ID, DICTIONARY_BATCH, DICTIONARY_IS_DELTA }; // as numbered in Message.fbs

typedef struct {
    pm_column_file file;
    pm_arrow_message schema_message, message;
    pm_arrow_table table;
    bool has_footer, has_begun;
    uint64_t rows, rows_read; // of this batch
} arrow_file;

// A stream begins with a message's mark and the schema's size, which is a multiple of 8.
bool pm_is_arrow(pm_view head) {
    return PM_STARTS(head, PM_ARROW_FILE_MARK "\0\0") ||
           (PM_STARTS(head, PM_ARROW_MESSAGE_MARK) && head.size >= 8 && head.data[4] % 8 == 0 &&
            head.data[7] == 0);
}

static void mark_wanted(arrow_file *self) {
    for (size_t i = 0; i < self->file.column_count; i++) {
        const pm_file_column *column = &self->file.columns[i];
        size_t end = self->table.schema.fields[column->field].end;
        for (size_t field = column->field; field < end; field++)
            self->table.arrays[field].is_wanted = column->use != PM_COLUMN_UNREAD;
    }
    self->has_begun = true;
}

static bool load_dictionary(arrow_file *self, pm_error *err) {
    pm_fb_table content = self->message.content;
    uint64_t id = pm_fb_number(content, DICTIONARY_ID, 8, 0), rows = 0;
    for (size_t i = 0; i < self->table.schema.count; i++) {
        const pm_arrow_field *field = &self->table.schema.fields[i];
        if (!field->is_indices || field->dictionary_id != id || !self->table.arrays[i].is_wanted)
            continue;
        if (pm_fb_number(content, DICTIONARY_IS_DELTA, 1, 0))
            return pm_fail(err, "dictionary deltas are not implemented; write the file again "
                                "with pyarrow's defaults");
        return pm_arrow_load(&self->table, &self->message, pm_fb_child(content, DICTIONARY_BATCH),
                             i + 1, field->end, &rows, err);
    }
    return true;
}

static bool next_row(pm_column_file *file, bool *ended, pm_error *err) {
    arrow_file *self = (arrow_file *)file;
    pm_arrow_message *message = &self->message;
    if (!self->has_begun) mark_wanted(self);
    while (self->rows_read == self->rows) {
        self->rows_read = self->rows = 0;
        if (!pm_arrow_next_message(message, err)) return false;
        *ended = message->kind == PM_ARROW_END_MARK;
        if (*ended) return !self->has_footer || pm_arrow_skip_footer(message->stream, err);
        if (message->kind == PM_ARROW_SCHEMA) return pm_fail_arrow(err, "an end mark is missing");
        bool ok = message->kind == PM_ARROW_DICTIONARY
                      ? load_dictionary(self, err)
                      : pm_arrow_load(&self->table, message, message->content, 0,
                                      self->table.schema.count, &self->rows, err);
        if (!ok) return false;
    }
    self->rows_read++;
    return true;
}

static bool put_cell(pm_column_file *file, size_t field, pm_error *err) {
    arrow_file *self = (arrow_file *)file;
    return pm_arrow_put_value(&self->table, field, self->rows_read - 1, &file->row, err);
}

static void close_file(pm_column_file *file) {
    arrow_file *self = (arrow_file *)file;
    pm_arrow_table_free(&self->table);
    pm_arrow_message_free(&self->schema_message);
    pm_arrow_message_free(&self->message);
    free(self);
}

// Only a stream must have its dictionaries before its rows.
static bool is_plain_field(const arrow_file *self, const pm_arrow_field *field) {
    return field->layout != PM_ARROW_UNREADABLE && !field->is_binary &&
           !(field->is_indices && self->has_footer);
}

static bool list_columns(arrow_file *self, pm_error *err) {
    const pm_arrow_schema *schema = &self->table.schema;
    pm_column_file *file = &self->file;
    file->columns = pm_allocate(schema->count, sizeof *file->columns, err);
    self->table.arrays = pm_allocate(schema->count, sizeof *self->table.arrays, err);
    if (!file->columns || !self->table.arrays) return false;
    for (size_t top = 0; top < schema->count; top = schema->fields[top].end) {
        bool is_plain = true;
        for (size_t i = top; i < schema->fields[top].end; i++)
            is_plain &= is_plain_field(self, &schema->fields[i]);
        file->columns[file->column_count++] =
            (pm_file_column){schema->fields[top].name, top, is_plain, PM_COLUMN_UNREAD};
    }
    return true;
}

static bool read_schema(arrow_file *self, pm_stream *stream, pm_error *err) {
    pm_arrow_message *message = &self->schema_message;
    pm_view head;
    if (!pm_stream_peek(stream, FILE_MARK_BYTES, &head, err)) return false;
    if (!pm_is_arrow(head)) return pm_fail_arrow(err, "other bytes stand where it should begin");
    self->has_footer = PM_STARTS(head, PM_ARROW_FILE_MARK);
    if (self->has_footer) pm_stream_skip(stream, FILE_MARK_BYTES);
    return pm_arrow_first_message(message, err) &&
           (message->kind == PM_ARROW_SCHEMA || pm_fail_arrow(err, "it has no schema")) &&
           pm_arrow_read_schema(message->content, &self->table.schema, err);
}

pm_column_file *pm_arrow_open(pm_stream *stream, int64_t batch_limit_bytes, pm_error *err) {
    arrow_file *self = pm_allocate(1, sizeof *self, err);
    if (!self) return NULL;
    self->file = (pm_column_file){.next_row = next_row, .put_cell = put_cell, .close = close_file};
    self->schema_message.stream = self->message.stream = stream;
    self->table.limit_bytes = batch_limit_bytes;
    if (read_schema(self, stream, err) && list_columns(self, err)) return &self->file;
    pm_column_file_close(&self->file);
    return NULL;
}
