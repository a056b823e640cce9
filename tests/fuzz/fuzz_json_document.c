// Any bytes must be safe to parse, and must survive the writer. What is spelled parses again.
#include <stdlib.h>
#include <string.h>

#include "common/json.h"

static void check_spelling(json_object *value) {
    pm_error err;
    const char *text = pm_json_spell(value, JSON_C_TO_STRING_PLAIN, "input", &err);
    if (!text) return; // json-c takes some broken numbers that it cannot write back
    json_object *again = pm_json_parse(text, strlen(text), "spelled", &err);
    if (!again) abort();
    json_object_put(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pm_error err;
    json_object *value = pm_json_parse((const char *)data, size, "input", &err);
    if (value) check_spelling(value);
    json_object_put(value);

    pm_json_writer writer = {0};
    pm_json_put_bytes(&writer, NULL, (const char *)data, size);
    char *text = pm_json_finish(&writer, &err);
    value = pm_json_parse(text, strlen(text), "written", &err);
    if ((size_t)json_object_get_string_len(value) < size) abort();
    json_object_put(value);
    free(text);
    return 0;
}
