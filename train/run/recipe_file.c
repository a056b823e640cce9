#include "train/run/recipe_file.h"

#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "train/data/place.h"
#include "train/run/identity.h"
#include "train/run/run_file.h"

static void put_run(pm_json_writer *writer, const pm_settings *identity, int64_t steps,
                    const pm_position *position) {
    pm_json_put_int(writer, "step", position->step);
    pm_json_put_int(writer, "tokens", position->tokens);
    pm_json_put_real(writer, "loss", position->loss);
    pm_json_put_int(writer, "steps", steps);
    pm_json_put_int(writer, "warmup_steps", position->warmup_steps);
    pm_identity_put(writer, identity);
}

static bool pass_steps(pm_recipe_writer *self, int64_t step, pm_error *err) {
    if (!self->order && !(self->order = pm_order_open(&self->recipe->order, err))) return false;
    pm_order_step passed;
    for (; self->recipe->origin.step + self->steps_passed < step; self->steps_passed++)
        if (!pm_order_next(self->order, &passed, err)) return false;
    return true;
}

char *pm_recipe_file_text(pm_recipe_writer *self, const pm_position *position, pm_error *err) {
    if (!pass_steps(self, position->step, err)) return NULL;
    pm_json_writer writer = {0};
    pm_json_open_object(&writer, NULL);
    put_run(&writer, self->identity, self->recipe->schedule.steps, position);
    pm_json_put_text(&writer, "weights", self->options->weights); // the identity's are rounded
    pm_json_open_object(&writer, "data");
    bool ok = pm_place_put(&writer, self->mixture, self->order, err);
    pm_json_close_object(&writer);
    pm_json_close_object(&writer);
    char *text = pm_json_finish(&writer, ok ? err : &(pm_error){0});
    if (ok) return text;
    free(text);
    return NULL;
}

void pm_recipe_writer_free(pm_recipe_writer *self) {
    pm_order_close(self->order);
}

static bool read_released_run(const char *run, pm_settings *identity, int64_t *steps,
                              pm_error *err) {
    json_object *file = pm_run_file_read(run, err);
    pm_run_record record = {0};
    bool ok = file && pm_run_record_read(pm_path_in(run, PM_RUN_STORE).text, &record, err) &&
              pm_identity_get(file, identity, err);
    const char *length = pm_run_record_setting(&record, "steps");
    *steps = length ? strtoll(length, NULL, 10) : 0;
    pm_run_record_free(&record);
    json_object_put(file);
    return ok || pm_fail_at(err, "a checkpoint of release 0.1.0 needs its run's folder round it");
}

static json_object *describe_released(const char *folder, const pm_position *position,
                                      pm_error *err) {
    pm_settings identity = {0};
    pm_json_writer writer = {0};
    int64_t steps;
    char *text = NULL;
    if (read_released_run(pm_path_in(folder, "../..").text, &identity, &steps, err)) {
        pm_json_open_object(&writer, NULL);
        put_run(&writer, &identity, steps, position);
        pm_json_close_object(&writer);
        text = pm_json_finish(&writer, err);
    }
    json_object *file = text ? pm_json_parse(text, strlen(text), folder, err) : NULL;
    free(text);
    pm_settings_free(&identity);
    return file;
}

json_object *pm_recipe_file_read(const char *folder, pm_error *err) {
    pm_position position;
    if (pm_checkpoint_check(folder, PM_CHECK_POSITION, &position, err) != PM_CHECK_SOUND)
        return NULL;
    pm_path path = pm_path_in(folder, PM_RECIPE_FILE);
    if (position.mark == 0 && pm_path_is_missing(path.text))
        return describe_released(folder, &position, err);
    return pm_json_read(path.text, err);
}
