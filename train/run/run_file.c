#include "train/run/run_file.h"

#include <string.h>

#include "common/memory.h"

enum { RUN_FORMAT = 1 };

json_object *pm_run_file_read(const char *run, pm_error *err) {
    pm_path path = pm_path_in(run, PM_RUN_FILE);
    json_object *file = pm_json_read(path.text, err);
    if (!file) return NULL;
    int64_t format = pm_json_int(file, "format", 0);
    bool has_identity = pm_json_member(file, "identity", json_type_object) != NULL;
    if (format == RUN_FORMAT && has_identity) return file;
    pm_fail(err, "%s: %s wrote this", path.text,
            format > RUN_FORMAT ? "a newer PackMamba" : "another program");
    json_object_put(file);
    return NULL;
}

// Release 0.1.0 wrote only the summary.
pm_run_state pm_run_file_state(json_object *file) {
    json_object *summary = pm_json_member(file, "summary", json_type_object);
    int64_t finished =
        pm_json_text(summary, "model_dtype", NULL) ? pm_json_int(summary, "steps", 0) : 0;
    return (pm_run_state){
        .model_steps = pm_json_int(file, "model_steps", finished),
        .trainer = pm_run_mark_of(pm_json_member(file, "trainer", json_type_string)),
    };
}

// A run that release 0.1.0 began owns the checkpoints without a mark.
bool pm_run_file_marks(json_object *file, pm_series *series, pm_error *err) {
    json_object *marks = pm_json_member(file, "marks", json_type_array);
    if (!marks) return pm_series_add_mark(series, 0, err);
    for (size_t i = 0; i < json_object_array_length(marks); i++)
        if (!pm_series_add_mark(series, pm_run_mark_of(json_object_array_get_idx(marks, i)), err))
            return false;
    return true;
}

bool pm_identity_get(json_object *file, pm_settings *identity, pm_error *err) {
    json_object *saved = pm_json_member(file, "identity", json_type_object);
    for (struct lh_entry *at = saved ? lh_table_head(json_object_get_object(saved)) : NULL; at;
         at = lh_entry_next(at))
        pm_settings_add(identity, lh_entry_k(at), "%s",
                        pm_json_text(saved, lh_entry_k(at), "none"));
    return pm_settings_check(identity, err);
}

const char *pm_identity_difference(const pm_settings *saved, const pm_settings *wanted) {
    const pm_settings *sides[] = {wanted, saved};
    for (size_t side = 0; side < PM_COUNT(sides); side++) {
        for (size_t i = 0; i < sides[side]->count; i++) {
            const char *key = sides[side]->items[i].key,
                       *asked = pm_settings_find(wanted, key, "none");
            // Release 0.1.0 knew its --init model only by the fingerprint.
            const char *unsaved = strcmp(key, "init_checksum") == 0 ? asked : "none";
            if (strcmp(pm_settings_find(saved, key, unsaved), asked) != 0) return key;
        }
    }
    return NULL;
}

void pm_identity_put(pm_json_writer *writer, const pm_settings *identity) {
    pm_json_open_object(writer, "identity");
    for (size_t i = 0; i < identity->count; i++)
        pm_json_put_text(writer, identity->items[i].key, identity->items[i].value);
    pm_json_close_object(writer);
}

bool pm_run_file_write(const pm_series *series, const pm_settings *identity, pm_run_state state,
                       const pm_train_summary *summary, pm_error *err) {
    pm_json_writer writer = {0};
    pm_json_open_object(&writer, NULL);
    pm_json_put_int(&writer, "format", RUN_FORMAT);
    pm_identity_put(&writer, identity);
    pm_json_open_array(&writer, "marks");
    for (size_t i = 0; i < series->mark_count; i++)
        pm_run_mark_put(&writer, NULL, series->marks[i]);
    pm_json_close_array(&writer);
    pm_json_put_int(&writer, "model_steps", state.model_steps);
    if (state.trainer) pm_run_mark_put(&writer, "trainer", state.trainer);
    if (summary) {
        pm_json_open_object(&writer, "summary");
        pm_summary_put(&writer, summary);
        pm_json_close_object(&writer);
    }
    pm_json_close_object(&writer);
    return pm_write_json_file(pm_path_in(series->run, PM_RUN_FILE).text, &writer, err);
}
