#include "common/json.h"

#include <errno.h>
#include <string.h>

#include "common/files.h"
#include "common/utf8.h"

enum { MAX_TEXT_BYTES = 1 << 30, MAX_DEPTH = 128 };

typedef struct {
    json_object *value;
    const char *fault; // what is wrong at `end`; or NULL
    size_t end;
    bool out_of_memory;
} parsed;

// Strict mode is not used: some builds of json-c 0.18 refuse all text outside ASCII in it.
static parsed parse_once(pm_view text) {
    json_tokener *tokener = json_tokener_new_ex(MAX_DEPTH);
    if (!tokener) return (parsed){.out_of_memory = true};
    errno = 0;
    parsed result = {.value = json_tokener_parse_ex(tokener, text.data, (int)text.size)};
    result.end = json_tokener_get_parse_end(tokener);
    // A number or a word at the very end might still go on.
    if (json_tokener_get_error(tokener) == json_tokener_continue)
        result.value = json_tokener_parse_ex(tokener, " ", 1);
    result.out_of_memory = !result.value && errno == ENOMEM;
    enum json_tokener_error error = json_tokener_get_error(tokener);
    if (error == json_tokener_continue)
        result.fault = text.size > 0 ? "the text ends too early" : "it is empty";
    else if (error != json_tokener_success)
        result.fault = json_tokener_error_desc(error);
    else if (result.end < text.size)
        result.fault = "something follows the value";
    else if (!result.value)
        result.fault = "it holds only null";
    json_tokener_free(tokener);
    return result;
}

// json-c 0.16 silently leaves out what it has no memory for, so results are checked by comparing.
// The texts decide where there is a NaN, which equals nothing. A value holds only its last text, so
// `style` must be that of any text which is still in use.
static bool are_alike(json_object *first, json_object *second, int style) {
    if (json_object_equal(first, second)) return true;
    const char *texts[] = {json_object_to_json_string_ext(first, style),
                           json_object_to_json_string_ext(second, style)};
    return texts[0] && texts[1] && strcmp(texts[0], texts[1]) == 0;
}

static bool check_parse(pm_view text, parsed first, const char *place, pm_error *err) {
    parsed second = parse_once(text);
    bool repeats = are_alike(first.value, second.value, JSON_C_TO_STRING_PLAIN);
    json_object_put(second.value);
    if (first.out_of_memory || !repeats) return pm_fail(err, "%s: out of memory", place);
    if (!first.fault) return true;
    size_t line = 1;
    for (size_t i = 0; i < first.end; i++) line += text.data[i] == '\n';
    return pm_fail(err, "%s:%zu: not valid JSON: %s", place, line, first.fault);
}

json_object *pm_json_parse(const char *text, size_t size, const char *place, pm_error *err) {
    if (size > MAX_TEXT_BYTES) {
        pm_fail(err, "%s: is too large for one JSON value", place);
        return NULL;
    }
    if (!pm_is_utf8(text, size)) {
        pm_fail(err, "%s: not valid JSON: invalid UTF-8", place);
        return NULL;
    }
    pm_view view = {size > 0 ? text : "", size};
    if (PM_STARTS(view, PM_BYTE_ORDER_MARK)) view = pm_view_from(view, 3);
    parsed result = parse_once(view);
    if (check_parse(view, result, place, err)) return result.value;
    json_object_put(result.value);
    return NULL;
}

json_object *pm_json_read(const char *path, pm_error *err) {
    pm_buffer text = {0};
    json_object *value = NULL;
    if (pm_read_file(path, MAX_TEXT_BYTES, &text, err))
        value = pm_json_parse(text.data, text.size, path, err);
    pm_buffer_free(&text);
    return value;
}

const char *pm_json_spell(json_object *value, int style, const char *place, pm_error *err) {
    size_t first_size = 0, size = 0;
    style |= JSON_C_TO_STRING_NOSLASHESCAPE;
    errno = 0;
    // Indentation that is left out would not show in the value that is read back.
    (void)json_object_to_json_string_length(value, style, &first_size);
    const char *text = json_object_to_json_string_length(value, style, &size);
    const bool had_memory = errno != ENOMEM;
    json_object *read_back =
        text && size == first_size ? pm_json_parse(text, size, place, err) : NULL;
    const bool is_whole = read_back && are_alike(value, read_back, style);
    // json-c reads a number such as 01e, and spells it as another.
    if (read_back && !is_whole && had_memory && errno != ENOMEM)
        pm_fail(err, "%s: not valid JSON: a number has no digit after its e", place);
    else if (!is_whole)
        pm_fail(err, "%s: out of memory", place);
    json_object_put(read_back);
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
