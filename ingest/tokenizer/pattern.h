// Runs the Oniguruma patterns of a tokenizer.json on PCRE2. Where the two would differ, the pattern
// is translated or refused.
#pragma once

#include "common/error.h"
#include "ingest/tokenizer/piece.h"

typedef struct pm_pattern pm_pattern; // never changes, so threads may share it
typedef struct pm_matcher pm_matcher; // one thread's state, for any pattern

// A `literal` source matches only itself. A pattern that can match nothing at all is refused.
pm_pattern *pm_pattern_compile(const char *source, size_t size, bool literal, pm_error *err);
void pm_pattern_free(pm_pattern *pattern); // takes NULL

pm_matcher *pm_matcher_new(pm_error *err);
void pm_matcher_free(pm_matcher *matcher); // takes NULL

typedef struct {
    size_t start, end;
} pm_match;

// The first match from `position` on; without one, an empty match at the piece's end.
// Reaching one of PCRE2's limits is an error.
bool pm_pattern_find(const pm_pattern *pattern, pm_matcher *matcher, const pm_text_piece *piece,
                     size_t position, pm_match *match, pm_error *err);
