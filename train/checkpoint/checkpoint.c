#include "train/checkpoint/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/files.h"
#include "train/checkpoint/paths.h"

// PM_CHECKSUMS_FILE has lines of "<16 hex digits>  <file>". PM_POSITION_FILE comes last, which
// shows that none was lost.
enum { CHECKSUM_DIGITS = 16, NAME_COLUMN = CHECKSUM_DIGITS + 2, CHECKSUMS_LIMIT_BYTES = 1 << 16 };

static const char *file_of(const pm_model *model, pm_flat_buffer buffer) {
    if (buffer == PM_WEIGHTS) return model->lora.rank ? PM_ADAPTER_WEIGHTS_FILE : PM_WEIGHTS_FILE;
    return buffer == PM_MOMENTUM ? PM_MOMENTUM_FILE : PM_VARIANCE_FILE;
}

static bool add_checksum(pm_buffer *lines, const char *name, uint64_t checksum, pm_error *err) {
    return pm_buffer_printf(lines, err, "%016" PRIx64 "  %s\n", checksum, name);
}

static bool add_checksum_of(pm_buffer *lines, const char *folder, const char *name, pm_error *err) {
    uint64_t checksum;
    return pm_file_checksum(pm_path_in(folder, name).text, &checksum, err) &&
           add_checksum(lines, name, checksum, err);
}

bool pm_checkpoint_write_weights(const char *folder, const pm_checkpoint *checkpoint,
                                 pm_number_type type, uint64_t *checksum, pm_error *err) {
    const pm_model *model = checkpoint->model;
    const pm_flat weights = checkpoint->buffers[PM_WEIGHTS];
    if (!model->lora.rank)
        return pm_save_model(folder, model, checkpoint->tokenizer, weights, type, checksum, err);
    return pm_save_adapter(folder, model, checkpoint->base, checkpoint->tokenizer, weights,
                           checksum, err);
}

static bool write_model(const char *folder, const pm_checkpoint *checkpoint, pm_buffer *lines,
                        pm_error *err) {
    uint64_t checksum;
    pm_listing files = {0};
    const char *weights = file_of(checkpoint->model, PM_WEIGHTS);
    bool ok = pm_checkpoint_write_weights(folder, checkpoint, PM_FP32, &checksum, err) &&
              pm_list_folder(folder, &files, err);
    for (size_t i = 0; ok && i < files.count; i++)
        ok = strcmp(files.names[i], weights) == 0
                 ? add_checksum(lines, weights, checksum, err)
                 : add_checksum_of(lines, folder, files.names[i], err);
    pm_listing_free(&files);
    return ok;
}

static bool write_moment(const char *folder, const pm_checkpoint *checkpoint, pm_flat_buffer buffer,
                         pm_buffer *lines, pm_error *err) {
    uint64_t checksum;
    const char *name = file_of(checkpoint->model, buffer);
    return pm_save_flat(pm_path_in(folder, name).text, checkpoint->model,
                        checkpoint->buffers[buffer], PM_FP32, &checksum, err) &&
           add_checksum(lines, name, checksum, err);
}

bool pm_checkpoint_write(const char *folder, const pm_checkpoint *checkpoint, pm_error *err) {
    pm_buffer lines = {0};
    bool ok =
        write_model(folder, checkpoint, &lines, err) &&
        pm_make_folders(pm_path_in(folder, PM_OPTIMIZER_FOLDER).text, err) &&
        write_moment(folder, checkpoint, PM_MOMENTUM, &lines, err) &&
        write_moment(folder, checkpoint, PM_VARIANCE, &lines, err) &&
        pm_write_file(pm_path_in(folder, PM_RECIPE_FILE).text, checkpoint->recipe,
                      strlen(checkpoint->recipe), err) &&
        add_checksum_of(&lines, folder, PM_RECIPE_FILE, err) &&
        pm_position_write(pm_path_in(folder, PM_POSITION_FILE).text, &checkpoint->position, err) &&
        add_checksum_of(&lines, folder, PM_POSITION_FILE, err) &&
        pm_write_file(pm_path_in(folder, PM_CHECKSUMS_FILE).text, lines.data, lines.size, err);
    pm_buffer_free(&lines);
    return ok;
}

static pm_check_result damaged(pm_error *err, const char *path, const char *cause) {
    pm_fail(err, "%s: %s", path, cause);
    return PM_CHECK_DAMAGED;
}

static bool is_well_formed(const char *line) {
    return strspn(line, "0123456789abcdef") == CHECKSUM_DIGITS &&
           strncmp(line + CHECKSUM_DIGITS, "  ", 2) == 0 && line[NAME_COLUMN] &&
           !strchr("/.", line[NAME_COLUMN]) && !strstr(line, "..") && strlen(line) <= NAME_MAX;
}

static pm_check_result check_file(const char *folder, const char *line, pm_error *err) {
    pm_path path = pm_path_in(folder, line + NAME_COLUMN);
    if (pm_path_is_missing(path.text)) return damaged(err, path.text, "it is missing");
    uint64_t found;
    if (!pm_file_checksum(path.text, &found, err)) return PM_CHECK_FAILED;
    if (found == strtoull(line, NULL, 16)) return PM_CHECK_SOUND;
    return damaged(err, path.text, "its checksum does not match");
}

static pm_check_result check_lines(const char *folder, const char *list, char *lines,
                                   pm_check_extent extent, pm_error *err) {
    bool complete = false;
    for (char *line = lines, *end; (end = strchr(line, '\n')); line = end + 1) {
        *end = 0;
        if (!is_well_formed(line)) return damaged(err, list, "a line is garbled");
        complete = strcmp(line + NAME_COLUMN, PM_POSITION_FILE) == 0;
        if (!complete && extent == PM_CHECK_POSITION) continue;
        pm_check_result result = check_file(folder, line, err);
        if (result != PM_CHECK_SOUND) return result;
    }
    return complete ? PM_CHECK_SOUND : damaged(err, list, "it is cut short");
}

pm_check_result pm_checkpoint_check(const char *folder, pm_check_extent extent,
                                    pm_position *position, pm_error *err) {
    pm_path list = pm_path_in(folder, PM_CHECKSUMS_FILE);
    struct stat status;
    if (stat(folder, &status) != 0) { // such as a link to a disk that is not mounted
        pm_fail_errno(err, "%s", folder);
        return PM_CHECK_FAILED;
    }
    if (pm_path_is_missing(list.text)) return damaged(err, list.text, "it is missing");
    pm_buffer lines = {0};
    pm_check_result result = pm_read_file(list.text, CHECKSUMS_LIMIT_BYTES, &lines, err)
                                 ? check_lines(folder, list.text, lines.data, extent, err)
                                 : PM_CHECK_FAILED;
    pm_buffer_free(&lines);
    if (result != PM_CHECK_SOUND) return result;
    return pm_position_read(pm_path_in(folder, PM_POSITION_FILE).text, position, err)
               ? PM_CHECK_SOUND
               : PM_CHECK_FAILED;
}

bool pm_checkpoint_load(const char *folder, const pm_model *model, pm_engine *engine,
                        pm_error *err) {
    for (int buffer = 0; buffer < PM_CHECKPOINT_BUFFERS; buffer++)
        if (!pm_load_flat(pm_path_in(folder, file_of(model, buffer)).text, model,
                          (pm_flat){.engine = engine, .buffer = (pm_flat_buffer)buffer}, err))
            return false;
    return true;
}
