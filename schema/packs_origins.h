// Where the documents of a pack store came from, in the order in which its chains give them.
#pragma once

#include "schema/packs.h"

typedef struct {
    int64_t document_id; // the parts of a split document share it
    int64_t source_id;   // from 1 to the number of sources
    int64_t line;
    const char *source; // its path; lasts until the next call
} pm_origin;

// Belongs to its store, which can have one at a time.
typedef struct {
    pm_packs *packs;
    struct pm_statement *select;
    int64_t sources;
} pm_origins;

bool pm_origins_start(pm_packs *packs, pm_split split, pm_origins *origins, pm_error *err);
// One call for each document of pm_chain_data, chain by chain.
bool pm_origins_next(pm_origins *origins, pm_origin *origin, pm_error *err);
