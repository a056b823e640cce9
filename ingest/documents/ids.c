#include "ingest/documents/ids.h"

#include "ingest/records/fields.h"

enum { IGNORED_LABEL = -100 };

// What the companions say about a token.
enum { MASKED = 1, UNLABELLED = 2, PADDING = 4, STARTS_DOCUMENT = 8 };

typedef struct {
    const pm_json_tree *tree;
    const pm_tokens *tokens;
    uint8_t *marks;
    const char *name;     // of the companion that is being read
    const pm_node *items; // likewise
    size_t item_count;
} id_row;

// Data frames write whole numbers as 5.0 too.
static bool read_integer(const pm_json_tree *tree, pm_node item, int64_t *value) {
    if (item.type == PM_NODE_NUMBER && item.size > 2 &&
        memcmp(tree->text + item.start + item.size - 2, ".0", 2) == 0)
        item.size -= 2;
    return pm_node_integer(tree, &item, value);
}

static bool read_list(const pm_json_tree *tree, pm_node *list, int32_t vocab_size,
                      pm_tokens *tokens, pm_error *err) {
    if (list->type != PM_NODE_LIST)
        return pm_fail_record(err, "the ids are %s, not a list", pm_node_describe(list));
    size_t count = list->nodes - 1;
    if (!pm_reserve(&tokens->ids, &tokens->capacity, count, sizeof *tokens->ids, err)) return false;
    for (size_t i = 0; i < count; i++) {
        int64_t id = 0;
        if (!read_integer(tree, list[1 + i], &id))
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

// Masks are also written as true and false.
static bool read_whole(const id_row *row, size_t index, int64_t *value) {
    pm_node item = row->items[index];
    *value = row->tree->text[item.start] == 't';
    return item.type == PM_NODE_BOOLEAN || read_integer(row->tree, item, value);
}

static bool read_count(const id_row *row, size_t index, int64_t *value, pm_error *err) {
    return (read_whole(row, index, value) && *value >= 0) ||
           pm_fail_record(err, "item %zu of \"%s\" is not a whole number from 0 up", index + 1,
                          row->name);
}

static bool apply_labels(id_row *row, pm_error *err) {
    for (size_t i = 0; i < row->item_count; i++) {
        int64_t label = 0;
        if (!read_integer(row->tree, row->items[i], &label) ||
            (label != IGNORED_LABEL && label != row->tokens->ids[i]))
            return pm_fail_record(err,
                                  "label %zu is neither -100 nor the id at its place (%d). Labels "
                                  "must not be shifted.",
                                  i + 1, row->tokens->ids[i]);
        if (label == IGNORED_LABEL) row->marks[i] |= UNLABELLED;
    }
    return true;
}

static bool apply_mask(id_row *row, pm_error *err) {
    for (size_t i = 0; i < row->item_count; i++) {
        int64_t flag = 0;
        if (!read_whole(row, i, &flag) || flag < 0 || flag > 1)
            return pm_fail_record(err, "item %zu of \"%s\" is neither 0 nor 1", i + 1, row->name);
        if (!flag) row->marks[i] |= MASKED;
    }
    return true;
}

// Some packers number the documents here: 1, 1, 2, 2, 2, 0.
static bool apply_attention(id_row *row, pm_error *err) {
    int64_t number = 0, last = 0;
    for (size_t i = 0; i < row->item_count; i++) {
        if (!read_count(row, i, &number, err)) return false;
        if (number == 0) {
            row->marks[i] |= PADDING;
            continue;
        }
        if (last > 0 && number != last) row->marks[i] |= STARTS_DOCUMENT;
        last = number;
    }
    return true;
}

// Positions may count padding that stands between tokens, or leave it out.
static bool apply_positions(id_row *row, pm_error *err) {
    int64_t position = 0, last = -1;
    for (size_t i = 0, last_place = 0; i < row->item_count; i++) {
        if (row->marks[i] & PADDING) continue;
        if (!read_count(row, i, &position, err)) return false;
        if (last >= 0 && position - last > (int64_t)(i - last_place))
            return pm_fail_record(err,
                                  "item %zu of \"%s\" jumps from %lld to %lld. A position goes up "
                                  "by 1, or falls back where a document begins.",
                                  i + 1, row->name, (long long)last, (long long)position);
        if (position <= last) row->marks[i] |= STARTS_DOCUMENT;
        last = position;
        last_place = i;
    }
    return true;
}

static bool apply_indices(id_row *row, pm_error *err) {
    int64_t index = 0, last = -1;
    for (size_t i = 0; i < row->item_count; i++) {
        if (row->marks[i] & PADDING) continue;
        if (!read_count(row, i, &index, err)) return false;
        if (index != last) row->marks[i] |= STARTS_DOCUMENT;
        last = index;
    }
    return true;
}

// The lengths may count the padding, or leave it out.
static bool apply_lengths(id_row *row, pm_error *err) {
    size_t count = row->tokens->count, unpadded = 0, sum = 0;
    int64_t length = 0;
    for (size_t i = 0; i < count; i++) unpadded += !(row->marks[i] & PADDING);
    for (size_t i = 0; i < row->item_count && sum <= count; i++) {
        if (!read_count(row, i, &length, err)) return false;
        sum += (size_t)length;
    }
    if (sum != count && sum != unpadded)
        return pm_fail_record(err, "\"%s\" does not add up to the number of ids (%zu)", row->name,
                              count);
    for (size_t i = 0, place = 0; i < row->item_count && place < count; i++) {
        row->marks[place] |= STARTS_DOCUMENT;
        for (read_whole(row, i, &length); length > 0; place++)
            length -= sum == count || !(row->marks[place] & PADDING);
    }
    return true;
}

static bool (*const appliers[PM_IDS_COMPANIONS])(id_row *, pm_error *) = {
    [PM_IDS_LABELS] = apply_labels,
    [PM_IDS_LOSS_MASK] = apply_mask,
    [PM_IDS_COMPLETION_MASK] = apply_mask,
    [PM_IDS_ASSISTANT_MASK] = apply_mask,
    [PM_IDS_ATTENTION_MASK] = apply_attention,
    [PM_IDS_POSITIONS] = apply_positions,
    [PM_IDS_INDICES] = apply_indices,
    [PM_IDS_LENGTHS] = apply_lengths,
};

static bool apply_companion(id_row *row, pm_ids_companion which, pm_node *list, pm_error *err) {
    bool one_per_id = which != PM_IDS_LENGTHS;
    // A lone index or length describes the whole row, and is a key like any other that is not used.
    if (list->type == PM_NODE_NUMBER && (!one_per_id || which == PM_IDS_INDICES)) {
        list->used = false;
        return true;
    }
    row->name = pm_ids_companion_names[which];
    row->items = list + 1;
    row->item_count = list->nodes - 1;
    if (list->type == PM_NODE_LIST && (!one_per_id || row->item_count == row->tokens->count))
        return appliers[which](row, err);
    if (!one_per_id)
        return pm_fail_record(err, "\"%s\" is %s, not a list", row->name, pm_node_describe(list));
    return pm_fail_record(err, "\"%s\" is not a list as long as the ids (%zu)", row->name,
                          row->tokens->count);
}

static void drop_padding(pm_tokens *tokens, uint8_t *marks) {
    size_t kept = 0;
    uint8_t carried = 0;
    for (size_t i = 0; i < tokens->count; i++) {
        carried |= marks[i] & STARTS_DOCUMENT;
        if (marks[i] & PADDING) continue;
        tokens->ids[kept] = tokens->ids[i];
        marks[kept++] = marks[i] | carried;
        carried = 0;
    }
    tokens->count = kept;
}

// Packers give each document's first token the label -100, since nothing comes before it to predict
// it from. That is no mask, so the label counts only where the second token has it too. A row of
// one document keeps its labels as they are: version 0.1.0 did, and fingerprints depend on them.
static void forgive_first_labels(uint8_t *marks, size_t count) {
    bool packed = false;
    for (size_t i = 1; i < count; i++) packed |= marks[i] & STARTS_DOCUMENT;
    for (size_t i = 0; packed && i < count; i++) {
        if (i > 0 && !(marks[i] & STARTS_DOCUMENT)) continue;
        if (i + 1 == count || (marks[i + 1] & (STARTS_DOCUMENT | UNLABELLED)) != UNLABELLED)
            marks[i] &= (uint8_t)~UNLABELLED;
    }
}

bool pm_read_ids(pm_json_tree *tree, pm_node *record, pm_node *list, int32_t vocab_size,
                 pm_tokens *tokens, pm_buffer *mask, pm_buffer *starts, pm_error *err) {
    if (!read_list(tree, list, vocab_size, tokens, err) ||
        !pm_reserve(&mask->data, &mask->capacity, tokens->count + 1, 1, err) ||
        !pm_reserve(&starts->data, &starts->capacity, tokens->count + 1, 1, err))
        return false;
    id_row row = {.tree = tree, .tokens = tokens, .marks = memset(mask->data, 0, tokens->count)};
    for (pm_ids_companion i = 0; record && i < PM_IDS_COMPANIONS; i++) {
        pm_node *other = pm_node_member(tree, record, pm_view_of(pm_ids_companion_names[i]));
        if (other && other->type != PM_NODE_NULL && !apply_companion(&row, i, other, err))
            return false;
    }
    drop_padding(tokens, row.marks);
    forgive_first_labels(row.marks, tokens->count);
    mask->size = starts->size = tokens->count;
    for (size_t i = 0; i < tokens->count; i++) {
        starts->data[i] = (char)(i > 0 && (row.marks[i] & STARTS_DOCUMENT));
        row.marks[i] = !(row.marks[i] & (MASKED | UNLABELLED));
    }
    return true;
}
