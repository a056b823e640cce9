#include "ingest/tokenizer/steps.h"

#include <string.h>

#include "common/json.h"
#include "ingest/tokenizer/unicode.h"

enum {
    STEPS_OF_A_PART = 4, // the most that one part adds, and one for the normalized added tokens
    LONGEST_PART_TEXT = 1 << 16,
    MOST_GROWTH = 1024, // of a text, through all steps
    NFC_GROWTH = 3,
    NFKC_GROWTH = 11,
};

bool pm_visit_parts(json_object *part, const char *key, pm_part_visitor *visit, void *context,
                    pm_error *err) {
    if (!part) return true;
    const char *type = pm_json_text(part, "type", "without a type");
    if (strcmp(type, "Sequence") != 0) return visit(context, type, part, err);
    json_object *parts = pm_json_member(part, key, json_type_array);
    if (!parts) return pm_fail(err, "a Sequence lacks its list of %s", key);
    for (size_t i = 0; i < json_object_array_length(parts); i++)
        if (!pm_visit_parts(json_object_array_get_idx(parts, i), key, visit, context, err))
            return false;
    return true;
}

bool pm_read_part_text(json_object *part, const char *key, bool required, pm_buffer *text,
                       pm_error *err) {
    const char *value = pm_json_text(part, key, NULL);
    size_t size = value ? strlen(value) : 0;
    if (!value || (required && !size) || size > LONGEST_PART_TEXT || !pm_is_utf8(value, size))
        return pm_fail(err, "\"%s\" is missing, empty, too long or not valid UTF-8", key);
    return pm_buffer_append(text, value, size, err);
}

bool pm_read_replace(json_object *part, pm_rewrite *rewrite, pm_error *err) {
    json_object *pattern = pm_json_member(part, "pattern", json_type_object);
    if (pm_json_text(pattern, "Regex", NULL))
        return pm_fail(err, "Replace with a Regex is not implemented");
    rewrite->kind = PM_REWRITE_REPLACE;
    return pm_read_part_text(pattern, "String", true, &rewrite->pattern, err) &&
           pm_read_part_text(part, "content", false, &rewrite->content, err);
}

const char *pm_prepend_scheme(json_object *part) {
    if (!pm_json_bool(part, "add_prefix_space", true)) return "never";
    return pm_json_text(part, "prepend_scheme", "always");
}

static pm_rewrite *add_rewrite(pm_steps *steps, pm_rewrite_kind kind) {
    pm_step *step = &steps->items[steps->count++];
    step->kind = PM_STEP_REWRITE;
    step->rewrite.kind = kind;
    return &step->rewrite;
}

static bool add_split(pm_steps *steps, const char *source, bool literal, pm_split_behavior behavior,
                      pm_error *err) {
    pm_step *step = &steps->items[steps->count++];
    step->kind = PM_STEP_SPLIT;
    step->split.behavior = behavior;
    if (!literal && behavior == PM_SPLIT_ISOLATED) step->split.splitter = pm_splitter_for(source);
    step->split.pattern = pm_pattern_compile(source, strlen(source), literal, err);
    return step->split.pattern != NULL;
}

static size_t growth_of(const pm_rewrite *rewrite) {
    switch (rewrite->kind) {
    case PM_REWRITE_NFC:
        return NFC_GROWTH;
    case PM_REWRITE_NFKC:
        return NFKC_GROWTH;
    case PM_REWRITE_SPELL_BYTES:
        return 2;
    case PM_REWRITE_PREFIX:
        return 1 + rewrite->content.size;
    default:
        return rewrite->content.size > rewrite->pattern.size ? rewrite->content.size : 1;
    }
}

static bool check_growth(const pm_steps *steps, pm_error *err) {
    size_t growth = 1;
    for (size_t i = 0; i < steps->count && growth <= MOST_GROWTH; i++)
        if (steps->items[i].kind == PM_STEP_REWRITE) growth *= growth_of(&steps->items[i].rewrite);
    return growth <= MOST_GROWTH ||
           pm_fail(err, "its steps could make a text over %d times longer, the limit", MOST_GROWTH);
}

static bool check_room(const pm_steps *steps, pm_error *err) {
    return steps->count + STEPS_OF_A_PART <= PM_MOST_STEPS ||
           pm_fail(err, "more than %d steps are not implemented", PM_MOST_STEPS - STEPS_OF_A_PART);
}

static bool add_normalizer(void *context, const char *type, json_object *part, pm_error *err) {
    pm_steps *steps = context;
    if (!check_room(steps, err)) return false;
    if (strcmp(type, "NFC") == 0) return add_rewrite(steps, PM_REWRITE_NFC) != NULL;
    if (strcmp(type, "NFKC") == 0) return add_rewrite(steps, PM_REWRITE_NFKC) != NULL;
    if (strcmp(type, "Replace") == 0)
        return pm_read_replace(part, add_rewrite(steps, PM_REWRITE_REPLACE), err);
    if (strcmp(type, "Prepend") == 0)
        return pm_read_part_text(part, "prepend", false,
                                 &add_rewrite(steps, PM_REWRITE_PREFIX)->content, err);
    return pm_fail(err, "the normalizer %s is not implemented (NFC, NFKC, Prepend and Replace are)",
                   type);
}

static bool read_behavior(json_object *part, pm_split_behavior *behavior, pm_error *err) {
    static const char *const names[] = {"Isolated", "Removed", "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous"};
    const char *name = pm_json_text(part, "behavior", names[0]);
    for (size_t i = 0; i < PM_COUNT(names); i++) {
        *behavior = (pm_split_behavior)i;
        if (strcmp(name, names[i]) == 0) return true;
    }
    return pm_fail(err, "the split behavior %s is not implemented", name);
}

static bool add_pattern_split(pm_steps *steps, json_object *part, pm_error *err) {
    json_object *pattern = pm_json_member(part, "pattern", json_type_object);
    bool literal = !pm_json_text(pattern, "Regex", NULL);
    pm_buffer source = {0};
    pm_split_behavior behavior = PM_SPLIT_ISOLATED;
    bool ok = read_behavior(part, &behavior, err) &&
              pm_read_part_text(pattern, literal ? "String" : "Regex", true, &source, err) &&
              add_split(steps, source.data, literal, behavior, err);
    if (ok) steps->items[steps->count - 1].split.inverted = pm_json_bool(part, "invert", false);
    pm_buffer_free(&source);
    return ok;
}

static bool add_class_split(pm_steps *steps, bool (*append_ranges)(pm_buffer *, pm_error *),
                            pm_split_behavior behavior, pm_error *err) {
    pm_buffer source = {0};
    bool ok = pm_buffer_append(&source, "[", 1, err) && append_ranges(&source, err) &&
              pm_buffer_append(&source, "]", 1, err) &&
              add_split(steps, source.data, false, behavior, err);
    pm_buffer_free(&source);
    return ok;
}

static bool add_byte_level(pm_steps *steps, json_object *part, pm_error *err) {
    if (pm_json_bool(part, "add_prefix_space", true)) {
        pm_rewrite *prefix = add_rewrite(steps, PM_REWRITE_PREFIX);
        prefix->only_if_missing = true;
        if (!pm_buffer_append(&prefix->content, " ", 1, err)) return false;
    }
    if (pm_json_bool(part, "use_regex", true) &&
        !add_split(steps, PM_GPT2_PATTERN, false, PM_SPLIT_ISOLATED, err))
        return false;
    add_rewrite(steps, PM_REWRITE_SPELL_BYTES);
    return true;
}

static bool add_metaspace(pm_steps *steps, json_object *part, pm_error *err) {
    pm_rewrite *replace = add_rewrite(steps, PM_REWRITE_REPLACE);
    const pm_buffer *space = &replace->content;
    if (!pm_buffer_append(&replace->pattern, " ", 1, err) ||
        !pm_read_part_text(part, "replacement", true, &replace->content, err))
        return false;
    if (pm_read_char((const uint8_t *)space->data).size != space->size)
        return pm_fail(err, "the replacement of a Metaspace must be one character");
    const char *scheme = pm_prepend_scheme(part);
    if (strcmp(scheme, "never") != 0) {
        pm_rewrite *prefix = add_rewrite(steps, PM_REWRITE_PREFIX);
        prefix->only_if_missing = true;
        prefix->only_first = strcmp(scheme, "first") == 0;
        if (!pm_buffer_append(&prefix->content, space->data, space->size, err)) return false;
    }
    return !pm_json_bool(part, "split", true) ||
           add_split(steps, space->data, true, PM_SPLIT_MERGED_WITH_NEXT, err);
}

static bool add_pre_tokenizer(void *context, const char *type, json_object *part, pm_error *err) {
    pm_steps *steps = context;
    pm_split_behavior behavior = PM_SPLIT_CONTIGUOUS;
    if (!check_room(steps, err)) return false;
    if (strcmp(type, "ByteLevel") == 0) return add_byte_level(steps, part, err);
    if (strcmp(type, "Split") == 0) return add_pattern_split(steps, part, err);
    if (strcmp(type, "Metaspace") == 0) return add_metaspace(steps, part, err);
    if (strcmp(type, "Digits") == 0) {
        if (pm_json_bool(part, "individual_digits", false)) behavior = PM_SPLIT_ISOLATED;
        return add_class_split(steps, pm_append_digit_ranges, behavior, err);
    }
    if (strcmp(type, "Punctuation") == 0)
        return read_behavior(part, &behavior, err) &&
               add_class_split(steps, pm_append_punctuation_ranges, behavior, err);
    return pm_fail(err,
                   "the pre-tokenizer %s is not implemented (ByteLevel, Split, Metaspace, Digits "
                   "and Punctuation are)",
                   type);
}

// Into the last step. The spelling first goes through the normalizers before it, as text will.
static bool insert_added_token(pm_steps *steps, const char *content, pm_added_token token,
                               pm_error *err) {
    pm_rewrite_space spaces[PM_MOST_STEPS] = {0};
    size_t size = strlen(content), last = steps->count - 1;
    pm_text_piece piece = {.text = (const uint8_t *)content, .size = size, .readable = size};
    bool ok = true;
    for (size_t i = 0; ok && piece.size && i < last; i++)
        if (steps->items[i].kind == PM_STEP_REWRITE)
            ok = pm_apply_rewrite(&steps->items[i].rewrite, &spaces[i], &piece, err);
    if (ok && !piece.size) ok = pm_fail(err, "the normalizer erases token %d", token.id);
    ok =
        ok && pm_added_tokens_insert(&steps->items[last].added, piece.text, piece.size, token, err);
    for (size_t i = 0; i < last; i++) pm_rewrite_space_free(&spaces[i]);
    return ok;
}

static bool add_added_tokens(pm_steps *steps, json_object *list, bool normalized,
                             const pm_vocabulary *vocabulary, pm_error *err) {
    size_t index = steps->count;
    for (size_t i = 0; list && i < json_object_array_length(list); i++) {
        json_object *item = json_object_array_get_idx(list, i);
        int32_t id = (int32_t)pm_json_int(item, "id", 0);
        pm_added_token token = {.id = id,
                                .special = vocabulary->special[id],
                                .strip_left = pm_json_bool(item, "lstrip", false),
                                .strip_right = pm_json_bool(item, "rstrip", false)};
        if (pm_json_bool(item, "normalized", !token.special) != normalized) continue;
        if (pm_json_bool(item, "single_word", false))
            return pm_fail(err, "single_word, on the added token \"%.40s\", is not implemented",
                           vocabulary->spellings[id]);
        steps->count = index + 1;
        steps->items[index].kind = PM_STEP_ADDED_TOKENS;
        if (!insert_added_token(steps, vocabulary->spellings[id], token, err)) return false;
    }
    return true;
}

bool pm_steps_load(pm_steps *steps, json_object *root, const pm_vocabulary *vocabulary,
                   pm_error *err) {
    json_object *added = pm_json_member(root, "added_tokens", json_type_array);
    json_object *normalizer = json_object_object_get(root, "normalizer");
    json_object *pre_tokenizer = json_object_object_get(root, "pre_tokenizer");
    return add_added_tokens(steps, added, false, vocabulary, err) &&
           pm_visit_parts(normalizer, "normalizers", add_normalizer, steps, err) &&
           check_growth(steps, err) && add_added_tokens(steps, added, true, vocabulary, err) &&
           pm_visit_parts(pre_tokenizer, "pretokenizers", add_pre_tokenizer, steps, err) &&
           check_growth(steps, err);
}

void pm_steps_free(pm_steps *steps) {
    for (size_t i = 0; i < steps->count; i++) {
        pm_step *step = &steps->items[i];
        pm_added_tokens_free(&step->added);
        pm_buffer_free(&step->rewrite.pattern);
        pm_buffer_free(&step->rewrite.content);
        pm_pattern_free(step->split.pattern);
    }
    steps->count = 0;
}

bool pm_steps_end_in_bytes(const pm_steps *steps) {
    if (steps->count == 0) return false;
    const pm_step *last = &steps->items[steps->count - 1];
    return last->kind == PM_STEP_REWRITE && last->rewrite.kind == PM_REWRITE_SPELL_BYTES;
}
