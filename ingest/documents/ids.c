#include "ingest/documents/ids.h"

#include "ingest/records/fields.h"

enum { IGNORED_LABEL = -100, PADDING = 2 };

// `attention_mask` comes last: padding outranks the other masks.

static bool read_list(const pm_json_tree *tree, pm_node *list, int32_t vocab_size,
                      pm_tokens *tokens, pm_error *err) {
    if (list->type != PM_NODE_LIST)
        return pm_fail_record(err, "the ids are %s, not a list", pm_node_describe(list));
    size_t count = list->nodes - 1;
    if (!pm_reserve(&tokens->ids, &tokens->capacity, count, sizeof *tokens->ids, err)) return false;
    for (size_t i = 0; i < count; i++) {
        int64_t id = 0;
        if (!pm_node_integer(tree, &list[1 + i], &id))
            return pm_fail_record(err, "item %zu of the ids is %s, but no token id", i + 1,
                                  pm_node_describe(&list[1 + i]));
        if (id < 0 || id >= vocab_size)
            return pm_fail_record(err,
                                  "the id %lld is outside the vocabulary of %d. Give the "
                                  "--tokenizer or the --vocab-size that it was made with.",
                                  (long long)id, vocab_size);
        tokens->ids[i] = (int32_t)id;
    }
    tokens->count = count;
    return true;
}

static bool apply_labels(const pm_json_tree *tree, const pm_node *labels, const pm_tokens *tokens,
                         char *mask, pm_error *err) {
    for (size_t i = 0; i < tokens->count; i++) {
        int64_t label = 0;
        if (!pm_node_integer(tree, &labels[i], &label) ||
            (label != IGNORED_LABEL && label != tokens->ids[i]))
            return pm_fail_record(err,
                                  "label %zu is neither -100 nor the id at its place (%d). Labels "
                                  "must not be shifted.",
                                  i + 1, tokens->ids[i]);
        if (label == IGNORED_LABEL) mask[i] = 0;
    }
    return true;
}

static bool apply_flags(const pm_json_tree *tree, const char *name, const pm_node *flags,
                        size_t count, char *mask, pm_error *err) {
    char cleared = strcmp(name, "attention_mask") == 0 ? PADDING : 0;
    for (size_t i = 0; i < count; i++) {
        int64_t flag = tree->text[flags[i].start] == 't';
        if (flags[i].type != PM_NODE_BOOLEAN &&
            (!pm_node_integer(tree, &flags[i], &flag) || flag < 0 || flag > 1))
            return pm_fail_record(err, "item %zu of \"%s\" is neither 0 nor 1", i + 1, name);
        if (!flag) mask[i] = cleared;
    }
    return true;
}

static void drop_padding(pm_tokens *tokens, pm_buffer *mask) {
    size_t kept = 0;
    for (size_t i = 0; i < tokens->count; i++) {
        if (mask->data[i] == PADDING) continue;
        tokens->ids[kept] = tokens->ids[i];
        mask->data[kept++] = mask->data[i];
    }
    tokens->count = mask->size = kept;
}

bool pm_read_ids(pm_json_tree *tree, pm_node *record, pm_node *list, int32_t vocab_size,
                 pm_tokens *tokens, pm_buffer *mask, pm_error *err) {
    if (!read_list(tree, list, vocab_size, tokens, err) ||
        !pm_reserve(&mask->data, &mask->capacity, tokens->count + 1, 1, err))
        return false;
    mask->size = tokens->count;
    memset(mask->data, 1, mask->size);
    for (const char *const *name = pm_ids_companions; record && *name; name++) {
        pm_node *other = pm_node_member(tree, record, pm_view_of(*name));
        if (!other || other->type == PM_NODE_NULL) continue;
        if (other->type != PM_NODE_LIST || other->nodes != list->nodes)
            return pm_fail_record(err, "\"%s\" is not a list as long as the ids (%zu)", *name,
                                  tokens->count);
        if (!(name == pm_ids_companions
                  ? apply_labels(tree, other + 1, tokens, mask->data, err)
                  : apply_flags(tree, *name, other + 1, tokens->count, mask->data, err)))
            return false;
    }
    if (memchr(mask->data, PADDING, mask->size)) drop_padding(tokens, mask);
    return true;
}
