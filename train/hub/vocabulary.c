// Whether a store's ids mean to a saved model what they meant when the store was made.
#include <inttypes.h>
#include <string.h>

#include "common/json.h"
#include "common/progress.h"
#include "schema/tokenizer_merge.h"
#include "train/hub/new_rows.h"

enum {
    RELEASED_VOCAB_SIZE = 50277, // GPT-NeoX-20B's, which the state-spaces folders leave out
    MAX_SPARE_ROWS = 1024,       // more than any rounding up of a vocabulary adds
};

// With no tokenizer to compare, the size is all that there is to go by.
static bool check_size(const pm_saved_model *saved, const pm_tokenizer_record *record,
                       const char *store, pm_error *err) {
    int32_t size = saved->tokenizer.vocab_size;
    bool released = saved->original && size == RELEASED_VOCAB_SIZE;
    if (released ? record->vocab_size != size : record->vocab_size + MAX_SPARE_ROWS < size)
        return pm_fail(
            err,
            "%s: its tokenizer, %s, has %d tokens, but %s was made for one of %d. Ingest "
            "again with %s.",
            store, record->name, record->vocab_size, saved->name, size,
            released ? "--tokenizer EleutherAI/gpt-neox-20b" : "the model's tokenizer");
    pm_note("%s has no tokenizer.json; assuming that it is the store's, %s", saved->name,
            record->name);
    return true;
}

bool pm_saved_model_check_tokenizer(const pm_saved_model *saved, const pm_tokenizer_record *record,
                                    const char *store, pm_error *err) {
    const pm_tokenizer_record *own = &saved->tokenizer;
    if (own->json && record->json && strcmp(own->identity, record->identity) != 0)
        return pm_fail(
            err,
            "%s: made with the tokenizer %s, which differs from the model's (%s). Ingest "
            "again with --tokenizer %s.",
            store, record->name, own->name, saved->folder);
    if (record->vocab_size > saved->model.vocabulary)
        return pm_fail(err,
                       "%s: its tokenizer, %s, has %d tokens, but %s knows only %" PRId64
                       ". Ingest again with the model's tokenizer.",
                       store, record->name, record->vocab_size, saved->name,
                       saved->model.vocabulary);
    return own->json || !record->json || check_size(saved, record, store, err);
}

// How many of the store's ids the model knows, if the rest are added tokens; else 0.
static bool count_known_ids(const pm_saved_model *saved, const pm_tokenizer_record *record,
                            int32_t *count, pm_error *err) {
    const pm_tokenizer_record *own = &saved->tokenizer;
    bool may_add = record->json && (own->json ? strcmp(own->identity, record->identity) != 0
                                              : record->vocab_size > own->vocab_size);
    *count = may_add ? own->vocab_size : 0;
    if (may_add && !pm_tokenizer_common_ids(own->json, record->json, count, err)) return false;
    if (*count > saved->model.vocabulary) *count = 0;
    return true;
}

// The id that a post-processor, or a sequence of them, puts before a text; or -1.
static int64_t leading_id(json_object *processor) {
    json_object *parts = pm_json_member(processor, "processors", json_type_array);
    json_object *pair = pm_json_member(processor, "cls", json_type_array);
    json_object *items = pm_json_member(processor, "single", json_type_array);
    json_object *id = pair ? json_object_array_get_idx(pair, 1) : NULL;
    for (size_t i = 0; parts && i < json_object_array_length(parts); i++) {
        int64_t found = leading_id(json_object_array_get_idx(parts, i));
        if (found >= 0) return found;
    }
    if (items) {
        json_object *first =
            pm_json_member(json_object_array_get_idx(items, 0), "SpecialToken", json_type_object);
        json_object *known = pm_json_member(processor, "special_tokens", json_type_object);
        json_object *token = pm_json_member(known, pm_json_text(first, "id", ""), json_type_object);
        json_object *ids = pm_json_member(token, "ids", json_type_array);
        id = ids ? json_object_array_get_idx(ids, 0) : NULL;
    }
    return json_object_is_type(id, json_type_int) ? json_object_get_int64(id) : -1;
}

// Bare ids are taken to begin as the model's own texts do.
static bool find_start_token(const pm_saved_model *saved, int32_t *token, pm_error *err) {
    const char *json = saved->tokenizer.json;
    *token = saved->tokenizer.start_token;
    if (saved->ours || !json) return true;
    json_object *root = pm_json_parse(json, strlen(json), "tokenizer.json", err);
    if (!root) return false;
    int64_t id = leading_id(pm_json_member(root, "post_processor", json_type_object));
    *token = id >= 0 && id < saved->model.vocabulary ? (int32_t)id : -1;
    json_object_put(root);
    return true;
}

bool pm_saved_model_adopt_tokenizer(pm_saved_model *saved, pm_tokenizer_record *record,
                                    const char *store, pm_error *err) {
    int32_t known = 0;
    if (!count_known_ids(saved, record, &known, err) ||
        !(known > 0 ? pm_plan_new_rows(saved, known, record->vocab_size, err)
                    : pm_saved_model_check_tokenizer(saved, record, store, err)))
        return false;
    int32_t added = record->vocab_size - known;
    if (known > 0 && !saved->tokenizer.json)
        pm_note("%s has no tokenizer.json; assuming that the store's, %s, extends it", saved->name,
                record->name);
    if (known > 0)
        pm_note("%s adds %d token%s to the %d of %s; new rows start at the mean of the others",
                store, added, added == 1 ? "" : "s", known, saved->name);
    return (record->json || find_start_token(saved, &record->start_token, err)) &&
           pm_tokenizer_record_complete(record, &saved->tokenizer, err);
}
