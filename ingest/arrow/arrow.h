// Reads Arrow's IPC formats: the stream, which `datasets` writes, and the file, also called Feather
// version 2. Both are read front to back, holding the wanted columns of one batch at a time.
//
// Neither Debian 12 nor conda-forge packages a C library for this, and Arrow's own C++ library
// brings dozens of other packages with it.
#pragma once

#include "ingest/columns/columns.h"
#include "ingest/sources/stream.h"

bool pm_is_arrow(pm_view head);

// Once its rows have ended, `stream` stands at what follows, which may be another Arrow stream.
// A batch whose wanted columns take over `batch_limit_bytes` is an error.
pm_column_file *pm_arrow_open(pm_stream *stream, int64_t batch_limit_bytes, pm_error *err);
