// Finds the records in JSON: one a line, or the values and array elements of a free layout.
#include "common/json_tree.h"
#include "ingest/records/cutters.h"
#include "ingest/sources/charset.h"

typedef enum { OUTSIDE_ARRAY, AFTER_BRACKET, AFTER_COMMA, AFTER_ELEMENT } array_place;

typedef struct {
    pm_cutter cutter;
    array_place place;
} json_cutter;

// The closing quote, or `end`.
static const char *skip_string(const char *at, const char *end) {
    for (at++; (at = pm_json_find_string_stop(at, end)) < end && *at != '"'; at++) {
        if (*at == '\\' && ++at == end) break;
    }
    return at;
}

// Sets `*size` to that of the value which `text` begins with, or to 0 if it may go on.
static bool measure_value(pm_view text, bool at_end, size_t *size, pm_error *err) {
    const char *end = text.data + text.size;
    int depth = 0;
    *size = 0;
    for (const char *at = text.data; at < end; at++) {
        bool closes = *at == '}' || *at == ']';
        if (depth == 0 && at > text.data && (closes || *at == ',' || pm_json_is_space(*at))) {
            *size = (size_t)(at - text.data); // a number or a word
            return true;
        }
        if (*at == '"') {
            at = skip_string(at, end);
            if (at == end) break;
        } else if (closes) {
            depth--;
        } else {
            depth += *at == '{' || *at == '[';
            if (depth > PM_JSON_DEPTH_LIMIT) return pm_fail(err, "%s", pm_json_too_deep);
            continue;
        }
        if (depth > 0) continue;
        *size = (size_t)(at + 1 - text.data);
        return true;
    }
    return !at_end || pm_fail(err, "broken JSON: the file ends inside the value that begins here. "
                                   "It is truncated, or a quote or a bracket is missing.");
}

// Takes the array's own brackets and commas; `*taken` is false if a value begins here.
static bool take_punctuation(json_cutter *self, char byte, bool *taken, pm_error *err) {
    array_place place = self->place;
    *taken = true;
    if (byte == '[' && place == OUTSIDE_ARRAY)
        self->place = AFTER_BRACKET;
    else if (byte == ']' && (place == AFTER_BRACKET || place == AFTER_ELEMENT))
        self->place = OUTSIDE_ARRAY;
    else if (byte == ',' && place == AFTER_ELEMENT)
        self->place = AFTER_COMMA;
    else if (place == AFTER_ELEMENT)
        return pm_fail(err, "broken JSON: expected a comma or ] after the array's element");
    else if (byte == ',' || byte == ']' || byte == '}')
        return pm_fail(err, "broken JSON: expected a value, found %c", byte);
    else
        *taken = false;
    return true;
}

static bool cut_values(pm_cutter *cutter, pm_record_batch *batch, bool at_end, pm_error *err) {
    json_cutter *self = (json_cutter *)cutter;
    while (cutter->used < batch->text.size) {
        pm_view rest = {batch->text.data + cutter->used, batch->text.size - cutter->used};
        size_t size = pm_json_is_space(rest.data[0]) ? 1 : pm_mark_bytes(rest);
        bool taken = size > 0;
        if (!taken && !at_end && rest.size < strlen(PM_BYTE_ORDER_MARK)) return true;
        if (!taken) {
            if (!take_punctuation(self, rest.data[0], &taken, err)) return false;
            size = 1;
        }
        if (!taken) {
            if (!measure_value(rest, at_end, &size, err)) return false;
            if (size == 0) return true;
            if (!pm_batch_add_record(batch, cutter->used, size, cutter->line, err)) return false;
            if (self->place != OUTSIDE_ARRAY) self->place = AFTER_ELEMENT;
        }
        cutter->line += pm_count_newlines(rest.data, size);
        cutter->used += size;
    }
    return !at_end || self->place == OUTSIDE_ARRAY ||
           pm_fail(err, "broken JSON: the file ends before its array does. It is truncated.");
}

bool pm_cut_json(pm_feed *feed, pm_stream *stream, pm_record_format format, pm_error *err) {
    json_cutter self = {{format == PM_FORMAT_JSONL ? pm_cut_lines : cut_values, format,
                         "Write its documents as records of their own, one a line.", .line = 1},
                        OUTSIDE_ARRAY};
    return pm_run_cutter(&self.cutter, feed, stream, err);
}
