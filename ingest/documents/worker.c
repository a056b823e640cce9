#include <stdlib.h>

#include "common/utf8.h"
#include "ingest/documents/ids.h"
#include "ingest/documents/worker_private.h"
#include "ingest/records/cutters.h"
#include "ingest/records/table.h"
#include "ingest/sources/charset.h"
#include "schema/blobs.h"

// After a batch of this size the scratch space is given back, so that one huge record on each
// thread does not add up.
enum { HUGE_BATCH_BYTES = 8 * PM_BATCH_BYTES };

pm_worker *pm_worker_new(const pm_document_rules *rules, pm_error *err) {
    pm_worker *worker = pm_allocate(1, sizeof *worker, err);
    if (worker) *worker = (pm_worker){.rules = rules, .wanted = pm_fields_wanted(rules->settings)};
    return worker;
}

static void free_scratch(pm_worker *worker) {
    pm_encoder_free(worker->encoder);
    pm_json_tree_free(&worker->tree);
    free((void *)worker->values.nodes);
    pm_conversation_free(worker->conversation);
    pm_tokens_free(&worker->tokens);
    pm_buffer_free(&worker->prompt.copy);
    pm_buffer_free(&worker->text.copy);
    pm_buffer_free(&worker->mask);
    pm_buffer_free(&worker->starts);
    pm_buffer_free(&worker->mended);
    *worker = (pm_worker){.rules = worker->rules, .wanted = worker->wanted};
}

void pm_worker_free(pm_worker *worker) {
    if (worker) free_scratch(worker);
    free(worker);
}

// ---- Documents

bool pm_worker_count_empty(pm_worker *worker) {
    worker->batch->tallies[PM_TALLY_EMPTY]++;
    return true;
}

// Adds `length` of `tokens` to the batch. `mask` is empty, or has a byte for each token.
static bool keep_tokens(pm_worker *worker, size_t first, size_t length, pm_error *err) {
    pm_record_batch *batch = worker->batch;
    if (length == 0) return pm_worker_count_empty(worker);
    const int32_t *ids = worker->tokens.ids + first;
    int token_bytes = pm_token_bytes(worker->rules->record.vocab_size);
    bool masked = worker->mask.size > 0 && memchr(worker->mask.data + first, 0, length);
    const uint8_t *mask = masked ? (const uint8_t *)worker->mask.data + first : NULL;
    pm_batch_document document = {worker->line,
                                  pm_hash_document(ids, mask, length),
                                  length,
                                  batch->blobs.size,
                                  batch->masks.size,
                                  masked};
    size_t blobs_end = document.blob_start + length * (size_t)token_bytes;
    if (!pm_reserve(&batch->blobs.data, &batch->blobs.capacity, blobs_end, 1, err) ||
        !pm_reserve(&batch->documents, &batch->document_capacity, batch->document_count + 1,
                    sizeof document, err) ||
        (masked && !pm_buffer_append(&batch->masks, mask, length, err)))
        return false;
    pm_encode_tokens(ids, length, token_bytes, batch->blobs.data + batch->blobs.size);
    batch->blobs.size = blobs_end;
    batch->documents[batch->document_count++] = document;
    return true;
}

bool pm_worker_keep_document(pm_worker *worker, pm_error *err) {
    worker->batch->tallies[PM_TALLY_SPECIAL_SPELLINGS] += pm_encoder_take_specials(worker->encoder);
    return keep_tokens(worker, 0, worker->tokens.count, err);
}

// `prompt` may be NULL.
static bool add_text(pm_worker *worker, const pm_view *prompt, pm_view text, pm_error *err) {
    if (text.size == 0) return pm_worker_count_empty(worker);
    if (!worker->encoder)
        return pm_fail_record(err,
                              "this is text, but --vocab-size takes only ids. Give --tokenizer.");
    worker->batch->tallies[PM_TALLY_TEXT_BYTES] +=
        (int64_t)(text.size + (prompt ? prompt->size : 0));
    return pm_encode_document(worker->rules, worker->encoder, prompt, text, &worker->tokens,
                              &worker->mask, err) &&
           pm_worker_keep_document(worker, err);
}

// Adds to the prompt or the text, whichever the wanted field `which` is a part of.
static bool join_part(pm_worker *worker, size_t which, pm_view part, pm_error *err) {
    worker->batch->fields_found |= INT64_C(1) << which;
    return pm_join_part(which < worker->wanted.prompt_count ? &worker->prompt : &worker->text, part,
                        err);
}

static bool add_joined(pm_worker *worker, pm_error *err) {
    if (worker->conversation) return pm_worker_add_exchange(worker, err);
    const pm_view *prompt = worker->wanted.prompt_count > 0 ? &worker->prompt.text : NULL;
    return add_text(worker, prompt, worker->text.text, err);
}

// ---- JSON records

static bool add_ids(pm_worker *worker, pm_node *record, pm_node *list, pm_error *err) {
    const pm_document_rules *rules = worker->rules;
    if (list->type == PM_NODE_NULL) return pm_worker_count_empty(worker);
    if (!rules->settings->tokenizer && rules->settings->vocab_size == 0)
        return pm_fail_record(err, "the record holds token ids. Give the --tokenizer that made "
                                   "them, or --vocab-size; or name its text with --field.");
    if (!pm_read_ids(&worker->tree, record, list, rules->record.vocab_size, &worker->tokens,
                     &worker->mask, &worker->starts, err))
        return false;
    const char *starts = worker->starts.data;
    size_t count = worker->tokens.count, first = 0;
    for (const char *next;
         count > 0 && (next = memchr(starts + first + 1, 1, count - first - 1));) {
        if (!keep_tokens(worker, first, (size_t)(next - starts) - first, err)) return false;
        first = (size_t)(next - starts);
    }
    return keep_tokens(worker, first, count - first, err);
}

bool pm_worker_read_text(pm_worker *worker, pm_node *node, const char *path, pm_view *text,
                         pm_error *err) {
    *text = node->type == PM_NODE_STRING ? pm_node_text(&worker->tree, node) : pm_view_of("");
    if (node->type == PM_NODE_STRING || node->type == PM_NODE_NULL) return true;
    const char *advice = "";
    if (node->type == PM_NODE_LIST)
        advice = ". Write [] after it for its items, or try --chat chatml.";
    if (node->type == PM_NODE_OBJECT) advice = ". Name a field within it, after a dot.";
    return pm_fail_record(err, "the field \"%s\" is %s, not text%s", path, pm_node_describe(node),
                          advice);
}

bool pm_worker_find_wanted(pm_worker *worker, pm_node *record, size_t which, pm_error *err) {
    return pm_find_field(&worker->tree, record, worker->wanted.names[which],
                         worker->wanted.options[which], &worker->values, err);
}

static bool add_field_values(pm_worker *worker, pm_node *record, pm_error *err) {
    if (!pm_worker_find_wanted(worker, record, 0, err)) return false;
    if (worker->values.count == 0) return pm_worker_count_empty(worker);
    for (size_t i = 0; i < worker->values.count; i++) {
        pm_node *node = worker->values.nodes[i];
        pm_view text;
        bool ok = false;
        if (node->type == PM_NODE_LIST && node->nodes == 1)
            ok = pm_worker_count_empty(worker);
        else if (node->type == PM_NODE_LIST && node[1].type == PM_NODE_NUMBER)
            ok = add_ids(worker, NULL, node, err);
        else
            ok = pm_worker_read_text(worker, node, worker->wanted.names[0], &text, err) &&
                 add_text(worker, NULL, text, err);
        if (!ok) return false;
    }
    return true;
}

bool pm_worker_join_fields(pm_worker *worker, pm_node *record, size_t first, size_t end,
                           pm_error *err) {
    const pm_wanted_fields *wanted = &worker->wanted;
    const pm_field_values *values = &worker->values;
    bool repeats = end - first > 1, found = false;
    for (size_t which = first; which < end; which++) {
        const char *path = wanted->names[which], *option = wanted->options[which];
        if (!pm_find_field(&worker->tree, record, path, repeats ? NULL : option, &worker->values,
                           err))
            return false;
        if (!repeats && values->count != 1)
            return pm_fail_record(err, "the field \"%s\" gives %zu values, but %s needs one", path,
                                  values->count, option);
        for (size_t i = 0; i < values->count; i++) {
            pm_view part;
            if (!pm_worker_read_text(worker, values->nodes[i], path, &part, err) ||
                !join_part(worker, which, part, err))
                return false;
            found = true;
        }
    }
    return found || first == end || pm_worker_find_wanted(worker, record, first, err);
}

// Fills the worker's `prompt` and `text`.
static bool read_joined(pm_worker *worker, pm_node *record, pm_error *err) {
    const pm_wanted_fields *wanted = &worker->wanted;
    worker->prompt.text.size = worker->text.text.size = 0;
    return pm_worker_join_fields(worker, record, 0, wanted->prompt_count, err) &&
           pm_worker_join_fields(worker, record, wanted->prompt_count, wanted->count, err);
}

// ---- Records of any format

static bool add_json_record(pm_worker *worker, pm_node *record, pm_error *err) {
    const pm_ingest_settings *settings = worker->rules->settings;
    if (settings->chat_choice) return pm_worker_add_conversations(worker, record, err);
    if (worker->wanted.count > 1)
        return read_joined(worker, record, err) && add_joined(worker, err);
    if (record->type == PM_NODE_STRING && settings->fields.count == 0)
        return add_text(worker, NULL, pm_node_text(&worker->tree, record), err);
    pm_node *ids = pm_takes_ids(settings)
                       ? pm_node_member(&worker->tree, record, pm_view_of(PM_IDS_FIELD))
                       : NULL;
    return ids ? add_ids(worker, record, ids, err) : add_field_values(worker, record, err);
}

// What a bad record is rolled back to.
typedef struct {
    size_t documents;
    int64_t tallies[PM_TALLY_KINDS];
} batch_mark;

static batch_mark mark_batch(const pm_record_batch *batch) {
    batch_mark mark = {.documents = batch->document_count};
    memcpy(mark.tallies, batch->tallies, sizeof mark.tallies);
    return mark;
}

// Turns the fault in `err` into a reject, if it is the record's.
static bool reject(pm_worker *worker, batch_mark mark, pm_error *err) {
    pm_record_batch *batch = worker->batch;
    if (!pm_is_record_fault(err)) return false;
    batch->document_count = mark.documents;
    memcpy(batch->tallies, mark.tallies, sizeof mark.tallies);
    if (worker->encoder) pm_encoder_take_specials(worker->encoder);
    return pm_batch_add_reject(batch, worker->line, err->message, err);
}

// A value that is a list holds records, as a file that is one array does.
static bool add_json_value(pm_worker *worker, pm_error *err) {
    pm_node *root = worker->tree.nodes;
    pm_node *record = root->type == PM_NODE_LIST ? root + 1 : root;
    for (; record < pm_node_after(root); record = pm_node_after(record)) {
        batch_mark mark = mark_batch(worker->batch);
        if (add_json_record(worker, record, err))
            pm_list_unused_keys(&worker->tree, record, &worker->batch->unused_keys);
        else if (!reject(worker, mark, err))
            return false;
    }
    return true;
}

// Several values share a line where files with no last newline were joined.
static bool add_json(pm_worker *worker, char *text, size_t size, pm_error *err) {
    for (size_t position = 0; position < size;) {
        size_t start = position;
        position += pm_json_is_space(text[position])
                        ? 1
                        : pm_mark_bytes((pm_view){text + position, size - position});
        if (position > start) continue;
        if (!pm_json_tree_parse(&worker->tree, text, size, &position, err)) {
            worker->line += pm_count_newlines(text + start, position - start);
            return reject(worker, mark_batch(worker->batch), err);
        }
        if (!add_json_value(worker, err)) return false;
    }
    return true;
}

static bool add_row(pm_worker *worker, char *row, size_t size, pm_error *err) {
    pm_view cells[PM_MOST_FIELDS];
    size_t count = worker->wanted.count;
    bool blank = false;
    if (!pm_read_row(row, size, &worker->batch->table, count, cells, &blank, err)) return false;
    if (blank) return pm_worker_count_empty(worker);
    worker->prompt.text.size = worker->text.text.size = 0;
    for (size_t which = 0; which < count; which++) {
        if (!join_part(worker, which, cells[which], err)) return false;
    }
    return add_joined(worker, err);
}

static bool add_record(pm_worker *worker, const pm_record *record, pm_error *err) {
    pm_record_batch *batch = worker->batch;
    char *text = batch->text.data + record->start;
    size_t size = record->size;
    worker->line = record->line;
    if (!pm_is_utf8(text, size)) {
        worker->mended.size = 0;
        if (!pm_mend_utf8((pm_view){text, size}, &worker->mended,
                          &batch->tallies[PM_TALLY_INVALID_UTF8], err))
            return false;
        text = worker->mended.data;
        size = worker->mended.size;
    }
    if (pm_is_plain_text(batch->format)) return add_text(worker, NULL, (pm_view){text, size}, err);
    if (batch->format != PM_FORMAT_CSV && batch->format != PM_FORMAT_TSV)
        return add_json(worker, text, size, err);
    batch_mark mark = mark_batch(batch);
    return add_row(worker, text, size, err) || reject(worker, mark, err);
}

bool pm_worker_run(pm_worker *worker, pm_record_batch *batch, pm_error *err) {
    const pm_document_rules *rules = worker->rules;
    if (rules->tokenizer && !worker->encoder && batch->record_count > 0) {
        worker->encoder = pm_encoder_new(rules->tokenizer, err);
        if (!worker->encoder) return false;
        if (rules->settings->parse_specials) pm_encoder_parse_specials(worker->encoder);
    }
    if (rules->settings->chat_choice && !worker->conversation) {
        worker->conversation = pm_conversation_new(&rules->chat, err);
        if (!worker->conversation) return false;
    }
    worker->batch = batch;
    worker->tree.lone_surrogates = 0;
    for (size_t i = 0; i < batch->record_count; i++) {
        if (!add_record(worker, &batch->records[i], err))
            return pm_fail_at(err, "%s:%lld", batch->path.data, (long long)worker->line);
        if (batch->reject_count > 0 && !rules->settings->skip_errors) break;
    }
    batch->tallies[PM_TALLY_LONE_SURROGATES] = worker->tree.lone_surrogates;
    if (batch->text.size > HUGE_BATCH_BYTES) free_scratch(worker);
    return true;
}
