// Values as text, as Python's str and json.dumps spell them.
#pragma once

#include "ingest/template/text.h"

pm_datum jinja_to_text(jinja *vm, pm_datum value);

typedef struct {
    pm_datum indent; // a text, or absent for one line
    pm_datum item_separator, key_separator;
    bool ascii, sort_keys;
} jinja_json_style;

pm_datum jinja_to_json(jinja *vm, pm_datum value, const jinja_json_style *style);
