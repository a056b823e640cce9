#include "ingest/arrow/schema.h"

#include "ingest/columns/columns.h"

// The numbers of fields and types in Schema.fbs.
enum { SCHEMA_ENDIANNESS, SCHEMA_FIELDS };
enum { FIELD_NAME, FIELD_KIND = 2, FIELD_TYPE, FIELD_DICTIONARY, FIELD_CHILDREN, FIELD_METADATA };
enum { DICTIONARY_ID, DICTIONARY_INDICES };
enum { PAIR_KEY, PAIR_VALUE };
enum { TYPE_INT = 2, TYPE_REAL, TYPE_DATE = 8, TYPE_TIME, TYPE_UNION = 14, TYPE_FIXED_LIST = 16 };
enum { MOST_PAIRS = 64 };

#define TYPE(name_, layout_, buffers, ...)                                                         \
    { .type_name = name_, .layout = PM_ARROW_##layout_, .buffer_count = buffers, __VA_ARGS__ }

static const pm_arrow_field types[] = {
    [1] = TYPE("null", NULL, 0, ),
    TYPE("int", INTEGER, 2, ),
    TYPE("float16", REAL, 2, ),
    TYPE("binary", STRING, 3, .width = 4, .is_binary = true),
    TYPE("string", STRING, 3, .width = 4),
    TYPE("bool", BOOLEAN, 2, ),
    TYPE("decimal", UNREADABLE, 2, ),
    TYPE("date", INTEGER, 2, .is_signed = true),
    TYPE("time", INTEGER, 2, .is_signed = true),
    TYPE("timestamp", INTEGER, 2, .width = 8, .is_signed = true),
    TYPE("interval", UNREADABLE, 2, ),
    TYPE("list", LIST, 2, .width = 4),
    TYPE("struct", STRUCT, 1, ),
    TYPE("union", UNREADABLE, 1, ),
    TYPE("fixed_size_binary", UNREADABLE, 2, ),
    TYPE("fixed_size_list", FIXED_LIST, 1, ),
    TYPE("map", LIST, 2, .width = 4),
    TYPE("duration", INTEGER, 2, .width = 8, .is_signed = true),
    TYPE("large_binary", STRING, 3, .width = 8, .is_binary = true),
    TYPE("large_string", STRING, 3, .width = 8),
    TYPE("large_list", LIST, 2, .width = 8),
    TYPE("run_end_encoded", UNREADABLE, 0, ),
    TYPE("binary_view", STRING_VIEW, 2, .is_binary = true),
    TYPE("string_view", STRING_VIEW, 2, ),
    TYPE("list_view", UNREADABLE, 3, ),
    TYPE("large_list_view", UNREADABLE, 3, ),
};

bool pm_fail_arrow(pm_error *err, const char *what) {
    return pm_fail(err, "damaged Arrow: %s; copy or download the file again", what);
}

// An absent table is the usual type of a dictionary's indices.
static void read_integer(pm_fb_table type, pm_arrow_field *field) {
    field->width = type.place ? pm_fb_number(type, 0, 4, 0) / 8 : 4;
    field->is_signed = !type.place || pm_fb_number(type, 1, 1, 0);
}

static void read_parameters(uint64_t kind, pm_fb_table type, pm_arrow_field *field) {
    if (kind == TYPE_INT) read_integer(type, field);
    if (kind == TYPE_REAL) field->width = (size_t)2 << pm_fb_number(type, 0, 2, 0) % 4;
    if (kind == TYPE_REAL && field->width == 2) field->layout = PM_ARROW_UNREADABLE;
    if (kind == TYPE_DATE) field->width = pm_fb_number(type, 0, 2, 1) ? 8 : 4;
    if (kind == TYPE_TIME) field->width = pm_fb_number(type, 1, 4, 32) / 8;
    if (kind == TYPE_UNION) field->buffer_count += pm_fb_number(type, 0, 2, 0) != 0; // if dense
    if (kind == TYPE_FIXED_LIST) field->width = pm_fb_number(type, 0, 4, 0);
}

static bool is_json(pm_fb_table table) {
    pm_fb_vector pairs = pm_fb_list(table, FIELD_METADATA, 4);
    for (uint64_t i = 0; i < PM_MIN(pairs.count, MOST_PAIRS); i++) {
        pm_fb_table pair = pm_fb_table_at(pairs, i);
        if (strcmp(pm_fb_text(pair, PAIR_KEY), "ARROW:extension:name") == 0)
            return strcmp(pm_fb_text(pair, PAIR_VALUE), "arrow.json") == 0;
    }
    return false;
}

static bool add_field(pm_arrow_schema *schema, pm_arrow_field field, pm_error *err) {
    bool is_number = field.layout == PM_ARROW_INTEGER || field.layout == PM_ARROW_REAL;
    if (is_number && (field.width == 0 || field.width > 8))
        return pm_fail_arrow(err, "a number has an impossible width");
    if (schema->count == PM_COLUMN_FIELD_LIMIT)
        return pm_fail(err, "over %d fields, the limit", PM_COLUMN_FIELD_LIMIT);
    if (!pm_reserve(&schema->fields, &schema->capacity, schema->count + 1, sizeof field, err))
        return false;
    schema->fields[schema->count++] = field;
    return true;
}

static bool add_indices(pm_arrow_schema *schema, const char *name, pm_fb_table dictionary,
                        pm_error *err) {
    pm_arrow_field indices = types[TYPE_INT];
    indices.name = name;
    indices.is_indices = true;
    indices.dictionary_id = pm_fb_number(dictionary, DICTIONARY_ID, 8, 0);
    read_integer(pm_fb_child(dictionary, DICTIONARY_INDICES), &indices);
    return add_field(schema, indices, err);
}

static bool read_fields(pm_arrow_schema *schema, pm_fb_vector tables, int depth, pm_error *err);

static bool read_field(pm_arrow_schema *schema, pm_fb_table table, int depth, pm_error *err) {
    uint64_t kind = pm_fb_number(table, FIELD_KIND, 1, 0);
    if (kind == 0) return pm_fail_arrow(err, "a field has no type");
    if (kind >= PM_COUNT(types))
        return pm_fail(err, "Arrow's type number %d is not implemented; save the data as Parquet",
                       (int)kind);
    pm_arrow_field field = types[kind];
    field.name = pm_fb_text(table, FIELD_NAME);
    field.is_json = is_json(table);
    read_parameters(kind, pm_fb_child(table, FIELD_TYPE), &field);
    pm_fb_vector children = pm_fb_list(table, FIELD_CHILDREN, 4);
    bool is_list = field.layout == PM_ARROW_LIST || field.layout == PM_ARROW_FIXED_LIST;
    if (field.layout != PM_ARROW_STRUCT && field.layout != PM_ARROW_UNREADABLE &&
        children.count != is_list)
        return pm_fail_arrow(err, "a field's children do not fit its type");

    size_t first = schema->count;
    pm_fb_table dictionary = pm_fb_child(table, FIELD_DICTIONARY);
    if ((dictionary.place && !add_indices(schema, field.name, dictionary, err)) ||
        !add_field(schema, field, err) || !read_fields(schema, children, depth + 1, err))
        return false;
    schema->fields[first].end = schema->fields[first + (dictionary.place != 0)].end = schema->count;
    return true;
}

static bool read_fields(pm_arrow_schema *schema, pm_fb_vector tables, int depth, pm_error *err) {
    if (depth > PM_COLUMN_DEPTH_LIMIT)
        return pm_fail(err, "fields are nested over %d deep, the limit", PM_COLUMN_DEPTH_LIMIT);
    for (uint64_t i = 0; i < tables.count; i++)
        if (!read_field(schema, pm_fb_table_at(tables, i), depth, err)) return false;
    return true;
}

bool pm_arrow_read_schema(pm_fb_table table, pm_arrow_schema *schema, pm_error *err) {
    if (pm_fb_number(table, SCHEMA_ENDIANNESS, 2, 0) != 0)
        return pm_fail(err, "big-endian Arrow is not implemented; save the data as Parquet");
    return read_fields(schema, pm_fb_list(table, SCHEMA_FIELDS, 4), 0, err) &&
           (!table.buffer->failed || pm_fail_arrow(err, "the schema is unreadable"));
}
