// The half of json.h that writes text front to back.
#include "common/json.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/utf8.h"

static void put(pm_json_writer *writer, const char *bytes, size_t size) {
    if (writer->failed) return;
    pm_error ignored;
    pm_buffer buffer = {writer->text, writer->size, writer->capacity};
    writer->failed = !pm_buffer_append(&buffer, bytes, size, &ignored);
    writer->text = buffer.data;
    writer->size = buffer.size;
    writer->capacity = buffer.capacity;
}

static void put_word(pm_json_writer *writer, const char *word) {
    put(writer, word, strlen(word));
}

static void put_string(pm_json_writer *writer, const char *text, size_t size) {
    pm_buffer mended = {0};
    int64_t replaced = 0;
    pm_error ignored;
    json_object *string = NULL;
    if (pm_mend_utf8((pm_view){size > 0 ? text : "", size}, &mended, &replaced, &ignored) &&
        mended.size < INT_MAX)
        string = json_object_new_string_len(mended.data, (int)mended.size);
    errno = 0; // the only sign that json-c has left out what it had no memory for
    const char *quoted = json_object_to_json_string_ext(string, JSON_C_TO_STRING_NOSLASHESCAPE);
    if (!string || !quoted || errno == ENOMEM)
        writer->failed = true;
    else
        put_word(writer, quoted);
    json_object_put(string);
    pm_buffer_free(&mended);
}

static void start_value(pm_json_writer *writer, const char *key) {
    if (writer->needs_comma) put_word(writer, ", ");
    writer->needs_comma = true;
    if (!key) return;
    put_string(writer, key, strlen(key));
    put_word(writer, ": ");
}

static void put_literal(pm_json_writer *writer, const char *key, const char *literal) {
    start_value(writer, key);
    put_word(writer, literal);
}

void pm_json_open_object(pm_json_writer *writer, const char *key) {
    put_literal(writer, key, "{");
    writer->needs_comma = false;
}

void pm_json_close_object(pm_json_writer *writer) {
    put_word(writer, "}");
    writer->needs_comma = true;
}

void pm_json_open_array(pm_json_writer *writer, const char *key) {
    put_literal(writer, key, "[");
    writer->needs_comma = false;
}

void pm_json_close_array(pm_json_writer *writer) {
    put_word(writer, "]");
    writer->needs_comma = true;
}

void pm_json_put_text(pm_json_writer *writer, const char *key, const char *text) {
    if (text)
        pm_json_put_bytes(writer, key, text, strlen(text));
    else
        put_literal(writer, key, "null");
}

void pm_json_put_bytes(pm_json_writer *writer, const char *key, const char *text, size_t size) {
    start_value(writer, key);
    put_string(writer, text, size);
}

// Dumps write every token through here, and printf would take most of their time.
void pm_json_put_int(pm_json_writer *writer, const char *key, int64_t value) {
    char digits[24] = {0}, *first = digits + sizeof digits - 1;
    uint64_t rest = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
    do {
        *--first = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest > 0);
    if (value < 0) *--first = '-';
    put_literal(writer, key, first);
}

// Reads back as the same double, and as a real in languages that tell 1 from 1.0.
void pm_json_put_real(pm_json_writer *writer, const char *key, double value) {
    if (!isfinite(value)) {
        put_literal(writer, key, "null");
        return;
    }
    char text[32];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value) break;
    }
    put_literal(writer, key, text);
    if (!strpbrk(text, ".e")) put_word(writer, ".0");
}

void pm_json_put_bool(pm_json_writer *writer, const char *key, bool value) {
    put_literal(writer, key, value ? "true" : "false");
}

char *pm_json_finish(pm_json_writer *writer, pm_error *err) {
    put_word(writer, "");
    char *text = writer->text;
    bool failed = writer->failed;
    *writer = (pm_json_writer){0};
    if (!failed) return text;
    free(text);
    pm_fail(err, "out of memory while writing JSON");
    return NULL;
}

bool pm_json_print(pm_json_writer *writer, pm_error *err) {
    char *text = pm_json_finish(writer, err);
    if (!text) return false;
    bool ok = (puts(text) >= 0 && fflush(stdout) == 0) ||
              pm_fail_errno(err, "cannot write to standard output");
    free(text);
    return ok;
}
