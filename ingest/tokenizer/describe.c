// Chooses a document's end token, and writes the configuration that is saved with a model.
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/tokenizer_config.h"
#include "ingest/tokenizer/tokenizer_private.h"

// The end tokens that transformers' classes assume, by how a class's or a model type's name begins.
static const char *class_end_token(const char *name) {
    static const struct {
        const char *name, *token;
    } classes[] = {
        {"llama", "</s>"},         {"codellama", "</s>"},
        {"mistral", "</s>"},       {"mixtral", "</s>"},
        {"roberta", "</s>"},       {"bart", "</s>"},
        {"gemma", "<eos>"},        {"gpt", "<|endoftext|>"},
        {"qwen", "<|endoftext|>"}, {"cohere", "<|END_OF_TURN_TOKEN|>"},
    };
    for (size_t i = 0; i < PM_COUNT(classes); i++) {
        if (strncasecmp(name, classes[i].name, strlen(classes[i].name)) == 0)
            return classes[i].token;
    }
    return NULL;
}

static int32_t usual_end_token(const pm_tokenizer *tokenizer, json_object *config) {
    const char *const spellings[] = {class_end_token(pm_json_text(config, "tokenizer_class", "")),
                                     pm_tokenizer_spelling(tokenizer, tokenizer->last_token),
                                     "<|endoftext|>", "</s>"};
    int32_t id = -1;
    for (size_t i = 0; id < 0 && i < PM_COUNT(spellings); i++)
        id = spellings[i] ? pm_tokenizer_find(tokenizer, spellings[i]) : -1;
    return id;
}

// -1 if nothing names one and the vocabulary has none of the usual ones.
static bool choose_end_token(const pm_tokenizer *tokenizer, const char *chosen, json_object *config,
                             int32_t *id, pm_error *err) {
    const char *spelling = chosen ? chosen : pm_configured_token(config, "eos_token");
    *id = spelling ? pm_tokenizer_find(tokenizer, spelling) : usual_end_token(tokenizer, config);
    return *id >= 0 || !spelling ||
           pm_fail(err,
                   "%s: the end token \"%s\"%s is not in the vocabulary; name one that is with "
                   "--eos-token, or add it with --add-token",
                   tokenizer->name, spelling,
                   chosen ? "" : " of tokenizer_config.json or special_tokens_map.json");
}

static void put_token(pm_json_writer *writer, const char *key, const pm_tokenizer *tokenizer,
                      int32_t id) {
    if (id >= 0) pm_json_put_text(writer, key, pm_tokenizer_spelling(tokenizer, id));
}

static void keep_token(pm_json_writer *writer, const char *key, const pm_tokenizer *tokenizer,
                       json_object *config) {
    const char *spelling = pm_configured_token(config, key);
    if (spelling) put_token(writer, key, tokenizer, pm_tokenizer_find(tokenizer, spelling));
}

static char *write_config(const pm_tokenizer *tokenizer, json_object *config, int32_t end_token,
                          const char *chat_template, pm_error *err) {
    pm_json_writer writer = {0};
    pm_open_tokenizer_config(&writer);
    put_token(&writer, "bos_token", tokenizer, tokenizer->start_token);
    if (tokenizer->start_token < 0) keep_token(&writer, "bos_token", tokenizer, config);
    put_token(&writer, "eos_token", tokenizer, end_token);
    keep_token(&writer, "pad_token", tokenizer, config);
    keep_token(&writer, "unk_token", tokenizer, config);
    if (chat_template)
        pm_json_put_text(&writer, "chat_template", chat_template);
    else
        pm_copy_chat_template(&writer, config);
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
    json_object *config = pm_parse_tokenizer_config(tokenizer->config_json, err);
    if (!config) return pm_fail_at(err, "%s", tokenizer->name);
    bool ok = fill_record(tokenizer, choices, config, record, err);
    json_object_put(config);
    return ok;
}
