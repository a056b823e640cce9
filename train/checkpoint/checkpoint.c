#include "train/checkpoint/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/progress.h"
#include "train/checkpoint/paths.h"

// The moments lie in a folder of their own, since some tools load every *.safetensors they see.
#define OPTIMIZER_FOLDER "optimizer"
#define POSITION_FILE "position.json"
// Lines of "<16 hex digits>  <file>". POSITION_FILE comes last, which shows that none was lost.
#define CHECKSUMS_FILE "checksums.txt"
enum { CHECKSUM_DIGITS = 16, NAME_COLUMN = CHECKSUM_DIGITS + 2, CHECKSUMS_LIMIT_BYTES = 1 << 16 };

static const char *const buffer_files[PM_CHECKPOINT_BUFFERS] = {
    [PM_WEIGHTS] = PM_WEIGHTS_FILE,
    [PM_MOMENTUM] = OPTIMIZER_FOLDER "/momentum.safetensors",
    [PM_VARIANCE] = OPTIMIZER_FOLDER "/variance.safetensors",
};

typedef struct {
    int64_t *steps; // newest first
    size_t count;
} step_list;

static int newest_first(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a < b) - (a > b);
}

// 0 for a name that is not a checkpoint's.
static int64_t step_named(const char *run, const char *name) {
    const char *dash = strchr(name, '-');
    int64_t step = dash ? strtoll(dash + 1, NULL, 10) : 0;
    pm_path path = pm_checkpoint_path(run, step);
    return step > 0 && strcmp(strrchr(path.text, '/') + 1, name) == 0 ? step : 0;
}

static bool list_steps(const char *run, step_list *list, pm_error *err) {
    *list = (step_list){0};
    pm_path folder = pm_path_in(run, PM_CHECKPOINTS_FOLDER);
    if (!pm_path_exists(folder.text)) return true;
    pm_listing listing;
    if (!pm_list_folder(folder.text, &listing, err)) return false;
    list->steps = pm_allocate(listing.count, sizeof *list->steps, err);
    for (size_t i = 0; list->steps && i < listing.count; i++) {
        int64_t step = step_named(run, listing.names[i]);
        if (step > 0) list->steps[list->count++] = step;
    }
    pm_listing_free(&listing);
    if (!list->steps) return false;
    qsort(list->steps, list->count, sizeof *list->steps, newest_first);
    return true;
}

static bool add_checksum(pm_buffer *lines, const char *name, uint64_t checksum, pm_error *err) {
    return pm_buffer_printf(lines, err, "%016" PRIx64 "  %s\n", checksum, name);
}

static bool add_checksum_of(pm_buffer *lines, const char *folder, const char *name, pm_error *err) {
    uint64_t checksum;
    return pm_file_checksum(pm_path_in(folder, name).text, &checksum, err) &&
           add_checksum(lines, name, checksum, err);
}

static bool write_model(const char *folder, const pm_checkpoint *checkpoint, pm_buffer *lines,
                        pm_error *err) {
    uint64_t checksum;
    pm_listing files = {0};
    bool ok = pm_save_model(folder, checkpoint->model, checkpoint->tokenizer,
                            checkpoint->buffers[PM_WEIGHTS], PM_FP32, &checksum, err) &&
              pm_list_folder(folder, &files, err);
    for (size_t i = 0; ok && i < files.count; i++)
        ok = strcmp(files.names[i], PM_WEIGHTS_FILE) == 0
                 ? add_checksum(lines, PM_WEIGHTS_FILE, checksum, err)
                 : add_checksum_of(lines, folder, files.names[i], err);
    pm_listing_free(&files);
    return ok;
}

static bool write_moment(const char *folder, const pm_checkpoint *checkpoint, pm_flat_buffer buffer,
                         pm_buffer *lines, pm_error *err) {
    uint64_t checksum;
    return pm_save_flat(pm_path_in(folder, buffer_files[buffer]).text, checkpoint->model,
                        checkpoint->buffers[buffer], PM_FP32, &checksum, err) &&
           add_checksum(lines, buffer_files[buffer], checksum, err);
}

static bool write_files(const char *folder, const pm_checkpoint *checkpoint, pm_error *err) {
    pm_buffer lines = {0};
    bool ok =
        write_model(folder, checkpoint, &lines, err) &&
        pm_make_folders(pm_path_in(folder, OPTIMIZER_FOLDER).text, err) &&
        write_moment(folder, checkpoint, PM_MOMENTUM, &lines, err) &&
        write_moment(folder, checkpoint, PM_VARIANCE, &lines, err) &&
        pm_position_write(pm_path_in(folder, POSITION_FILE).text, &checkpoint->position, err) &&
        add_checksum_of(&lines, folder, POSITION_FILE, err) &&
        pm_write_file(pm_path_in(folder, CHECKSUMS_FILE).text, lines.data, lines.size, err);
    pm_buffer_free(&lines);
    return ok;
}

bool pm_checkpoint_prune(const char *run, int64_t keep, pm_error *err) {
    step_list list;
    bool ok = list_steps(run, &list, err);
    for (size_t i = (size_t)keep; ok && i < list.count; i++)
        ok = pm_discard(run, pm_checkpoint_path(run, list.steps[i]).text, err);
    free(list.steps);
    return ok;
}

bool pm_checkpoint_save(const char *run, const pm_checkpoint *checkpoint, pm_error *err) {
    pm_path draft = pm_path_in(run, PM_DRAFT_FOLDER);
    return write_files(draft.text, checkpoint, err) &&
           pm_make_folders(pm_path_in(run, PM_CHECKPOINTS_FOLDER).text, err) &&
           pm_publish(draft.text, pm_checkpoint_path(run, checkpoint->position.step).text, err);
}

static bool check_file(const char *folder, const char *line, pm_error *err) {
    char *digits_end;
    uint64_t wanted = strtoull(line, &digits_end, 16), found;
    if (digits_end != line + CHECKSUM_DIGITS || strncmp(digits_end, "  ", 2) != 0 ||
        line[NAME_COLUMN] == '/' || strstr(line, "..") || strlen(line) > NAME_MAX)
        return pm_fail(err, "%s/" CHECKSUMS_FILE ": a line is garbled", folder);
    pm_path path = pm_path_in(folder, line + NAME_COLUMN);
    if (!pm_file_checksum(path.text, &found, err)) return false;
    return found == wanted || pm_fail(err, "%s: its checksum does not match", path.text);
}

static bool check_files(const char *folder, pm_error *err) {
    pm_buffer lines = {0};
    pm_path path = pm_path_in(folder, CHECKSUMS_FILE);
    bool ok = pm_read_file(path.text, CHECKSUMS_LIMIT_BYTES, &lines, err), complete = false;
    for (char *line = lines.data, *end; ok && (end = strchr(line, '\n')); line = end + 1) {
        *end = 0;
        ok = check_file(folder, line, err);
        complete = ok && strcmp(line + NAME_COLUMN, POSITION_FILE) == 0;
    }
    pm_buffer_free(&lines);
    return ok && (complete || pm_fail(err, "%s: it is cut short", path.text));
}

static bool check_checkpoint(const char *run, int64_t step, pm_position *position, pm_error *err) {
    pm_path folder = pm_checkpoint_path(run, step);
    if (!check_files(folder.text, err) ||
        !pm_position_read(pm_path_in(folder.text, POSITION_FILE).text, position, err))
        return false;
    return position->step == step ||
           pm_fail(err, "%s: it holds step %" PRId64, folder.text, position->step);
}

static bool set_aside(const char *run, int64_t step, pm_error *err) {
    pm_path path = pm_checkpoint_path(run, step);
    char *aside = pm_format(err, "%s/" PM_CHECKPOINTS_FOLDER "/damaged-%08" PRId64, run, step);
    bool ok = aside && pm_remove_tree(aside, err) && pm_publish(path.text, aside, err);
    if (ok) pm_note("moved the damaged checkpoint to %s, which you may delete", aside);
    free(aside);
    return ok;
}

bool pm_checkpoint_find(const char *run, pm_position *position, pm_error *err) {
    *position = (pm_position){0};
    step_list list;
    if (!list_steps(run, &list, err)) return false;
    size_t sound = 0;
    for (; sound < list.count && !check_checkpoint(run, list.steps[sound], position, err); sound++)
        if (sound + 1 < list.count)
            pm_note("a checkpoint is damaged (%s); falling back to that of step %" PRId64,
                    err->message, list.steps[sound + 1]);
    bool ok = sound < list.count || list.count == 0;
    if (!ok) {
        pm_error cause = *err;
        pm_fail(err,
                "%s: every checkpoint is damaged (%s). Restore a copy, or start over with "
                "--force.",
                run, cause.message);
    }
    for (size_t i = 0; ok && i < sound; i++) ok = set_aside(run, list.steps[i], err);
    free(list.steps);
    return ok;
}

bool pm_checkpoint_load(const char *run, int64_t step, const pm_model *model, pm_engine *engine,
                        pm_error *err) {
    pm_path folder = pm_checkpoint_path(run, step);
    for (int buffer = 0; buffer < PM_CHECKPOINT_BUFFERS; buffer++)
        if (!pm_load_flat(pm_path_in(folder.text, buffer_files[buffer]).text, model,
                          (pm_flat){.engine = engine, .buffer = (pm_flat_buffer)buffer}, err))
            return false;
    return true;
}
