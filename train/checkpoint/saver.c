#include "train/checkpoint/saver.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/json.h"
#include "common/progress.h"
#include "common/threads.h"
#include "train/checkpoint/saved_files.h"

struct pm_saver {
    pm_saver_options options;
    float *copies[PM_CHECKPOINT_BUFFERS];
    bool lacks_memory;
    pm_error memory_error;

    // From the thread's start until it is joined, these are its own.
    pm_save save;
    pm_checkpoint content;
    double stall_seconds;
    pm_save_times times;
    bool failed;
    pm_error error;

    pthread_t thread;
    bool needs_join;
    atomic_bool writing;
};

pm_saver *pm_saver_open(const pm_saver_options *options, pm_error *err) {
    pm_saver *saver = pm_allocate(1, sizeof *saver, err);
    if (!saver) return NULL;
    saver->options = *options;
    saver->content = (pm_checkpoint){
        .model = options->model, .base = options->base, .tokenizer = options->tokenizer};
    return saver;
}

void pm_saver_close(pm_saver *saver) {
    if (!saver) return;
    pm_error err;
    if (!pm_saver_wait(saver, &err)) pm_note("%s", err.message);
    pm_device *device = saver->options.device;
    for (int i = 0; i < PM_CHECKPOINT_BUFFERS; i++)
        device->kernels->release(device, PM_PINNED_MEMORY, saver->copies[i]);
    free(saver);
}

static size_t buffer_bytes(const pm_saver *saver) {
    return (size_t)pm_model_trained_count(saver->options.model) * sizeof(float);
}

static bool is_writer(const pm_saver *saver) {
    return pm_ranks_index(saver->options.ranks) == 0;
}

// Whether the first `buffers` copies have their memory.
static bool reserve(pm_saver *saver, int buffers) {
    pm_device *device = saver->options.device;
    for (int i = 0; i < buffers; i++) {
        if (saver->copies[i]) continue;
        if (saver->lacks_memory) return false;
        saver->copies[i] = device->kernels->allocate(device, PM_PINNED_MEMORY, buffer_bytes(saver),
                                                     &saver->memory_error);
        if (saver->copies[i]) continue;
        pm_note("no host memory for a copy of the model (%s), so saving cannot overlap training",
                saver->memory_error.message);
        saver->lacks_memory = true;
        return false;
    }
    return true;
}

void pm_saver_reserve(pm_saver *saver) {
    if (is_writer(saver)) reserve(saver, PM_CHECKPOINT_BUFFERS);
}

static bool write_best_file(const char *folder, const pm_save *save, pm_error *err) {
    pm_json_writer writer = {0};
    pm_json_open_object(&writer, NULL);
    pm_json_put_int(&writer, "step", save->position.step);
    pm_json_put_real(&writer, "loss", save->validation_loss);
    pm_json_close_object(&writer);
    return pm_write_json_file(pm_path_in(folder, PM_BEST_FILE).text, &writer, err);
}

bool pm_read_best(const char *run, int64_t *step, double *validation_loss, pm_error *err) {
    pm_path path = pm_path_in(run, PM_BEST_FOLDER "/" PM_BEST_FILE);
    json_object *saved = NULL;
    if (pm_path_exists(path.text) && !(saved = pm_json_read(path.text, err))) {
        pm_error cause = *err;
        return pm_fail(err, "%s. Move its folder away to go on without it.", cause.message);
    }
    *step = pm_json_int(saved, "step", 0);
    *validation_loss = pm_json_real(saved, "loss", INFINITY);
    json_object_put(saved);
    return true;
}

static bool may_write(const pm_saver *saver, pm_error *err) {
    return saver->options.may_write(saver->options.context, err);
}

static bool write_draft(const pm_saver *saver, const char *name, const char *draft, pm_error *err) {
    const pm_saver_options *options = &saver->options;
    if (options->base && strcmp(name, PM_MODEL_FOLDER) == 0)
        return pm_save_merged(draft, options->base,
                              pm_path_in(options->series->run, PM_ADAPTER_FOLDER).text,
                              options->tokenizer, options->model_type, err);
    return pm_checkpoint_write_weights(draft, &saver->content, options->model_type, NULL, err) &&
           (strcmp(name, PM_BEST_FOLDER) != 0 || write_best_file(draft, &saver->save, err));
}

// A draft takes long to write, so the folder is checked both before and after.
static bool write_model(const pm_saver *saver, const char *name, pm_error *err) {
    pm_path folder = pm_path_in(saver->options.series->run, name);
    pm_model_places places;
    return may_write(saver, err) && pm_find_model_places(folder.text, &places, err) &&
           write_draft(saver, name, places.draft.text, err) && may_write(saver, err) &&
           pm_publish_model(&places, err);
}

static bool publish_checkpoint(pm_saver *saver, const char *path, pm_error *err) {
    const pm_saver_options *options = &saver->options;
    pm_path draft = pm_series_draft(options->series);
    char *recipe = options->before_checkpoint(options->context, &saver->save.position, err);
    saver->content.recipe = recipe;
    bool ok = recipe && may_write(saver, err) &&
              pm_checkpoint_write(draft.text, &saver->content, err) && may_write(saver, err) &&
              pm_publish(draft.text, path, err);
    free(recipe);
    return ok;
}

static bool write_checkpoint(pm_saver *saver, pm_error *err) {
    const pm_saver_options *options = &saver->options;
    pm_path path = pm_checkpoint_path(options->series->run, saver->save.position.step);
    double started = pm_seconds();
    if (!publish_checkpoint(saver, path.text, err)) return false;
    double seconds = pm_seconds() - started;

    pm_figure size = pm_show_bytes((double)buffer_bytes(saver) * PM_CHECKPOINT_BUFFERS);
    if (saver->writing) {
        saver->times = (pm_save_times){saver->stall_seconds, seconds};
        pm_note("saved %s: %s written in %.3fs, training stalled for %.3fs", path.text, size.text,
                seconds, saver->stall_seconds);
    } else {
        pm_note("saved %s: %s written in %.3fs", path.text, size.text, seconds);
    }
    return pm_series_prune(options->series, options->keep, err);
}

// The best model goes first: a run that resumes from the checkpoint will not come by it again.
static void *write_save(void *argument) {
    pm_saver *saver = argument;
    const pm_save *save = &saver->save;
    pm_error *err = &saver->error;
    saver->failed =
        !((!save->best || write_model(saver, PM_BEST_FOLDER, err)) &&
          (!save->checkpoint || write_checkpoint(saver, err)) &&
          (!save->model || !saver->options.base || write_model(saver, PM_ADAPTER_FOLDER, err)) &&
          (!save->model || write_model(saver, PM_MODEL_FOLDER, err)));
    if (saver->failed && may_write(saver, err)) {
        pm_error unneeded; // the next start tries again
        (void)pm_tidy_saves(saver->options.series, &unneeded);
    }
    saver->writing = false;
    return NULL;
}

static bool copy_buffers(pm_saver *saver, int buffers, pm_error *err) {
    int64_t count = pm_model_trained_count(saver->options.model);
    for (int i = 0; i < buffers; i++) {
        saver->content.buffers[i] = (pm_flat){.host = saver->copies[i]};
        if (!pm_engine_read(saver->options.engine, (pm_flat_buffer)i, 0, count, saver->copies[i],
                            err))
            return false;
    }
    return true;
}

static bool write_from_engine(pm_saver *saver, pm_error *err) {
    for (int i = 0; i < PM_CHECKPOINT_BUFFERS; i++)
        saver->content.buffers[i] =
            (pm_flat){.engine = saver->options.engine, .buffer = (pm_flat_buffer)i};
    write_save(saver);
    return pm_saver_wait(saver, err);
}

bool pm_saver_save(pm_saver *saver, const pm_save *save, pm_error *err) {
    double started = pm_seconds();
    if (!pm_saver_wait(saver, err)) return false;
    if (!save->checkpoint && !save->best && !save->model) return true;
    int buffers = save->checkpoint ? PM_CHECKPOINT_BUFFERS : 1;
    if (!is_writer(saver)) return copy_buffers(saver, buffers, err);

    saver->save = *save;
    saver->content.position = save->position;
    // Reading the engine is collective, so rank 0 cannot do it in portions on its own.
    bool alone = pm_ranks_count(saver->options.ranks) == 1;
    if (alone && !save->training_goes_on) return write_from_engine(saver, err);
    if (!reserve(saver, buffers)) {
        if (alone) return write_from_engine(saver, err);
        return pm_fail(err, "cannot save: %s. Give rank 0 more host memory.",
                       saver->memory_error.message);
    }
    if (!copy_buffers(saver, buffers, err)) return false;
    saver->stall_seconds = pm_seconds() - started;
    saver->writing = save->training_goes_on;
    saver->needs_join = saver->writing && pm_start_thread(&saver->thread, write_save, saver, err);
    if (saver->needs_join) return true;
    saver->writing = false;
    write_save(saver);
    return pm_saver_wait(saver, err);
}

bool pm_tidy_saves(const pm_series *series, pm_error *err) {
    return pm_series_tidy(series, err) &&
           pm_tidy_model(pm_path_in(series->run, PM_MODEL_FOLDER).text, err) &&
           pm_tidy_model(pm_path_in(series->run, PM_ADAPTER_FOLDER).text, err) &&
           pm_tidy_model(pm_path_in(series->run, PM_BEST_FOLDER).text, err);
}

bool pm_saver_is_writing(const pm_saver *saver) {
    return saver->writing;
}

bool pm_saver_wait(pm_saver *saver, pm_error *err) {
    if (saver->needs_join) pthread_join(saver->thread, NULL);
    saver->needs_join = false;
    if (!saver->failed) return true;
    saver->failed = false;
    *err = saver->error;
    return false;
}

pm_save_times pm_saver_times(const pm_saver *saver) {
    return saver->times;
}
