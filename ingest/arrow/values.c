// Finds a value in its array's buffers, and writes it into a row.
#include "ingest/arrow/arrays.h"

enum { PRESENCE, VALUES, STRINGS }; // an array's buffers; a list's or a string's values are offsets
enum { VIEW_BYTES = 16, LONGEST_INLINE_BYTES = 12 };

static bool fail_outside(pm_error *err) {
    return pm_fail_arrow(err, "a value lies outside its buffer");
}

static bool read_number(const pm_buffer *buffer, uint64_t index, size_t bytes, uint64_t *number,
                        pm_error *err) {
    *number = 0;
    if (index >= buffer->size || (index + 1) * bytes > buffer->size) return fail_outside(err);
    memcpy(number, buffer->data + index * bytes, bytes);
    return true;
}

static bool read_bit(const pm_buffer *buffer, uint64_t index, bool *bit, pm_error *err) {
    uint64_t byte = 0;
    bool ok = read_number(buffer, index / 8, 1, &byte, err);
    *bit = byte >> index % 8 & 1;
    return ok;
}

static bool read_range(const pm_arrow_field *field, const pm_arrow_array *array, uint64_t index,
                       uint64_t *start, uint64_t *end, pm_error *err) {
    if (field->layout == PM_ARROW_FIXED_LIST) {
        *start = index * field->width;
        *end = *start + field->width;
    } else if (!read_number(&array->buffers[VALUES], index, field->width, start, err) ||
               !read_number(&array->buffers[VALUES], index + 1, field->width, end, err)) {
        return false;
    }
    return *start <= *end || pm_fail_arrow(err, "offsets are out of order");
}

static bool slice(const pm_buffer *buffer, uint64_t start, uint64_t end, pm_view *text,
                  pm_error *err) {
    if (end > buffer->size) return fail_outside(err);
    *text = (pm_view){end > start ? buffer->data + start : "", end - start};
    return true;
}

// A view is a size, and then either the string, or its first bytes, its buffer and its offset.
static bool read_view(const pm_arrow_array *array, uint64_t index, pm_view *text, pm_error *err) {
    const pm_buffer *views = &array->buffers[VALUES];
    uint32_t view[4];
    if (index >= views->size / VIEW_BYTES) return fail_outside(err);
    const char *bytes = views->data + index * VIEW_BYTES;
    memcpy(view, bytes, VIEW_BYTES);
    *text = (pm_view){bytes + sizeof *view, view[0]};
    if (view[0] <= LONGEST_INLINE_BYTES) return true;
    if (view[2] >= array->buffer_count - STRINGS) return fail_outside(err);
    return slice(&array->buffers[STRINGS + view[2]], view[3], (uint64_t)view[3] + view[0], text,
                 err);
}

static bool put_string(const pm_arrow_field *field, const pm_arrow_array *array, uint64_t index,
                       pm_row_writer *row, pm_error *err) {
    pm_view text = {0};
    uint64_t start = 0, end = 0;
    bool found = field->layout == PM_ARROW_STRING_VIEW
                     ? read_view(array, index, &text, err)
                     : read_range(field, array, index, &start, &end, err) &&
                           slice(&array->buffers[STRINGS], start, end, &text, err);
    return found && (field->is_json ? pm_row_json(row, text, err) : pm_row_text(row, text, err));
}

static bool put_list(const pm_arrow_table *table, size_t field, uint64_t index, pm_row_writer *row,
                     pm_error *err) {
    uint64_t item = 0, end = 0;
    if (!read_range(&table->schema.fields[field], &table->arrays[field], index, &item, &end, err) ||
        !pm_row_word(row, "[", err))
        return false;
    for (; item < end; item++)
        if (!pm_arrow_put_value(table, field + 1, item, row, err)) return false;
    return pm_row_close(row, ']', err);
}

static bool put_struct(const pm_arrow_table *table, size_t field, uint64_t index,
                       pm_row_writer *row, pm_error *err) {
    const pm_arrow_field *fields = table->schema.fields;
    if (!pm_row_word(row, "{", err)) return false;
    for (size_t child = field + 1; child < fields[field].end; child = fields[child].end) {
        size_t start = row->json->size;
        if (!pm_row_key(row, fields[child].name, err) ||
            !pm_arrow_put_value(table, child, index, row, err))
            return false;
        pm_row_end_member(row, fields[child].name, start);
    }
    return pm_row_close(row, '}', err);
}

static bool put_number(const pm_arrow_table *table, size_t field, uint64_t index,
                       pm_row_writer *row, pm_error *err) {
    const pm_arrow_field *type = &table->schema.fields[field];
    uint64_t bits = 0;
    if (!read_number(&table->arrays[field].buffers[VALUES], index, type->width, &bits, err))
        return false;
    if (type->is_indices && table->arrays[field + 1].length == 0)
        return pm_fail(err, "a dictionary that follows its rows, as in Polars' files, is not "
                            "implemented; cast the column to a string, or save it as Parquet");
    if (type->is_indices) return pm_arrow_put_value(table, field + 1, bits, row, err);
    return type->layout == PM_ARROW_REAL
               ? pm_row_real(row, bits, type->width, err)
               : pm_row_integer(row, bits, type->width, type->is_signed, err);
}

bool pm_arrow_put_value(const pm_arrow_table *table, size_t field, uint64_t index,
                        pm_row_writer *row, pm_error *err) {
    const pm_arrow_field *type = &table->schema.fields[field];
    const pm_arrow_array *array = &table->arrays[field];
    if (type->layout == PM_ARROW_UNREADABLE)
        return pm_fail(err, "the type %s is not implemented; write the file again without it",
                       type->type_name);
    if (index >= array->length) return fail_outside(err);
    bool bit = type->layout != PM_ARROW_NULL;
    if (bit && array->has_nulls && !read_bit(&array->buffers[PRESENCE], index, &bit, err))
        return false;
    if (!bit) return pm_row_word(row, "null", err);
    switch (type->layout) {
    case PM_ARROW_BOOLEAN:
        return read_bit(&array->buffers[VALUES], index, &bit, err) &&
               pm_row_word(row, bit ? "true" : "false", err);
    case PM_ARROW_STRING:
    case PM_ARROW_STRING_VIEW:
        return put_string(type, array, index, row, err);
    case PM_ARROW_LIST:
    case PM_ARROW_FIXED_LIST:
        return put_list(table, field, index, row, err);
    case PM_ARROW_STRUCT:
        return put_struct(table, field, index, row, err);
    default:
        return put_number(table, field, index, row, err);
    }
}
