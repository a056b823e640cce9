#include "schema/tokenizer_record.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/json.h"
#include "common/memory.h"

// A sum, so that ids without a token, such as a padded vocabulary's spare rows, change nothing.
void pm_vocabulary_identity(const char *const *spellings, size_t count, char identity[33]) {
    uint64_t high = 0, low = 0;
    for (size_t id = 0; id < count; id++) {
        if (!spellings[id]) continue;
        XXH128_hash_t hash = XXH3_128bits_withSeed(spellings[id], strlen(spellings[id]), id);
        high += hash.high64;
        low += hash.low64;
    }
    (void)snprintf(identity, 33, "%016" PRIx64 "%016" PRIx64, high, low);
}

typedef struct {
    const char **items;
    size_t count, capacity;
    size_t model_count; // without the added tokens
} spelling_list;

static bool set_spelling(spelling_list *list, int64_t id, const char *spelling, pm_error *err) {
    if (id < 0 || id >= PM_MAX_TOKENIZER_IDS || !spelling)
        return pm_fail(err, "tokenizer.json: a token lacks its spelling, or an id from 0 to %d",
                       PM_MAX_TOKENIZER_IDS - 1);
    if (!pm_reserve((void *)&list->items, &list->capacity, (size_t)id + 1, sizeof(char *), err))
        return false;
    while (list->count <= (size_t)id) list->items[list->count++] = NULL;
    list->items[id] = spelling;
    return true;
}

static bool list_spellings(json_object *root, spelling_list *list, pm_error *err) {
    json_object *model = pm_json_member(root, "model", json_type_object);
    json_object *vocab = pm_json_member(model, "vocab", json_type_object);
    if (!vocab) return pm_fail(err, "tokenizer.json: no BPE vocabulary under model.vocab");
    json_object_object_foreach(vocab, spelling, id) {
        int64_t number = json_object_is_type(id, json_type_int) ? json_object_get_int64(id) : -1;
        if (!set_spelling(list, number, spelling, err)) return false;
    }
    list->model_count = list->count;
    json_object *added = pm_json_member(root, "added_tokens", json_type_array);
    for (size_t i = 0; added && i < json_object_array_length(added); i++) {
        json_object *token = json_object_array_get_idx(added, i);
        const char *content = pm_json_text(token, "content", NULL);
        if (!set_spelling(list, pm_json_int(token, "id", -1), content, err)) return false;
    }
    return true;
}

// The spellings point into `*root`.
static bool read_spellings(const char *json, json_object **root, spelling_list *list,
                           pm_error *err) {
    *root = pm_json_parse(json, strlen(json), "tokenizer.json", err);
    return *root && list_spellings(*root, list, err);
}

bool pm_tokenizer_identity(const char *json, char identity[33], pm_error *err) {
    spelling_list list = {0};
    json_object *root = NULL;
    bool ok = read_spellings(json, &root, &list, err);
    if (ok) pm_vocabulary_identity(list.items, list.count, identity);
    free((void *)list.items);
    json_object_put(root);
    return ok;
}

static bool begins_with(const spelling_list *list, const spelling_list *start) {
    char identities[2][33];
    if (list->count < start->count) return false;
    pm_vocabulary_identity(list->items, start->count, identities[0]);
    pm_vocabulary_identity(start->items, start->count, identities[1]);
    return strcmp(identities[0], identities[1]) == 0;
}

bool pm_tokenizer_common_ids(const char *base, const char *json, int32_t *count, pm_error *err) {
    spelling_list known = {0}, all = {0};
    json_object *base_root = NULL, *root = NULL;
    bool ok = (!base || read_spellings(base, &base_root, &known, err)) &&
              read_spellings(json, &root, &all, err);
    if (ok && base) *count = begins_with(&all, &known) ? (int32_t)known.count : 0;
    if (ok && !base && all.model_count > (size_t)*count) *count = 0;
    free((void *)known.items);
    free((void *)all.items);
    json_object_put(base_root);
    json_object_put(root);
    return ok;
}

static bool copy_text(char **to, const char *from, pm_error *err) {
    pm_buffer copy = {0};
    if (from && !pm_buffer_append(&copy, from, strlen(from), err)) return false;
    *to = copy.data;
    return true;
}

bool pm_tokenizer_record_copy(pm_tokenizer_record *to, const pm_tokenizer_record *from,
                              pm_error *err) {
    *to = *from;
    to->name = to->json = to->config_json = to->chat_style = NULL;
    bool ok = copy_text(&to->name, from->name, err) && copy_text(&to->json, from->json, err) &&
              copy_text(&to->config_json, from->config_json, err) &&
              copy_text(&to->chat_style, from->chat_style, err);
    if (!ok) pm_tokenizer_record_free(to);
    return ok;
}

void pm_tokenizer_record_free(pm_tokenizer_record *record) {
    free(record->name);
    free(record->json);
    free(record->config_json);
    free(record->chat_style);
    *record = (pm_tokenizer_record){.start_token = -1, .end_token = -1};
}
