// Shows a store's first masked document, since people check their masks by looking.
#pragma once

#include "ingest/tokenizer/tokenizer.h"

// Appends lines for standard output; none if no document has a mask, or `tokenizer` is NULL.
bool pm_sample_store(const char *path, const pm_tokenizer *tokenizer, pm_buffer *lines,
                     pm_error *err);
