// The input is tried as a checkpoint's list of checksums and as its position.
#include <stdio.h>
#include <stdlib.h>

#include "common/files.h"
#include "common/progress.h"
#include "train/checkpoint/series.h"

static pm_path run;

static void remove_run(void) {
    pm_error err;
    (void)pm_remove_tree(run.text, &err);
}

static void make_run(void) {
    pm_error err;
    const char *temporary = getenv("TMPDIR");
    run = pm_path_in(temporary ? temporary : "/tmp", "fuzz-checkpoint-XXXXXX");
    if (!mkdtemp(run.text) || !pm_make_folders(pm_checkpoint_path(run.text, 1).text, &err)) abort();
    atexit(remove_run);
    pm_set_note_command(NULL);
}

static pm_path place(const char *name, const uint8_t *data, size_t size) {
    pm_path path = pm_path_in(pm_checkpoint_path(run.text, 1).text, name);
    FILE *file = fopen(path.text, "wb");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0) abort();
    return path;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!run.text[0]) make_run();
    pm_error err;
    pm_position position;
    if (pm_position_read(place("position.json", data, size).text, &position, &err) &&
        (position.step < 0 || position.micro_tokens < 0 || position.recompute > PM_RECOMPUTE_LAYER))
        abort();
    place("checksums.txt", data, size);
    // No file lists its own checksum.
    if (pm_series_find(&(pm_series){.run = run.text}, &position, &err)) abort();
    return 0;
}
