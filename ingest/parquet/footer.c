#include "ingest/parquet/footer.h"

#include <stdlib.h>
#include <string.h>

enum { MAGIC_BYTES = 4, TAIL_BYTES = 8, FOOTER_LIMIT_BYTES = 256 << 20 };
enum { DEEPEST = PM_COLUMN_DEPTH_LIMIT, MOST_FIELDS = PM_COLUMN_FIELD_LIMIT };

// The numbers of fields and annotations in parquet.thrift.
enum { FILE_SCHEMA = 2, FILE_ROWS, FILE_GROUPS, FILE_ENCRYPTION = 8 };
enum { FIELD_TYPE = 1, FIELD_PRESENCE = 3, FIELD_NAME, FIELD_CHILDREN, FIELD_CONVERTED };
enum { FIELD_LOGICAL = 10, LOGICAL_STRING = 1, LOGICAL_MAP, LOGICAL_LIST, LOGICAL_JSON = 12 };
enum { CONVERTED_UTF8, CONVERTED_MAP, CONVERTED_LIST = 3, CONVERTED_ENUM, CONVERTED_DECIMAL };
enum { CONVERTED_UINT8 = 11, CONVERTED_UINT64 = 14, CONVERTED_JSON = 19 };
enum { GROUP_COLUMNS = 1, GROUP_ROWS = 3, CHUNK_PATH = 1, CHUNK_PAGES = 3 };
enum { PAGES_CODEC = 4, PAGES_ENTRIES, PAGES_SIZE = 7, PAGES_DATA = 9, PAGES_DICTIONARY = 11 };

bool pm_fail_parquet(pm_error *err, const char *what) {
    return pm_fail(err, "damaged Parquet: %s; copy or download the file again", what);
}

static bool fail_encrypted(pm_error *err) {
    return pm_fail(err, "encrypted Parquet is not implemented; write the file without encryption");
}

static void read_annotation(pm_cursor *cursor, pm_thrift_field item, pm_parquet_field *field) {
    if (item.id == FIELD_CONVERTED) {
        int64_t kind = pm_thrift_int(cursor, item);
        field->is_list |= kind >= CONVERTED_MAP && kind <= CONVERTED_LIST;
        field->is_unsigned = kind >= CONVERTED_UINT8 && kind <= CONVERTED_UINT64;
        field->is_decimal = kind == CONVERTED_DECIMAL;
        field->is_text |= kind == CONVERTED_UTF8 || kind == CONVERTED_ENUM;
        field->is_json |= kind == CONVERTED_JSON;
    } else if (item.id == FIELD_LOGICAL && pm_thrift_enter(cursor, item)) {
        for (pm_thrift_field kind = {0}; pm_thrift_next(cursor, &kind);
             pm_thrift_skip(cursor, kind)) {
            field->is_list |= kind.id == LOGICAL_MAP || kind.id == LOGICAL_LIST;
            field->is_text |= kind.id == LOGICAL_STRING;
            field->is_json |= kind.id == LOGICAL_JSON;
        }
    } else {
        pm_thrift_skip(cursor, item);
    }
}

static bool read_field(pm_cursor *cursor, pm_parquet_field *field, pm_error *err) {
    pm_cursor name = {.failed = true};
    int64_t type = PM_VALUE_GROUP, presence = PM_FIELD_REQUIRED;
    for (pm_thrift_field item = {0}; pm_thrift_next(cursor, &item);) {
        if (item.id == FIELD_TYPE)
            type = pm_thrift_count(cursor, item);
        else if (item.id == FIELD_PRESENCE)
            presence = pm_thrift_count(cursor, item);
        else if (item.id == FIELD_NAME)
            name = pm_thrift_bytes(cursor, item);
        else if (item.id == FIELD_CHILDREN)
            field->child_count = pm_thrift_count(cursor, item);
        else
            read_annotation(cursor, item, field);
    }
    if (name.failed || type > PM_VALUE_GROUP || presence > PM_FIELD_REPEATED)
        return pm_fail_parquet(err, "a field of the schema is unreadable");
    field->type = field->child_count ? PM_VALUE_GROUP : (pm_value_type)type;
    field->presence = (pm_field_presence)presence;
    field->name = pm_format(err, "%.*s", (int)pm_cursor_left(&name), (const char *)name.next);
    return field->name != NULL;
}

// A list is a group round a repeated group round the element. Older writers leave out the middle.
static void unwrap_list(pm_parquet_field *list) {
    if (!list->is_list || list->child_count != 1 || list[1].presence != PM_FIELD_REPEATED) return;
    pm_parquet_field *repeated = list + 1;
    size_t size = strlen(list->name);
    bool is_tuple = strncmp(repeated->name, list->name, size) == 0 &&
                    strcmp(repeated->name + size, "_tuple") == 0;
    list->wraps_child = true;
    if (repeated->child_count == 1 && strcmp(repeated->name, "array") != 0 && !is_tuple)
        repeated->wraps_child = true;
}

static bool link_fields(pm_footer *footer, size_t index, int depth, pm_error *err) {
    if (depth > DEEPEST) return pm_fail(err, "fields are nested over %d deep, the limit", DEEPEST);
    pm_parquet_field *field = &footer->fields[index];
    field->column = footer->column_count;
    field->end = index + 1;
    footer->column_count += field->type != PM_VALUE_GROUP;
    for (int64_t i = 0; i < field->child_count; i++) {
        if (field->end == footer->field_count) return pm_fail_parquet(err, "the schema ends early");
        pm_parquet_field *child = &footer->fields[field->end];
        child->definition = field->definition + (child->presence != PM_FIELD_REQUIRED);
        child->repetition = field->repetition + (child->presence == PM_FIELD_REPEATED);
        if (!link_fields(footer, field->end, depth + 1, err)) return false;
        field->end = child->end;
    }
    unwrap_list(field);
    return true;
}

static bool read_schema(pm_footer *footer, pm_cursor *cursor, size_t count, pm_error *err) {
    if (count == 0) return pm_fail_parquet(err, "the schema is unreadable");
    if (count > MOST_FIELDS) return pm_fail(err, "over %d fields, the limit", MOST_FIELDS);
    footer->fields = pm_allocate(count, sizeof *footer->fields, err);
    if (!footer->fields) return false;
    while (footer->field_count < count)
        if (!read_field(cursor, &footer->fields[footer->field_count++], err)) return false;
    if (!link_fields(footer, 0, 0, err)) return false;
    return footer->fields[0].end == count || pm_fail_parquet(err, "the schema is not one tree");
}

// Returns the rows of all row groups together.
static int64_t skip_groups(pm_cursor *cursor, size_t count) {
    int64_t rows = 0;
    for (; count; count--) {
        for (pm_thrift_field item = {0}; pm_thrift_next(cursor, &item);) {
            if (item.id != GROUP_ROWS)
                pm_thrift_skip(cursor, item);
            else if (__builtin_add_overflow(rows, pm_thrift_count(cursor, item), &rows))
                pm_cursor_fail(cursor);
        }
    }
    return rows;
}

static bool parse(pm_footer *footer, pm_cursor cursor, pm_error *err) {
    int64_t group_rows = -1;
    for (pm_thrift_field item = {0}; pm_thrift_next(&cursor, &item);) {
        if (item.id == FILE_SCHEMA && !footer->fields) {
            if (!read_schema(footer, &cursor, pm_thrift_structs(&cursor, item), err)) return false;
        } else if (item.id == FILE_ROWS) {
            footer->row_count = pm_thrift_count(&cursor, item);
        } else if (item.id == FILE_GROUPS) {
            footer->groups_left = pm_thrift_structs(&cursor, item);
            footer->groups = cursor;
            group_rows = skip_groups(&cursor, footer->groups_left);
        } else if (item.id == FILE_ENCRYPTION && pm_thrift_enter(&cursor, item)) {
            return fail_encrypted(err);
        } else {
            pm_thrift_skip(&cursor, item);
        }
    }
    if (cursor.failed || !footer->fields || group_rows < 0)
        return pm_fail_parquet(err, "the footer is unreadable");
    return group_rows == footer->row_count || pm_fail_parquet(err, "the row counts disagree");
}

bool pm_footer_read(pm_footer *footer, const pm_parquet_input *input, pm_error *err) {
    uint8_t tail[TAIL_BYTES] = {0};
    if (input->size >= MAGIC_BYTES + TAIL_BYTES &&
        !input->read_at(input->context, input->size - TAIL_BYTES, tail, sizeof tail, err))
        return false;
    if (memcmp(tail + MAGIC_BYTES, "PARE", MAGIC_BYTES) == 0) return fail_encrypted(err);
    if (memcmp(tail + MAGIC_BYTES, "PAR1", MAGIC_BYTES) != 0)
        return pm_fail_parquet(err, "it has no footer, so it is cut short");
    size_t size = pm_cursor_number(&(pm_cursor){tail, tail + sizeof tail, false}, 4);
    footer->data_end = input->size - TAIL_BYTES - (int64_t)size;
    if (footer->data_end < MAGIC_BYTES) return pm_fail_parquet(err, "the footer's size is wrong");
    if (size > FOOTER_LIMIT_BYTES)
        return pm_fail(err, "the footer is over %d MiB, the limit", FOOTER_LIMIT_BYTES >> 20);
    footer->bytes = pm_allocate(size, 1, err);
    return footer->bytes &&
           input->read_at(input->context, footer->data_end, footer->bytes, size, err) &&
           parse(footer, (pm_cursor){footer->bytes, footer->bytes + size, false}, err);
}

void pm_footer_free(pm_footer *footer) {
    for (size_t i = 0; i < footer->field_count; i++) free(footer->fields[i].name);
    free(footer->fields);
    free(footer->bytes);
    *footer = (pm_footer){0};
}

static pm_column_chunk read_pages(pm_cursor *cursor) {
    pm_column_chunk chunk = {0};
    int64_t dictionary = 0;
    for (pm_thrift_field item = {0}; pm_thrift_next(cursor, &item);) {
        if (item.id == PAGES_CODEC)
            chunk.codec = pm_thrift_count(cursor, item);
        else if (item.id == PAGES_ENTRIES)
            chunk.entries = pm_thrift_count(cursor, item);
        else if (item.id == PAGES_SIZE)
            chunk.size = pm_thrift_count(cursor, item);
        else if (item.id == PAGES_DATA)
            chunk.start = pm_thrift_count(cursor, item);
        else if (item.id == PAGES_DICTIONARY)
            dictionary = pm_thrift_int(cursor, item);
        else
            pm_thrift_skip(cursor, item);
    }
    if (dictionary > 0 && (dictionary < chunk.start || !chunk.start)) chunk.start = dictionary;
    return chunk;
}

static bool read_chunk(pm_footer *footer, pm_column_chunk *chunk, pm_error *err) {
    pm_cursor *cursor = &footer->groups;
    *chunk = (pm_column_chunk){0};
    for (pm_thrift_field item = {0}; pm_thrift_next(cursor, &item);) {
        if (item.id == CHUNK_PATH) {
            pm_cursor path = pm_thrift_bytes(cursor, item);
            if (pm_cursor_left(&path))
                return pm_fail(err, "this is only an index of other Parquet files; give those");
        } else if (item.id == CHUNK_PAGES && pm_thrift_enter(cursor, item)) {
            *chunk = read_pages(cursor);
        } else {
            pm_thrift_skip(cursor, item);
        }
    }
    return chunk->size <= footer->data_end - chunk->start ||
           pm_fail_parquet(err, "a column lies outside the file");
}

bool pm_footer_next_group(pm_footer *footer, pm_column_chunk *chunks, int64_t *row_count,
                          pm_error *err) {
    if (footer->groups_left == 0) return pm_fail_parquet(err, "a row group is missing");
    footer->groups_left--;
    pm_cursor *cursor = &footer->groups;
    size_t count = 0;
    *row_count = 0;
    for (pm_thrift_field item = {0}; pm_thrift_next(cursor, &item);) {
        if (item.id == GROUP_COLUMNS) {
            count = pm_thrift_structs(cursor, item);
            if (count != footer->column_count) break;
            for (size_t i = 0; i < count; i++)
                if (!read_chunk(footer, &chunks[i], err)) return false;
        } else if (item.id == GROUP_ROWS) {
            *row_count = pm_thrift_count(cursor, item);
        } else {
            pm_thrift_skip(cursor, item);
        }
    }
    return (!cursor->failed && count == footer->column_count) ||
           pm_fail_parquet(err, "a row group does not fit the schema");
}
