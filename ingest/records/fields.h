// Follows a field's path into a record: keys joined by dots, with [] for each item of a list.
// A key that itself holds dots or brackets is found under its whole name.
#pragma once

#include "common/json_tree.h"
#include "ingest/settings.h"
#include "schema/key_list.h"

// The values at the path's end, in order; start from {0}.
typedef struct {
    pm_node **nodes;
    size_t count, capacity;
} pm_field_values;

bool pm_check_field_paths(const pm_ingest_settings *settings, pm_error *err); // a usage error

// A null on the way is taken for the value. A missing key is a fault of the record, whose message
// lists the keys that are there and suggests one for `option`; if that is NULL, it gives no value.
bool pm_find_field(pm_json_tree *tree, pm_node *record, const char *path, const char *option,
                   pm_field_values *values, pm_error *err);

// Adds the paths of the record's keys that hold something and were never looked up. Within a value
// that was, an object counts only if some key of its own was looked up.
void pm_list_unused_keys(pm_json_tree *tree, pm_node *record, pm_key_list *unused);

// The names that a record, a header or a file has, for the message about one that it lacks.
// Start from {.wanted = ...}.
typedef struct {
    pm_view wanted;
    char list[400], best[80];
    size_t count, best_weight;
    bool has_chat;
    uint64_t usual_names, usual_lists; // a bit for each name of a well-known shape that it has
} pm_field_census;

void pm_census_add(pm_field_census *census, pm_view name, size_t text_size); // 0 if it is no text
pm_field_census pm_take_census(pm_json_tree *tree, pm_node *object, pm_view wanted);
// `holder` is "record" or the like. `path_before` leads to the holder.
bool pm_fail_missing_field(const pm_field_census *census, const char *holder, const char *option,
                           pm_view path_before, pm_error *err);

// The fields beside `input_ids` that say which tokens count and where documents begin. They are
// applied in this order, so padding is known before the boundaries are read.
typedef enum {
    PM_IDS_LABELS,
    PM_IDS_LOSS_MASK,
    PM_IDS_COMPLETION_MASK,
    PM_IDS_ASSISTANT_MASK,
    PM_IDS_ATTENTION_MASK,
    PM_IDS_POSITIONS,
    PM_IDS_INDICES,
    PM_IDS_LENGTHS,
    PM_IDS_COMPANIONS,
} pm_ids_companion;
extern const char *const pm_ids_companion_names[PM_IDS_COMPANIONS];

// Whether `input_ids` outranks a record's text: it does unless the user has named fields.
static inline bool pm_takes_ids(const pm_ingest_settings *settings) {
    const pm_text_list *fields = &settings->fields;
    return settings->prompt_fields.count == 0 && !settings->chat_choice &&
           (fields->count == 0 ||
            (fields->count == 1 && strcmp(fields->items[0], PM_IDS_FIELD) == 0));
}
