// Builds a tokenizer from the text of a tokenizer.json, and answers questions about its tokens.
#include <stdlib.h>
#include <string.h>

#include "common/json.h"
#include "ingest/tokenizer/tokenizer_private.h"

static bool set_start_token(pm_tokenizer *tokenizer, json_object *id, pm_error *err) {
    if (tokenizer->start_token >= 0)
        return pm_fail(err, "a post-processor that adds several start tokens is not implemented");
    int32_t token = json_object_is_type(id, json_type_int) ? json_object_get_int(id) : -1;
    if (!pm_tokenizer_spelling(tokenizer, token))
        return pm_fail(err, "the post-processor's start token is not in the vocabulary");
    tokenizer->start_token = token;
    return true;
}

static void set_last_token(pm_tokenizer *tokenizer, json_object *id) {
    int32_t token = json_object_is_type(id, json_type_int) ? json_object_get_int(id) : -1;
    if (pm_tokenizer_spelling(tokenizer, token)) tokenizer->last_token = token;
}

// Of several tokens after the text, the first ends it; the others name a language or the like.
static bool read_template(pm_tokenizer *tokenizer, json_object *part, pm_error *err) {
    json_object *items = pm_json_member(part, "single", json_type_array);
    json_object *known = pm_json_member(part, "special_tokens", json_type_object);
    bool after_text = false;
    for (size_t i = 0; items && i < json_object_array_length(items); i++) {
        json_object *item =
            pm_json_member(json_object_array_get_idx(items, i), "SpecialToken", json_type_object);
        after_text |= !item;
        if (!item) continue;
        json_object *token = pm_json_member(known, pm_json_text(item, "id", ""), json_type_object);
        json_object *ids = pm_json_member(token, "ids", json_type_array);
        if (after_text) {
            set_last_token(tokenizer, ids ? json_object_array_get_idx(ids, 0) : NULL);
            break;
        }
        if (!ids) return pm_fail(err, "the post-processor does not give its start token's id");
        for (size_t k = 0; k < json_object_array_length(ids); k++)
            if (!set_start_token(tokenizer, json_object_array_get_idx(ids, k), err)) return false;
    }
    return true;
}

static bool read_post_processor(void *context, const char *type, json_object *part, pm_error *err) {
    if (strcmp(type, "ByteLevel") == 0) return true;
    if (strcmp(type, "TemplateProcessing") == 0) return read_template(context, part, err);
    if (strcmp(type, "RobertaProcessing") != 0 && strcmp(type, "BertProcessing") != 0)
        return pm_fail(err, "the post-processor %s is not implemented", type);
    json_object *start = pm_json_member(part, "cls", json_type_array);
    json_object *last = pm_json_member(part, "sep", json_type_array);
    set_last_token(context, last ? json_object_array_get_idx(last, 1) : NULL);
    return set_start_token(context, start ? json_object_array_get_idx(start, 1) : NULL, err);
}

// Older files do not name their model's type, and are known by their members.
static const char *model_type(json_object *model) {
    const char *type = "BPE";
    if (pm_json_member(model, "vocab", json_type_array)) type = "Unigram";
    if (pm_json_member(model, "max_input_chars_per_word", json_type_int)) type = "WordPiece";
    return pm_json_text(model, "type", type);
}

// Spellings are C strings.
static bool spells_nul(const char *json) {
    for (const char *escape = json; (escape = strchr(escape, '\\')) && escape[1]; escape += 2)
        if (strncmp(escape, "\\u0000", 6) == 0) return true;
    return false;
}

static bool load(pm_tokenizer *tokenizer, pm_model_lists *lists, pm_error *err) {
    json_object *root = lists->rest;
    json_object *model = pm_json_member(root, "model", json_type_object);
    if (!model) return pm_fail(err, "not a Hugging Face tokenizer.json: it has no \"model\"");
    const char *type = model_type(model);
    if (strcmp(type, "BPE") != 0)
        return pm_fail(err, "the %s model is not implemented; use a BPE tokenizer", type);
    if (!lists->vocab)
        return pm_fail(err, "the model lacks a vocabulary or merges; use a BPE tokenizer");
    if (spells_nul(tokenizer->json)) return pm_fail(err, "a token with \\u0000 is not implemented");
    pm_steps *steps = &tokenizer->steps;
    if (!pm_vocabulary_load(&tokenizer->vocabulary, lists, err) ||
        !pm_steps_load(steps, root, &tokenizer->vocabulary, err) ||
        !pm_bpe_load(&tokenizer->bpe, lists, &tokenizer->vocabulary, pm_steps_end_in_bytes(steps),
                     err))
        return false;
    if (tokenizer->bpe.byte_level) steps->count--;
    return pm_decoding_load(&tokenizer->decoding, json_object_object_get(root, "decoder"), err) &&
           pm_visit_parts(json_object_object_get(root, "post_processor"), "processors",
                          read_post_processor, tokenizer, err);
}

static char *copy_of(const char *text, pm_error *err) {
    pm_buffer copy = {0};
    return pm_buffer_append(&copy, text, strlen(text), err) ? copy.data : NULL;
}

pm_tokenizer *pm_tokenizer_parse(const char *name, const char *json, const char *config_json,
                                 pm_error *err) {
    pm_tokenizer *tokenizer = pm_allocate(1, sizeof *tokenizer, err);
    if (!tokenizer) return NULL;
    tokenizer->start_token = tokenizer->last_token = -1;
    tokenizer->name = copy_of(name, err);
    tokenizer->json = copy_of(json, err);
    tokenizer->config_json = copy_of(config_json ? config_json : "{}", err);
    pm_model_lists lists = {0};
    bool ok = tokenizer->name && tokenizer->json && tokenizer->config_json &&
              pm_model_lists_parse(&lists, json, name, err) &&
              (load(tokenizer, &lists, err) || pm_fail_at(err, "%s", name));
    pm_model_lists_free(&lists);
    if (ok) return tokenizer;
    pm_tokenizer_close(tokenizer);
    return NULL;
}

void pm_tokenizer_close(pm_tokenizer *tokenizer) {
    if (!tokenizer) return;
    pm_decoding_free(&tokenizer->decoding);
    pm_bpe_free(&tokenizer->bpe);
    pm_steps_free(&tokenizer->steps);
    pm_vocabulary_free(&tokenizer->vocabulary);
    free(tokenizer->name);
    free(tokenizer->json);
    free(tokenizer->config_json);
    free(tokenizer);
}

int32_t pm_tokenizer_find(const pm_tokenizer *tokenizer, const char *spelling) {
    return pm_vocabulary_find(&tokenizer->vocabulary, spelling, strlen(spelling));
}

const char *pm_tokenizer_spelling(const pm_tokenizer *tokenizer, int32_t id) {
    return id >= 0 && id < tokenizer->vocabulary.size ? tokenizer->vocabulary.spellings[id] : NULL;
}

bool pm_tokenizer_is_special(const pm_tokenizer *tokenizer, int32_t id) {
    return pm_tokenizer_spelling(tokenizer, id) && tokenizer->vocabulary.special[id];
}

bool pm_tokenizer_adds_prefix(const pm_tokenizer *tokenizer, const char *text, size_t size) {
    for (size_t i = 0; size > 0 && i < tokenizer->steps.count; i++) {
        const pm_step *step = &tokenizer->steps.items[i];
        if (step->kind == PM_STEP_REWRITE && step->rewrite.kind == PM_REWRITE_PREFIX &&
            step->rewrite.content.size > 0 && !(step->rewrite.only_if_missing && *text == ' '))
            return true;
    }
    return false;
}
