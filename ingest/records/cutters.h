// Cuts a source into batches of whole records. This is the reader's serial work, so a cutter only
// finds where records end, and leaves their content to the workers.
#pragma once

#include "ingest/feed.h"
#include "ingest/sources/stream.h"

// Each sends at least one batch, and reads the stream to its end.
bool pm_cut_text(pm_feed *feed, pm_stream *stream, pm_record_format format, pm_error *err);
bool pm_cut_json(pm_feed *feed, pm_stream *stream, pm_record_format format, pm_error *err);
bool pm_cut_table(pm_feed *feed, pm_stream *stream, pm_record_format format, pm_error *err);
bool pm_cut_fasta(pm_feed *feed, pm_stream *stream, pm_error *err);
bool pm_cut_parquet(pm_feed *feed, pm_stream *stream, pm_error *err);
bool pm_cut_arrow(pm_feed *feed, pm_stream *stream, pm_error *err);

// ---- For the cutters themselves

typedef struct pm_cutter pm_cutter;

// The first member of each kind of cutter.
struct pm_cutter {
    // Adds the whole records in the batch's text, moving `used` and `line` past them. At the end of
    // the source it is called until it has used all, or has failed.
    bool (*cut)(pm_cutter *cutter, pm_record_batch *batch, bool at_end, pm_error *err);
    pm_record_format format;
    const char *too_long_hint;
    size_t used;
    int64_t line;
};

bool pm_run_cutter(pm_cutter *cutter, pm_feed *feed, pm_stream *stream, pm_error *err);
bool pm_cut_lines(pm_cutter *cutter, pm_record_batch *batch, bool at_end, pm_error *err);

int64_t pm_count_newlines(const char *text, size_t size);
bool pm_is_blank(pm_view text);
