// Chooses a document's end token, and writes the configuration that is saved with a model.
#include <stdlib.h>
#include <string.h>

#include "common/json.h"
#include "ingest/tokenizer/tokenizer_private.h"

// A configuration gives a token as its spelling, or as an object with that as its content.
static const char *configured_token(json_object *config, const char *key) {
    json_object *token = pm_json_member(config, key, json_type_object);
    return token ? pm_json_text(token, "content", NULL) : pm_json_text(config, key, NULL);
}

// -1 if nothing names one and the vocabulary has neither of the usual ones.
static bool choose_end_token(const pm_tokenizer *tokenizer, const char *chosen, json_object *config,
                             int32_t *id, pm_error *err) {
    const char *spelling = chosen ? chosen : configured_token(config, "eos_token");
    *id = pm_tokenizer_find(tokenizer, spelling ? spelling : "<|endoftext|>");
    if (*id >= 0) return true;
    if (spelling)
        return pm_fail(err,
                       "%s: the end token \"%s\"%s is not in the vocabulary; name one that is "
                       "with --eos-token",
                       tokenizer->name, spelling, chosen ? "" : " of tokenizer_config.json");
    *id = pm_tokenizer_find(tokenizer, "</s>");
    return true;
}

static void put_token(pm_json_writer *writer, const char *key, const pm_tokenizer *tokenizer,
                      int32_t id) {
    if (id >= 0) pm_json_put_text(writer, key, pm_tokenizer_spelling(tokenizer, id));
}

static void keep_token(pm_json_writer *writer, const char *key, const pm_tokenizer *tokenizer,
                       json_object *config) {
    const char *spelling = configured_token(config, key);
    if (spelling) put_token(writer, key, tokenizer, pm_tokenizer_find(tokenizer, spelling));
}

// Written anew: a model's own tokenizer class would rebuild parts of the tokenizer in its own way.
static char *write_config(const pm_tokenizer *tokenizer, json_object *config, int32_t end_token,
                          const char *chat_template, pm_error *err) {
    pm_json_writer writer = {0};
    pm_json_open_object(&writer, NULL);
    pm_json_put_text(&writer, "tokenizer_class", "PreTrainedTokenizerFast");
    pm_json_put_bool(&writer, "clean_up_tokenization_spaces", false);
    pm_json_open_array(&writer, "model_input_names");
    pm_json_put_text(&writer, NULL, "input_ids");
    pm_json_put_text(&writer, NULL, "attention_mask");
    pm_json_close_array(&writer);
    put_token(&writer, "bos_token", tokenizer, tokenizer->start_token);
    put_token(&writer, "eos_token", tokenizer, end_token);
    keep_token(&writer, "pad_token", tokenizer, config);
    keep_token(&writer, "unk_token", tokenizer, config);
    if (!chat_template) chat_template = pm_json_text(config, "chat_template", NULL);
    if (chat_template) pm_json_put_text(&writer, "chat_template", chat_template);
    pm_json_close_object(&writer);
    return pm_json_finish(&writer, err);
}

static bool fill_record(const pm_tokenizer *tokenizer, const pm_tokenizer_choices *choices,
                        json_object *config, pm_tokenizer_record *record, pm_error *err) {
    int32_t end_token = -1;
    if (!choose_end_token(tokenizer, choices->eos_token, config, &end_token, err) &&
        (choices->eos_token || !choices->bare))
        return false;
    if (end_token < 0 && !choices->bare)
        return pm_fail(err,
                       "%s: no end-of-text token (<|endoftext|>, </s>, or an eos_token in "
                       "tokenizer_config.json); name one with --eos-token, or add none with --bare",
                       tokenizer->name);
    pm_tokenizer_record view = {
        .name = tokenizer->name,
        .json = tokenizer->json,
        .config_json = write_config(tokenizer, config, end_token, choices->chat_template, err),
        .chat_style = (char *)choices->chat_style,
        .vocab_size = tokenizer->vocabulary.size,
        .start_token = choices->bare ? -1 : tokenizer->start_token,
        .end_token = choices->bare ? -1 : end_token,
    };
    pm_vocabulary_identity(tokenizer->vocabulary.spellings, (size_t)view.vocab_size, view.identity);
    bool ok = view.config_json && pm_tokenizer_record_copy(record, &view, err);
    free(view.config_json);
    return ok;
}

bool pm_tokenizer_describe(const pm_tokenizer *tokenizer, const pm_tokenizer_choices *choices,
                           pm_tokenizer_record *record, pm_error *err) {
    const char *text = tokenizer->config_json;
    json_object *config = pm_json_parse(text, strlen(text), "tokenizer_config.json", err);
    if (!config) return pm_fail_at(err, "%s", tokenizer->name);
    bool ok = fill_record(tokenizer, choices, config, record, err);
    json_object_put(config);
    return ok;
}
