#include "common/tokenizer_config.h"

#include <stdlib.h>

#include "common/files.h"
#include "common/utf8.h"
#include "common/view.h"

#define TEMPLATES_FOLDER "additional_chat_templates"
#define TEMPLATE_SUFFIX ".jinja"

enum { TEMPLATE_LIMIT_BYTES = 16 << 20 };

static const char *const token_keys[] = {"bos_token", "eos_token", "pad_token", "unk_token"};

const char *pm_configured_token(json_object *config, const char *key) {
    json_object *token = pm_json_member(config, key, json_type_object);
    return token ? pm_json_text(token, "content", NULL) : pm_json_text(config, key, NULL);
}

void pm_open_tokenizer_config(pm_json_writer *writer) {
    pm_json_open_object(writer, NULL);
    pm_json_put_text(writer, "tokenizer_class", "PreTrainedTokenizerFast");
    pm_json_put_bool(writer, "clean_up_tokenization_spaces", false);
    pm_json_open_array(writer, "model_input_names");
    pm_json_put_text(writer, NULL, "input_ids");
    pm_json_put_text(writer, NULL, "attention_mask");
    pm_json_close_array(writer);
}

static void copy_tokens(pm_json_writer *writer, json_object *first, json_object *second) {
    for (size_t i = 0; i < PM_COUNT(token_keys); i++) {
        const char *token = pm_configured_token(first, token_keys[i]);
        if (!token) token = pm_configured_token(second, token_keys[i]);
        if (token) pm_json_put_text(writer, token_keys[i], token);
    }
}

static void put_named_template(pm_json_writer *writer, pm_view name, const char *text) {
    pm_json_open_object(writer, NULL);
    pm_json_put_bytes(writer, "name", name.data, name.size);
    pm_json_put_text(writer, "template", text);
    pm_json_close_object(writer);
}

void pm_copy_chat_template(pm_json_writer *writer, json_object *config) {
    const char *text = pm_json_text(config, "chat_template", NULL);
    json_object *list = pm_json_member(config, "chat_template", json_type_array);
    if (text) pm_json_put_text(writer, "chat_template", text);
    if (!list) return;
    pm_json_open_array(writer, "chat_template");
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        json_object *item = json_object_array_get_idx(list, i);
        put_named_template(writer, pm_view_of(pm_json_text(item, "name", "")),
                           pm_json_text(item, "template", ""));
    }
    pm_json_close_array(writer);
}

json_object *pm_parse_tokenizer_config(const char *text, pm_error *err) {
    pm_view json = pm_view_of(text ? text : "{}");
    return pm_json_parse(json.data, json.size, "tokenizer_config.json", err);
}

char *pm_merge_tokenizer_configs(const char *first, const char *second, pm_error *err) {
    json_object *kept = pm_parse_tokenizer_config(first, err),
                *other = kept ? pm_parse_tokenizer_config(second, err) : NULL;
    char *merged = NULL;
    if (other) {
        pm_json_writer writer = {0};
        pm_open_tokenizer_config(&writer);
        copy_tokens(&writer, kept, other);
        pm_copy_chat_template(&writer,
                              json_object_object_get(kept, "chat_template") ? kept : other);
        pm_json_close_object(&writer);
        merged = pm_json_finish(&writer, err);
    }
    json_object_put(kept);
    json_object_put(other);
    return merged;
}

// Leaves `*value` NULL if there is no such file.
static bool read_optional(const char *folder, const char *name, json_object **value,
                          pm_error *err) {
    char *path = pm_format(err, "%s/%s", folder, name);
    bool ok = path && (!pm_path_exists(path) || (*value = pm_json_read(path, err)));
    free(path);
    return ok;
}

// With the line ends that Python's text files give. Leaves `text` empty if there is no such file.
static bool read_template(const char *folder, const char *name, pm_buffer *text, pm_error *err) {
    char *path = pm_format(err, "%s/%s", folder, name);
    bool ok =
        path && (!pm_path_exists(path) || pm_read_file(path, TEMPLATE_LIMIT_BYTES, text, err));
    if (ok && text->size > 0 &&
        (strlen(text->data) != text->size || !pm_is_utf8(text->data, text->size)))
        ok = pm_fail(err, "%s: not text in UTF-8; save it as that", path);
    free(path);
    size_t kept = 0;
    for (size_t i = 0; ok && i < text->size; i++) {
        if (text->data[i] == '\r' && text->data[i + 1] == '\n') continue;
        text->data[kept++] = (char)(text->data[i] == '\r' ? '\n' : text->data[i]);
    }
    if (kept > 0) text->data[text->size = kept] = '\0';
    return ok;
}

static bool put_additional_templates(pm_json_writer *writer, const char *folder, pm_error *err) {
    pm_listing listing = {0};
    bool ok = pm_list_folder(folder, &listing, err);
    for (size_t i = 0; ok && i < listing.count; i++) {
        const char *name = listing.names[i], *suffix = strrchr(name, '.');
        pm_buffer text = {0};
        if (!suffix || strcmp(suffix, TEMPLATE_SUFFIX) != 0) continue;
        ok = read_template(folder, name, &text, err);
        if (ok && text.size > 0)
            put_named_template(writer, (pm_view){name, (size_t)(suffix - name)}, text.data);
        pm_buffer_free(&text);
    }
    pm_listing_free(&listing);
    return ok;
}

// Templates in files of their own outrank the configuration's.
static bool put_templates(pm_json_writer *writer, const char *folder, json_object *config,
                          pm_error *err) {
    pm_buffer text = {0};
    char *more = pm_format(err, "%s/" TEMPLATES_FOLDER, folder);
    bool ok = more && read_template(folder, "chat_template" TEMPLATE_SUFFIX, &text, err);
    if (ok && pm_is_folder(more)) {
        pm_json_open_array(writer, "chat_template");
        if (text.size > 0) put_named_template(writer, pm_view_of("default"), text.data);
        ok = put_additional_templates(writer, more, err);
        pm_json_close_array(writer);
    } else if (ok && text.size > 0) {
        pm_json_put_text(writer, "chat_template", text.data);
    } else {
        pm_copy_chat_template(writer, config);
    }
    pm_buffer_free(&text);
    free(more);
    return ok;
}

// The map is the older place. Where the configuration lists its added tokens, it is not read.
static bool put_tokens(pm_json_writer *writer, const char *folder, json_object *config,
                       pm_error *err) {
    json_object *map = NULL;
    if (!pm_json_member(config, "added_tokens_decoder", json_type_object) &&
        !read_optional(folder, "special_tokens_map.json", &map, err))
        return false;
    copy_tokens(writer, map, config);
    json_object_put(map);
    return true;
}

// Only the end token can depend on the class. A config.json that cannot be read is taken for some
// other program's.
static void put_class(pm_json_writer *writer, const char *folder, json_object *config) {
    const char *name = pm_json_text(config, "tokenizer_class", NULL);
    json_object *model = NULL;
    if (!name && !pm_configured_token(config, "eos_token"))
        read_optional(folder, "config.json", &model, &(pm_error){0});
    if (!name)
        name = pm_json_text(model, "tokenizer_class", pm_json_text(model, "model_type", NULL));
    if (name) pm_json_put_text(writer, "tokenizer_class", name);
    json_object_put(model);
}

char *pm_read_tokenizer_config(const char *folder, pm_error *err) {
    json_object *config = NULL;
    pm_json_writer writer = {0};
    pm_json_open_object(&writer, NULL);
    bool ok = read_optional(folder, "tokenizer_config.json", &config, err) &&
              put_tokens(&writer, folder, config, err) &&
              put_templates(&writer, folder, config, err);
    put_class(&writer, folder, config);
    pm_json_close_object(&writer);
    json_object_put(config);
    char *text = pm_json_finish(&writer, ok ? err : &(pm_error){0});
    if (ok) return text;
    free(text);
    return NULL;
}
