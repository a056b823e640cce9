// Opens a pack store and reads one pack, trusting nothing in it.
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "schema/blobs.h"
#include "schema/packs_private.h"

bool pm_fail_pack(const pm_packs *packs, int64_t id, const char *fault, pm_error *err) {
    return pm_fail_damaged(packs->database, err, "pack %lld %s", (long long)id, fault);
}

static bool totals_are_possible(const pm_split_totals *totals, int64_t pack_length) {
    return totals->packs >= 0 && totals->packs <= UINT32_MAX && totals->chains >= 0 &&
           totals->chains <= totals->packs && (totals->chains > 0) == (totals->packs > 0) &&
           totals->documents >= 0 && totals->documents <= totals->segments &&
           totals->packs <= totals->segments && totals->segments <= totals->tokens &&
           totals->tokens <= totals->packs * pack_length && totals->targets >= 0 &&
           totals->targets <= totals->tokens;
}

static bool read_totals(pm_packs *packs, pm_split split, pm_error *err) {
    static const char sql[] =
        "SELECT packs, chains, segments, tokens, targets, documents FROM splits WHERE split = ?";
    pm_split_totals *totals = &packs->info.splits[split];
    if (!pm_database_numbers(
            packs->database, sql, PM_VALUES(pm_text(pm_split_names[split])),
            PM_COLUMNS(pm_int_column(&totals->packs), pm_int_column(&totals->chains),
                       pm_int_column(&totals->segments), pm_int_column(&totals->tokens),
                       pm_int_column(&totals->targets), pm_int_column(&totals->documents)),
            err))
        return false;
    return totals_are_possible(totals, packs->info.pack_length) ||
           pm_fail_damaged(packs->database, err, "the totals of split '%s' are impossible",
                           pm_split_names[split]);
}

static bool read_info(pm_packs *packs, bool light, pm_error *err) {
    pm_database *database = packs->database;
    pm_packs_info *info = &packs->info;
    return pm_meta_int(database, "length", 1, PM_MAX_PACK_LENGTH, &info->pack_length, err) &&
           pm_meta_int(database, "longest_document", 1, INT32_MAX, &info->longest_document, err) &&
           pm_meta_digest(database, "fingerprint", info->fingerprint, err) &&
           read_totals(packs, PM_SPLIT_TRAIN, err) && read_totals(packs, PM_SPLIT_VAL, err) &&
           (light ? pm_database_execute(database, "PRAGMA cache_size = -256", err) &&
                        pm_database_load_tokenizer_ids(database, &info->tokenizer, err)
                  : pm_database_load_tokenizer(database, &info->tokenizer, err));
}

static bool prepare_reads(pm_packs *packs, pm_error *err) {
    static const char pack_sql[] =
        "SELECT split, tokens, targets, chain_id, segments, checksum FROM packs WHERE id = ?";
    static const char segments_sql[] = "SELECT start, length, document_id, document_start, carried"
                                       " FROM segments WHERE pack_id = ? ORDER BY start";
    static const char tokens_sql[] = "SELECT tokens, mask FROM pack_tokens WHERE pack_id = ?";
    packs->select_pack = pm_database_prepare(packs->database, pack_sql, err);
    packs->select_segments = pm_database_prepare(packs->database, segments_sql, err);
    packs->select_tokens = pm_database_prepare(packs->database, tokens_sql, err);
    return packs->select_pack && packs->select_segments && packs->select_tokens;
}

static pm_packs *open_packs(const char *path, bool light, pm_error *err) {
    pm_packs *packs = pm_allocate(1, sizeof *packs, err);
    if (!packs) return NULL;
    packs->database = pm_database_open(path, PM_STORE_PACKS, err);
    if (packs->database && read_info(packs, light, err) && prepare_reads(packs, err)) return packs;
    pm_packs_close(packs);
    return NULL;
}

pm_packs *pm_packs_open(const char *path, pm_error *err) {
    return open_packs(path, false, err);
}

pm_packs *pm_packs_open_light(const char *path, pm_error *err) {
    return open_packs(path, true, err);
}

void pm_packs_close(pm_packs *packs) {
    if (!packs) return;
    pm_database_close(packs->database);
    pm_tokenizer_record_free(&packs->info.tokenizer);
    free(packs->segments);
    free(packs);
}

const pm_packs_info *pm_packs_about(const pm_packs *packs) {
    return &packs->info;
}

int64_t pm_packs_count(const pm_packs *packs) {
    return packs->info.splits[PM_SPLIT_TRAIN].packs + packs->info.splits[PM_SPLIT_VAL].packs;
}

static bool fail_reading(int64_t id, pm_error *err) {
    return pm_fail_at(err, "reading pack %lld", (long long)id);
}

static bool read_one_row(pm_packs *packs, pm_statement *select, int64_t id,
                         const pm_column *columns, pm_error *err) {
    if (!pm_statement_start(select, PM_VALUES(pm_int(id)), err)) return fail_reading(id, err);
    pm_row row = pm_statement_next(select, columns, err);
    if (row == PM_NO_ROW) return pm_fail_pack(packs, id, "is missing", err);
    return row == PM_ROW || fail_reading(id, err);
}

static bool read_pack_row(pm_packs *packs, pm_pack *pack, pm_error *err) {
    const char *split = "";
    int64_t checksum = 0;
    if (!read_one_row(packs, packs->select_pack, pack->id,
                      PM_COLUMNS(pm_text_column(&split), pm_int_column(&pack->token_count),
                                 pm_int_column(&pack->target_count), pm_int_column(&pack->chain_id),
                                 pm_int_column(&pack->segment_count), pm_int_column(&checksum)),
                      err))
        return false;
    pack->checksum = (uint64_t)checksum;
    pack->split =
        pack->id <= packs->info.splits[PM_SPLIT_TRAIN].packs ? PM_SPLIT_TRAIN : PM_SPLIT_VAL;
    if (strcmp(split, pm_split_names[pack->split]) != 0)
        return pm_fail_pack(packs, pack->id, "is in the wrong split", err);
    return (pack->token_count >= 1 && pack->token_count <= packs->info.pack_length) ||
           pm_fail_pack(packs, pack->id, "has an impossible number of tokens", err);
}

static bool segment_fits(const pm_packs *packs, const pm_pack *pack, const pm_segment *segment,
                         int64_t start) {
    if (segment->start != start || segment->length < 1 ||
        segment->length > pack->token_count - start || segment->document_id < 1 ||
        segment->document_start < 0 || segment->document_start > INT32_MAX - segment->length)
        return false;
    if (segment->carried == 0) return segment->length <= packs->info.longest_document;
    return segment->carried == 1 && start == 0 &&
           segment->document_start + segment->length <= packs->info.longest_document;
}

static bool read_segments(pm_packs *packs, pm_pack *pack, pm_error *err) {
    pm_segment segment = {0};
    const pm_column *columns =
        PM_COLUMNS(pm_int_column(&segment.start), pm_int_column(&segment.length),
                   pm_int_column(&segment.document_id), pm_int_column(&segment.document_start),
                   pm_int_column(&segment.carried));
    if (!pm_statement_start(packs->select_segments, PM_VALUES(pm_int(pack->id)), err)) return false;
    int64_t count = 0, end = 0;
    pm_row row;
    while ((row = pm_statement_next(packs->select_segments, columns, err)) == PM_ROW &&
           segment_fits(packs, pack, &segment, end)) {
        if (!pm_reserve(&packs->segments, &packs->segment_capacity, (size_t)count + 1,
                        sizeof segment, err))
            return false;
        packs->segments[count++] = segment;
        end += segment.length;
    }
    if (row == PM_ROW_FAILED) return fail_reading(pack->id, err);
    pack->segments = packs->segments;
    return (row == PM_NO_ROW && end == pack->token_count && count == pack->segment_count) ||
           pm_fail_pack(packs, pack->id, "has boundaries that do not add up", err);
}

static bool read_tokens(pm_packs *packs, pm_pack *pack, pm_error *err) {
    int32_t vocab_size = packs->info.tokenizer.vocab_size;
    int token_bytes = pm_token_bytes(vocab_size);
    size_t count = (size_t)pack->token_count;
    pm_bytes tokens = {0}, mask = {0};
    if (!read_one_row(packs, packs->select_tokens, pack->id,
                      PM_COLUMNS(pm_blob_column(&tokens), pm_or_null(pm_blob_column(&mask))), err))
        return false;
    if (tokens.size != count * (size_t)token_bytes ||
        (mask.data && mask.size != pm_mask_bytes(count)))
        return pm_fail_pack(packs, pack->id, "has a blob of the wrong size", err);
    pack->tokens = tokens.data;
    pack->mask = mask.data;
    if (pm_pack_checksum(pack, token_bytes) != pack->checksum)
        return pm_fail_pack(packs, pack->id, "fails its checksum", err);
    if (!pm_tokens_are_valid(pack->tokens, count, vocab_size))
        return pm_fail_pack(packs, pack->id, "has a token outside the vocabulary", err);
    return pm_pack_count_targets(pack) == pack->target_count ||
           pm_fail_pack(packs, pack->id, "has the wrong number of targets", err);
}

bool pm_packs_read_pack(pm_packs *packs, int64_t id, pm_pack *pack, pm_error *err) {
    *pack = (pm_pack){.id = id};
    if (id < 1 || id > pm_packs_count(packs))
        return pm_fail(err, "%s: there is no pack %lld; its packs are 1 to %lld",
                       pm_database_path(packs->database), (long long)id,
                       (long long)pm_packs_count(packs));
    return read_pack_row(packs, pack, err) && read_segments(packs, pack, err) &&
           read_tokens(packs, pack, err);
}

bool pm_pack_follows(const pm_pack *pack, int64_t chain_id, const pm_segment *before) {
    const pm_segment *first = &pack->segments[0];
    if (pack->chain_id == pack->id) return !pm_segment_continues(first);
    return pack->chain_id == chain_id && before->carried && first->carried &&
           first->document_id == before->document_id &&
           first->document_start == before->document_start + before->length;
}
