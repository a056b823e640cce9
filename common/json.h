// Whole JSON documents, through json-c: configurations in, summaries out.
#pragma once

#include <json-c/json.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

// Takes what Python's `json` takes, NaN and Infinity too, and also comments and trailing commas.
// `place` is for the message, which also gives the line. Release with json_object_put.
json_object *pm_json_parse(const char *text, size_t size, const char *place, pm_error *err);
json_object *pm_json_read(const char *path, pm_error *err);
bool pm_json_write(const char *path, json_object *value, pm_error *err); // indented, atomic
// The value as text, which it owns. `style` holds json-c's JSON_C_TO_STRING_ flags.
const char *pm_json_spell(json_object *value, int style, const char *place, pm_error *err);

// The member, or NULL if `object` is no object, lacks the key or holds another type there.
json_object *pm_json_member(json_object *object, const char *key, json_type type);
const char *pm_json_text(json_object *object, const char *key, const char *fallback);
int64_t pm_json_int(json_object *object, const char *key, int64_t fallback);
double pm_json_real(json_object *object, const char *key, double fallback); // takes integers too
bool pm_json_bool(json_object *object, const char *key, bool fallback);

// Writes JSON text front to back, laid out as by Python's json.dumps; start from {0}. It builds no
// json-c values for numbers, since exports write every token through it. Running out of memory is
// reported once, by pm_json_finish. `key` is NULL at the top and inside an array.
typedef struct {
    char *text;
    size_t size, capacity;
    bool needs_comma, failed;
} pm_json_writer;

void pm_json_open_object(pm_json_writer *writer, const char *key);
void pm_json_close_object(pm_json_writer *writer);
void pm_json_open_array(pm_json_writer *writer, const char *key);
void pm_json_close_array(pm_json_writer *writer);
void pm_json_put_text(pm_json_writer *writer, const char *key, const char *text); // NULL is null
// Invalid UTF-8 is written as U+FFFD.
void pm_json_put_bytes(pm_json_writer *writer, const char *key, const char *text, size_t size);
void pm_json_put_int(pm_json_writer *writer, const char *key, int64_t value);
void pm_json_put_real(pm_json_writer *writer, const char *key, double value); // not finite: null
void pm_json_put_bool(pm_json_writer *writer, const char *key, bool value);

// Both leave the writer empty. The first hands over the text; the second prints it on stdout.
char *pm_json_finish(pm_json_writer *writer, pm_error *err);
bool pm_json_print(pm_json_writer *writer, pm_error *err);
