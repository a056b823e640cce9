#include "train/run/run_file.h"

#include "train/run/identity.h"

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
