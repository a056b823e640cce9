// Decides how a file's records are written, or that it is no data.
#pragma once

#include "ingest/settings.h"
#include "ingest/sources/stream.h"

enum { PM_HEAD_BYTES = 64 << 10 }; // decisions rest on this much and no more

extern const char *const pm_format_names[]; // by pm_record_format; ends with NULL
extern const char *const pm_quotes_names[]; // by pm_quotes

typedef struct {
    pm_record_format format;
    const char *passed_over; // why the file is not read; or NULL
} pm_format_choice;

extern const char pm_not_named_as_data[]; // the reason for a file that could be read as text

bool pm_is_parquet(pm_view head);

// `head` is UTF-8, with no byte-order mark. A file that was `named` by the user is never passed
// over, and nor is one whose name promises data: if its content is something else, that is an
// error.
bool pm_choose_format(const pm_ingest_settings *settings, pm_view name, bool named, pm_view head,
                      pm_format_choice *choice, pm_error *err);
