#include "schema/packs_origins.h"

#include "schema/packs_private.h"

bool pm_origins_start(pm_packs *packs, pm_split split, pm_origins *origins, pm_error *err) {
    // Outer joins, so that a missing row is damage, and no later document takes its place.
    static const char sql[] =
        "SELECT document_id, source_id, line, path FROM segments"
        " LEFT JOIN documents ON documents.id = document_id"
        " LEFT JOIN sources ON sources.id = source_id"
        " WHERE pack_id BETWEEN ? AND ? AND NOT (carried AND document_start > 0)"
        " ORDER BY pack_id, start";
    int64_t first = split == PM_SPLIT_VAL ? packs->info.splits[PM_SPLIT_TRAIN].packs + 1 : 1;
    int64_t last = first + packs->info.splits[split].packs - 1;
    *origins = (pm_origins){.packs = packs};
    if (!pm_database_numbers(packs->database, "SELECT count(*) FROM sources", NULL,
                             PM_COLUMNS(pm_int_column(&origins->sources)), err))
        return false;
    origins->select =
        pm_database_query(packs->database, sql, PM_VALUES(pm_int(first), pm_int(last)), err);
    return origins->select != NULL;
}

bool pm_origins_next(pm_origins *origins, pm_origin *origin, pm_error *err) {
    pm_row row = pm_statement_next(
        origins->select,
        PM_COLUMNS(pm_int_column(&origin->document_id), pm_int_column(&origin->source_id),
                   pm_int_column(&origin->line), pm_text_column(&origin->source)),
        err);
    if (row == PM_ROW_FAILED) return false;
    return (row == PM_ROW && origin->source_id >= 1 && origin->source_id <= origins->sources) ||
           pm_fail_damaged(origins->packs->database, err, "a document has no source");
}
