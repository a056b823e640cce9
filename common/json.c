#include "common/json.h"

#include <string.h>

#include "common/files.h"

enum { MAX_FILE_BYTES = 1 << 30 };

json_object *pm_json_read(const char *path, pm_error *err) {
    pm_buffer text = {0};
    json_object *value = NULL;
    if (pm_read_file(path, MAX_FILE_BYTES, &text, err))
        value = pm_json_parse(text.data, text.size, path, err);
    pm_buffer_free(&text);
    return value;
}

const char *pm_json_spell(json_object *value, int style, const char *place, pm_error *err) {
    size_t size = 0;
    const char *text =
        json_object_to_json_string_length(value, style | JSON_C_TO_STRING_NOSLASHESCAPE, &size);
    // json-c silently leaves out what it has no memory for.
    json_object *read_back = text ? pm_json_parse(text, size, place, err) : NULL;
    bool is_whole = read_back && json_object_equal(value, read_back);
    json_object_put(read_back);
    if (!is_whole) pm_fail(err, "%s: out of memory", place);
    return is_whole ? text : NULL;
}

bool pm_json_write(const char *path, json_object *value, pm_error *err) {
    const char *text =
        pm_json_spell(value, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED, path, err);
    if (!text) return false;
    pm_output *output = pm_output_open(path, err);
    bool ok = output && pm_output_write(output, text, strlen(text), err) &&
              pm_output_write(output, "\n", 1, err) && pm_output_commit(output, err);
    pm_output_close(output);
    return ok;
}

json_object *pm_json_member(json_object *object, const char *key, json_type type) {
    json_object *member = NULL;
    if (!json_object_object_get_ex(object, key, &member)) return NULL;
    return json_object_is_type(member, type) ? member : NULL;
}

const char *pm_json_text(json_object *object, const char *key, const char *fallback) {
    json_object *member = pm_json_member(object, key, json_type_string);
    return member ? json_object_get_string(member) : fallback;
}

int64_t pm_json_int(json_object *object, const char *key, int64_t fallback) {
    json_object *member = pm_json_member(object, key, json_type_int);
    return member ? json_object_get_int64(member) : fallback;
}

double pm_json_real(json_object *object, const char *key, double fallback) {
    json_object *member = pm_json_member(object, key, json_type_double);
    if (!member) member = pm_json_member(object, key, json_type_int);
    return member ? json_object_get_double(member) : fallback;
}

bool pm_json_bool(json_object *object, const char *key, bool fallback) {
    json_object *member = pm_json_member(object, key, json_type_boolean);
    return member ? json_object_get_boolean(member) != 0 : fallback;
}
