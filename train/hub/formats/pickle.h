// Reads a Python pickle as data. A call becomes a value that describes the call; nothing is run.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

typedef enum {
    PM_PICKLE_OTHER,     // None or a float
    PM_PICKLE_INTEGER,   // booleans too
    PM_PICKLE_TEXT,      // `text`
    PM_PICKLE_SEQUENCE,  // `items`
    PM_PICKLE_DICT,      // `items`: a key, its value, and so on
    PM_PICKLE_GLOBAL,    // `text` is its name, without the module
    PM_PICKLE_CALL,      // `text` is the callee's name; `items` are as a dict's
    PM_PICKLE_REFERENCE, // a persistent id, in `argument`
} pm_pickle_kind;

// Values may be shared, and may form cycles.
typedef struct pm_pickle_value {
    pm_pickle_kind kind;
    int64_t integer;
    const char *text; // points into the pickle; not terminated
    size_t text_size;
    struct pm_pickle_value *argument; // of a call: all its arguments
    struct pm_pickle_value **items;
    size_t count, capacity;
    struct pm_pickle_value *older; // every value, for freeing
} pm_pickle_value;

// Start from {0}, and free it after a failure too.
typedef struct {
    pm_pickle_value *root, *newest;
} pm_pickle;

bool pm_pickle_parse(const char *bytes, size_t size, pm_pickle *pickle, pm_error *err);
void pm_pickle_free(pm_pickle *pickle);

// Each takes NULL for `value`. The item is NULL if it is missing or of another kind.
bool pm_pickle_is(const pm_pickle_value *value, pm_pickle_kind kind, const char *text);
const pm_pickle_value *pm_pickle_item(const pm_pickle_value *sequence, size_t index,
                                      pm_pickle_kind kind);
