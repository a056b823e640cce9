// An Arrow file's tree of fields, and how each lays out its values.
#pragma once

#include "common/memory.h"
#include "ingest/arrow/flatbuffer.h"

typedef enum {
    PM_ARROW_UNREADABLE, // all that is known is how many buffers to step over
    PM_ARROW_NULL,
    PM_ARROW_BOOLEAN,
    PM_ARROW_INTEGER,
    PM_ARROW_REAL,
    PM_ARROW_STRING,
    PM_ARROW_STRING_VIEW,
    PM_ARROW_LIST,
    PM_ARROW_FIXED_LIST,
    PM_ARROW_STRUCT,
} pm_arrow_layout;

// Fields lie in depth-first order: a field's first child follows it. One that is dictionary-encoded
// is an integer, whose only child is the field of the dictionary's values.
typedef struct {
    const char *name, *type_name;
    pm_arrow_layout layout;
    size_t buffer_count; // in a batch; a view has more, as many as the batch says
    size_t width;        // the bytes of a number or of an offset; the items of a fixed list
    bool is_signed, is_binary, is_json, is_indices;
    uint64_t dictionary_id;
    size_t end; // the field after its last descendant
} pm_arrow_field;

// Start from {0}, and free `fields`. Their names lie in the message that they were read from.
typedef struct {
    pm_arrow_field *fields;
    size_t count, capacity;
} pm_arrow_schema;

bool pm_arrow_read_schema(pm_fb_table table, pm_arrow_schema *schema, pm_error *err);

bool pm_fail_arrow(pm_error *err, const char *what);
