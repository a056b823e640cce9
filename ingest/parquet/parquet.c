// Puts rows together from their columns, by walking the tree of fields.
#include "ingest/parquet/parquet.h"

#include <stdlib.h>
#include <string.h>

#include "common/progress.h"
#include "ingest/parquet/value_text.h"

typedef struct {
    const pm_parquet_field *field;
    bool selected;
} top_field;

struct pm_parquet {
    pm_parquet_input input;
    pm_footer footer;
    top_field *tops;
    pm_column_chunk *chunks;
    pm_parquet_column **columns; // NULL for those never read
    int64_t group_rows_left;
    pm_buffer *json; // of the row being read
    size_t json_limit;
};

pm_parquet *pm_parquet_open(const pm_parquet_input *input, pm_error *err) {
    pm_parquet *parquet = pm_allocate(1, sizeof *parquet, err);
    if (!parquet) return NULL;
    parquet->input = *input;
    const pm_footer *footer = &parquet->footer;
    if (!pm_footer_read(&parquet->footer, input, err)) goto failed;
    size_t count = pm_parquet_field_count(parquet);
    parquet->tops = pm_allocate(count, sizeof *parquet->tops, err);
    parquet->chunks = pm_allocate(footer->column_count, sizeof *parquet->chunks, err);
    parquet->columns =
        (pm_parquet_column **)pm_allocate(footer->column_count, sizeof(pm_parquet_column *), err);
    if (!parquet->tops || !parquet->chunks || !parquet->columns) goto failed;
    for (size_t i = 0, index = 1; i < count; i++, index = footer->fields[index].end)
        parquet->tops[i].field = &footer->fields[index];
    return parquet;
failed:
    pm_parquet_close(parquet);
    return NULL;
}

void pm_parquet_close(pm_parquet *parquet) {
    if (!parquet) return;
    for (size_t i = 0; parquet->columns && i < parquet->footer.column_count; i++) {
        if (parquet->columns[i]) pm_column_free(parquet->columns[i]);
        free(parquet->columns[i]);
    }
    free((void *)parquet->columns);
    free(parquet->chunks);
    free(parquet->tops);
    pm_footer_free(&parquet->footer);
    free(parquet);
}

int64_t pm_parquet_row_count(const pm_parquet *parquet) {
    return parquet->footer.row_count;
}

size_t pm_parquet_field_count(const pm_parquet *parquet) {
    return (size_t)parquet->footer.fields[0].child_count;
}

const char *pm_parquet_field_name(const pm_parquet *parquet, size_t field) {
    return parquet->tops[field].field->name;
}

void pm_parquet_select(pm_parquet *parquet, size_t field) {
    parquet->tops[field].selected = true;
}

bool pm_parquet_is_selected(const pm_parquet *parquet, size_t field) {
    return parquet->tops[field].selected;
}

static const pm_parquet_field *end_of(const pm_parquet *parquet, const pm_parquet_field *field) {
    return parquet->footer.fields + field->end;
}

static bool put(pm_parquet *parquet, const char *text, pm_error *err) {
    return pm_buffer_append(parquet->json, text, strlen(text), err);
}

static bool put_key(pm_parquet *parquet, const char *name, bool first, pm_error *err) {
    return (first || put(parquet, ",", err)) &&
           pm_append_json_string(parquet->json, name, strlen(name), parquet->json_limit, err) &&
           put(parquet, ":", err);
}

static bool check_entry(const pm_parquet_column *column, uint32_t repetition, uint32_t definition,
                        pm_error *err) {
    return (!column->ended && column->repetition == repetition &&
            column->definition == definition) ||
           pm_fail_parquet(err, "the columns do not line up into rows");
}

// A null or an empty list has one entry in each column below it.
static bool skip_absent(pm_parquet *parquet, const pm_parquet_field *field, uint32_t repetition,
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

static bool put_leaf(pm_parquet *parquet, const pm_parquet_field *field, uint32_t repetition,
                     pm_error *err) {
    pm_parquet_column *column = parquet->columns[field->column];
    pm_parquet_value value = {0};
    if (!check_entry(column, repetition, field->definition, err) ||
        !pm_column_value(column, &value, err))
        return false;
    bool ok = field->type == PM_VALUE_BYTES
                  ? pm_append_json_string(parquet->json, value.bytes.next,
                                          pm_cursor_left(&value.bytes), parquet->json_limit, err)
                  : pm_append_json_scalar(parquet->json, field, value.bits, err);
    return ok && pm_column_advance(column, err);
}

// In both, `repetition` is the level that the field's first entry must have in every column.
static bool put_field(pm_parquet *parquet, const pm_parquet_field *field, uint32_t repetition,
                      pm_error *err);

static bool put_present(pm_parquet *parquet, const pm_parquet_field *field, uint32_t repetition,
                        pm_error *err) {
    if (field->type != PM_VALUE_GROUP) return put_leaf(parquet, field, repetition, err);
    if (field->wraps_child) return put_field(parquet, field + 1, repetition, err);
    if (!put(parquet, "{", err)) return false;
    for (const pm_parquet_field *child = field + 1; child < end_of(parquet, field);
         child = end_of(parquet, child))
        if (!put_key(parquet, child->name, child == field + 1, err) ||
            !put_field(parquet, child, repetition, err))
            return false;
    return put(parquet, "}", err);
}

static bool put_field(pm_parquet *parquet, const pm_parquet_field *field, uint32_t repetition,
                      pm_error *err) {
    const pm_parquet_column *first = parquet->columns[field->column];
    bool repeated = field->presence == PM_FIELD_REPEATED;
    if (field->presence != PM_FIELD_REQUIRED && first->definition < field->definition)
        return skip_absent(parquet, field, repetition, err) &&
               put(parquet, repeated ? "[]" : "null", err);
    if (!repeated) return put_present(parquet, field, repetition, err);
    if (!put(parquet, "[", err) || !put_present(parquet, field, repetition, err)) return false;
    while (first->repetition == field->repetition) {
        if (parquet->json->size > parquet->json_limit) return false; // the caller says why
        if (!put(parquet, ",", err) || !put_present(parquet, field, field->repetition, err))
            return false;
    }
    return put(parquet, "]", err);
}

static bool start_columns(pm_parquet *parquet, const pm_parquet_field *top, pm_error *err) {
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

static bool check_ended(const pm_parquet *parquet, const pm_parquet_field *top, pm_error *err) {
    for (const pm_parquet_field *leaf = top; leaf < end_of(parquet, top); leaf++)
        if (leaf->type != PM_VALUE_GROUP && !parquet->columns[leaf->column]->ended)
            return pm_fail_parquet(err, "a column has more values than its rows");
    return true;
}

static bool put_row(pm_parquet *parquet, pm_error *err) {
    bool starts_group = parquet->group_rows_left == 0, first = true;
    while (parquet->group_rows_left == 0)
        if (!pm_footer_next_group(&parquet->footer, parquet->chunks, &parquet->group_rows_left,
                                  err))
            return false;
    parquet->group_rows_left--;
    if (!put(parquet, "{", err)) return false;
    for (size_t i = 0; i < pm_parquet_field_count(parquet); i++) {
        const pm_parquet_field *top = parquet->tops[i].field;
        if (!parquet->tops[i].selected) continue;
        bool ok = (!starts_group || start_columns(parquet, top, err)) &&
                  put_key(parquet, top->name, first, err) && put_field(parquet, top, 0, err) &&
                  (parquet->group_rows_left || check_ended(parquet, top, err));
        if (!ok) return pm_fail_at(err, "column \"%.100s\"", top->name);
        first = false;
    }
    return put(parquet, "}", err);
}

bool pm_parquet_read_row(pm_parquet *parquet, size_t limit_bytes, pm_buffer *json, pm_error *err) {
    parquet->json = json;
    parquet->json_limit = json->size + PM_MIN(limit_bytes, SIZE_MAX - json->size);
    err->message[0] = 0;
    bool ok = put_row(parquet, err);
    if (json->size <= parquet->json_limit) return ok;
    return pm_fail(err, "the row is over %s, the limit", pm_show_bytes((double)limit_bytes).text);
}
