// Puts rows together from their columns, by walking the tree of fields.
#include "ingest/parquet/parquet.h"

#include <stdlib.h>

#include "ingest/parquet/column.h"

typedef struct {
    pm_column_file file;
    pm_parquet_input input;
    pm_footer footer;
    pm_column_chunk *chunks;
    pm_parquet_column **columns; // NULL for those never read
    int64_t rows_read, group_rows_left;
    bool starts_group;
} parquet_file;

static const pm_parquet_field *end_of(const parquet_file *parquet, const pm_parquet_field *field) {
    return parquet->footer.fields + field->end;
}

static bool check_entry(const pm_parquet_column *column, uint32_t repetition, uint32_t definition,
                        pm_error *err) {
    return (!column->ended && column->repetition == repetition &&
            column->definition == definition) ||
           pm_fail_parquet(err, "the columns do not line up into rows");
}

// A null or an empty list has one entry in each column below it.
static bool skip_absent(parquet_file *parquet, const pm_parquet_field *field, uint32_t repetition,
                        pm_error *err) {
    for (const pm_parquet_field *leaf = field; leaf < end_of(parquet, field); leaf++) {
        if (leaf->type == PM_VALUE_GROUP) continue;
        pm_parquet_column *column = parquet->columns[leaf->column];
        if (!check_entry(column, repetition, field->definition - 1, err) ||
            !pm_column_advance(column, err))
            return false;
    }
    return true;
}

static bool put_value(pm_row_writer *row, const pm_parquet_field *field,
                      const pm_parquet_value *value, pm_error *err) {
    pm_value_type type = field->type;
    if (type == PM_VALUE_BYTES) {
        pm_view text = {(const char *)value->bytes.next, pm_cursor_left(&value->bytes)};
        return field->is_json ? pm_row_json(row, text, err) : pm_row_text(row, text, err);
    }
    if (type == PM_VALUE_BOOLEAN) return pm_row_word(row, value->bits ? "true" : "false", err);
    if (type == PM_VALUE_FLOAT || type == PM_VALUE_DOUBLE)
        return pm_row_real(row, value->bits, pm_number_bytes(type), err);
    return pm_row_integer(row, value->bits, pm_number_bytes(type), !field->is_unsigned, err);
}

static bool put_leaf(parquet_file *parquet, const pm_parquet_field *field, uint32_t repetition,
                     pm_error *err) {
    pm_parquet_column *column = parquet->columns[field->column];
    pm_parquet_value value = {0};
    if (!check_entry(column, repetition, field->definition, err) ||
        !pm_column_value(column, &value, err))
        return false;
    return put_value(&parquet->file.row, field, &value, err) && pm_column_advance(column, err);
}

// In both, `repetition` is the level that the field's first entry must have in every column.
static bool put_field(parquet_file *parquet, const pm_parquet_field *field, uint32_t repetition,
                      pm_error *err);

static bool put_present(parquet_file *parquet, const pm_parquet_field *field, uint32_t repetition,
                        pm_error *err) {
    if (field->type != PM_VALUE_GROUP) return put_leaf(parquet, field, repetition, err);
    if (field->wraps_child) return put_field(parquet, field + 1, repetition, err);
    pm_row_writer *row = &parquet->file.row;
    if (!pm_row_word(row, "{", err)) return false;
    for (const pm_parquet_field *child = field + 1; child < end_of(parquet, field);
         child = end_of(parquet, child)) {
        size_t start = row->json->size;
        if (!pm_row_key(row, child->name, err) || !put_field(parquet, child, repetition, err))
            return false;
        pm_row_end_member(row, child->name, start);
    }
    return pm_row_close(row, '}', err);
}

static bool put_field(parquet_file *parquet, const pm_parquet_field *field, uint32_t repetition,
                      pm_error *err) {
    pm_row_writer *row = &parquet->file.row;
    const pm_parquet_column *first = parquet->columns[field->column];
    bool repeated = field->presence == PM_FIELD_REPEATED;
    if (field->presence != PM_FIELD_REQUIRED && first->definition < field->definition)
        return skip_absent(parquet, field, repetition, err) &&
               pm_row_word(row, repeated ? "[]" : "null", err);
    if (!repeated) return put_present(parquet, field, repetition, err);
    if (!pm_row_word(row, "[", err) || !put_present(parquet, field, repetition, err)) return false;
    while (first->repetition == field->repetition)
        if (!put_present(parquet, field, field->repetition, err)) return false;
    return pm_row_close(row, ']', err);
}

static bool start_columns(parquet_file *parquet, const pm_parquet_field *top, pm_error *err) {
    for (const pm_parquet_field *leaf = top; leaf < end_of(parquet, top); leaf++) {
        if (leaf->child_count) continue;
        if (leaf->type == PM_VALUE_GROUP) return pm_fail_parquet(err, "a group has no fields");
        pm_parquet_column **column = &parquet->columns[leaf->column];
        if (!*column) *column = pm_allocate(1, sizeof **column, err);
        if (!*column) return false;
        (*column)->input = &parquet->input;
        (*column)->field = leaf;
        if (!pm_column_start(*column, parquet->chunks[leaf->column], err)) return false;
    }
    return true;
}

static bool check_ended(const parquet_file *parquet, const pm_parquet_field *top, pm_error *err) {
    for (const pm_parquet_field *leaf = top; leaf < end_of(parquet, top); leaf++)
        if (leaf->type != PM_VALUE_GROUP && !parquet->columns[leaf->column]->ended)
            return pm_fail_parquet(err, "a column has more values than its rows");
    return true;
}

static bool put_cell(pm_column_file *file, size_t field, pm_error *err) {
    parquet_file *parquet = (parquet_file *)file;
    const pm_parquet_field *top = &parquet->footer.fields[field];
    return (!parquet->starts_group || start_columns(parquet, top, err)) &&
           put_field(parquet, top, 0, err) &&
           (parquet->group_rows_left || check_ended(parquet, top, err));
}

static bool next_row(pm_column_file *file, bool *ended, pm_error *err) {
    parquet_file *parquet = (parquet_file *)file;
    pm_footer *footer = &parquet->footer;
    *ended = parquet->rows_read == footer->row_count;
    if (*ended) return true;
    file->share_read = (double)++parquet->rows_read / (double)footer->row_count;
    parquet->starts_group = parquet->group_rows_left == 0;
    while (parquet->group_rows_left == 0)
        if (!pm_footer_next_group(footer, parquet->chunks, &parquet->group_rows_left, err))
            return false;
    parquet->group_rows_left--;
    return true;
}

static void close_file(pm_column_file *file) {
    parquet_file *parquet = (parquet_file *)file;
    for (size_t i = 0; parquet->columns && i < parquet->footer.column_count; i++) {
        if (parquet->columns[i]) pm_column_free(parquet->columns[i]);
        free(parquet->columns[i]);
    }
    free((void *)parquet->columns);
    free(parquet->chunks);
    pm_footer_free(&parquet->footer);
    free(parquet);
}

static bool is_plain(const parquet_file *parquet, const pm_parquet_field *top) {
    for (const pm_parquet_field *field = top; field < end_of(parquet, top); field++) {
        pm_value_type type = field->type;
        if (type == PM_VALUE_INT96 || type == PM_VALUE_FIXED_BYTES || field->is_decimal ||
            (type == PM_VALUE_BYTES && !field->is_text && !field->is_json))
            return false;
    }
    return true;
}

static bool list_columns(parquet_file *parquet, pm_error *err) {
    const pm_footer *footer = &parquet->footer;
    pm_column_file *file = &parquet->file;
    file->columns = pm_allocate((size_t)footer->fields[0].child_count, sizeof *file->columns, err);
    parquet->chunks = pm_allocate(footer->column_count, sizeof *parquet->chunks, err);
    parquet->columns =
        (pm_parquet_column **)pm_allocate(footer->column_count, sizeof(pm_parquet_column *), err);
    if (!file->columns || !parquet->chunks || !parquet->columns) return false;
    for (size_t index = 1; index < footer->field_count; index = footer->fields[index].end) {
        const pm_parquet_field *top = &footer->fields[index];
        file->columns[file->column_count++] =
            (pm_file_column){top->name, index, is_plain(parquet, top), PM_COLUMN_UNREAD};
    }
    return true;
}

pm_column_file *pm_parquet_open(const pm_parquet_input *input, pm_error *err) {
    parquet_file *parquet = pm_allocate(1, sizeof *parquet, err);
    if (!parquet) return NULL;
    parquet->file =
        (pm_column_file){.next_row = next_row, .put_cell = put_cell, .close = close_file};
    parquet->input = *input;
    if (pm_footer_read(&parquet->footer, input, err) && list_columns(parquet, err))
        return &parquet->file;
    pm_column_file_close(&parquet->file);
    return NULL;
}
