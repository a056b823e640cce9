// For the targets whose readers take paths: a scratch folder, and the input as files in it.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/files.h"
#include "common/progress.h"
#include "common/view.h"
#include "train/checkpoint/paths.h"

static pm_path scratch;

static inline void remove_scratch(void) {
    (void)pm_remove_tree(scratch.text, &(pm_error){0});
}

// In memory where that can be had, since every input is written anew.
static inline pm_path in_scratch(const char *name) {
    if (!scratch.text[0]) {
        const char *temporary = getenv("TMPDIR");
        if (!temporary) temporary = access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp";
        scratch = pm_path_in(temporary, "fuzz-XXXXXX");
        if (!mkdtemp(scratch.text) || atexit(remove_scratch) != 0) abort();
        pm_set_note_command(NULL);
    }
    return pm_path_in(scratch.text, name);
}

// A name that cannot be a file's in `folder` is passed over.
static inline void place_file(const char *folder, const char *name, pm_view content) {
    if (strstr(name, "..")) return;
    pm_path path = pm_path_in(folder, name), parent = path;
    *strrchr(parent.text, '/') = '\0';
    FILE *file = pm_make_folders(parent.text, &(pm_error){0}) ? fopen(path.text, "wb") : NULL;
    if (file && (fwrite(content.data, 1, content.size, file) != content.size || fclose(file) != 0))
        abort();
}

// For an input that is several files, as `tail -n +1 FILE...` prints them: each after a line
// "==> PATH <==". Returns a folder that holds those and no others.
static inline pm_path lay_out_files(const uint8_t *data, size_t size) {
    pm_error err;
    pm_path folder = in_scratch("input");
    if (!pm_remove_tree(folder.text, &err) || !pm_make_folders(folder.text, &err)) abort();
    const char *end = (const char *)data + size;
    for (const char *at = memmem(data, size, "==> ", 4); at;) {
        const char *name = at + 4, *name_end = memmem(name, (size_t)(end - name), " <==\n", 5);
        if (!name_end) break;
        const char *content = name_end + 5;
        const char *next = memmem(content, (size_t)(end - content), "\n==> ", 5);
        char text[256];
        (void)snprintf(text, sizeof text, "%.*s", (int)(name_end - name), name);
        place_file(folder.text, text, (pm_view){content, (size_t)((next ? next : end) - content)});
        at = next ? next + 1 : NULL;
    }
    return folder;
}
