// Adds special tokens to a tokenizer.json, as `add_special_tokens` does in Hugging Face's library.
#include <stdlib.h>
#include <string.h>

#include "common/json.h"
#include "common/utf8.h"
#include "ingest/tokenizer/tokenizer_private.h"

static size_t find_listed(json_object *added, const char *spelling) {
    size_t index = 0, count = json_object_array_length(added);
    while (index < count &&
           strcmp(pm_json_text(json_object_array_get_idx(added, index), "content", ""), spelling) !=
               0)
        index++;
    return index;
}

static json_object *describe_token(const char *spelling, int32_t id, pm_error *err) {
    static const char *const cleared[] = {"single_word", "lstrip", "rstrip", "normalized"};
    pm_json_writer writer = {0};
    pm_json_open_object(&writer, NULL);
    pm_json_put_int(&writer, "id", id);
    pm_json_put_text(&writer, "content", spelling);
    for (size_t i = 0; i < PM_COUNT(cleared); i++) pm_json_put_bool(&writer, cleared[i], false);
    pm_json_put_bool(&writer, "special", true);
    pm_json_close_object(&writer);
    char *text = pm_json_finish(&writer, err);
    json_object *token = text ? pm_json_parse(text, strlen(text), "--add-token", err) : NULL;
    free(text);
    return token;
}

// A token that the tokenizer has keeps its id, and becomes special.
static bool list_token(const pm_tokenizer *tokenizer, json_object *added, const char *spelling,
                       int32_t *next_id, pm_error *err) {
    if (!*spelling || !pm_is_utf8(spelling, strlen(spelling)))
        return pm_fail_usage(err, "--add-token takes a token's text in UTF-8, such as '<|tool|>'");
    int32_t id = pm_tokenizer_find(tokenizer, spelling);
    size_t index = find_listed(added, spelling);
    bool named_twice = id < 0 && index < json_object_array_length(added);
    if (named_twice || pm_tokenizer_is_special(tokenizer, id)) return true;
    json_object *token = describe_token(spelling, id < 0 ? (*next_id)++ : id, err);
    if (!token) return false;
    if (json_object_array_put_idx(added, index, token) == 0) return true;
    json_object_put(token);
    return pm_fail(err, "out of memory");
}

static json_object *added_list(json_object *root, pm_error *err) {
    json_object *added = pm_json_member(root, "added_tokens", json_type_array);
    if (added) return added;
    added = json_object_new_array();
    if (added && json_object_object_add(root, "added_tokens", added) == 0) return added;
    json_object_put(added);
    pm_fail(err, "out of memory");
    return NULL;
}

pm_tokenizer *pm_tokenizer_extend(const pm_tokenizer *tokenizer, const char *const *spellings,
                                  size_t count, pm_error *err) {
    json_object *root =
        pm_json_parse(tokenizer->json, strlen(tokenizer->json), tokenizer->name, err);
    json_object *added = root ? added_list(root, err) : NULL;
    int32_t next_id = tokenizer->vocabulary.size;
    bool ok = added != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = list_token(tokenizer, added, spellings[i], &next_id, err);
    const char *json =
        ok ? pm_json_spell(root, JSON_C_TO_STRING_PLAIN, tokenizer->name, err) : NULL;
    int new_count = next_id - tokenizer->vocabulary.size;
    char *name = json ? pm_format(err, "%s with %d added token%s", tokenizer->name, new_count,
                                  new_count == 1 ? "" : "s")
                      : NULL;
    pm_tokenizer *extended =
        name ? pm_tokenizer_parse(name, json, tokenizer->config_json, err) : NULL;
    free(name);
    json_object_put(root);
    return extended;
}
