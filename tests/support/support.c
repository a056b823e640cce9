#include "tests/support/support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"

static char **paths;
static size_t path_count, path_capacity;
static char scratch_root[4096];
static pid_t scratch_owner;

const char *join_path(const char *folder, const char *name) {
    pm_error err;
    assert_ok(pm_reserve(&paths, &path_capacity, path_count + 1, sizeof(char *), &err), &err);
    paths[path_count] = pm_format(&err, "%s%s%s", folder, *name ? "/" : "", name);
    assert_ok(paths[path_count], &err);
    return paths[path_count++];
}

static void remove_scratch(void) {
    pm_error ignored;
    if (getpid() == scratch_owner) pm_remove_tree(scratch_root, &ignored);
}

const char *scratch_path(const char *name) {
    if (!scratch_owner) {
        const char *parent = getenv("TMPDIR");
        snprintf(scratch_root, sizeof scratch_root, "%s/packmamba-XXXXXX",
                 parent && *parent ? parent : "/tmp");
        assert_non_null(mkdtemp(scratch_root));
        scratch_owner = getpid();
        atexit(remove_scratch);
    }
    const char *folder = mkdtemp((char *)join_path(scratch_root, "XXXXXX"));
    assert_non_null(folder);
    return join_path(folder, name);
}

const char *scratch_file(const char *name, const void *bytes, size_t size) {
    const char *path = scratch_path(name);
    pm_error err;
    assert_ok(pm_write_file(path, bytes, size, &err), &err);
    return path;
}

void skip_without_gpu(void) {
    print_message("needs a GPU\n"); // tests/run.py counts these lines
    skip();
}

bool is_close(double got, double want, double tolerance) {
    return got == want || (isfinite(want) && fabs(got - want) <= tolerance);
}

void fail_at(const char *file, int line, const char *message) {
    _assert_true(0, message, file, line);
    abort();
}

void check_contains(const char *text, const char *words, const char *file, int line) {
    if (text && strstr(text, words)) return;
    pm_error report;
    pm_fail(&report, "\"%s\" lacks \"%s\"", text ? text : "(null)", words);
    fail_at(file, line, report.message);
}

void check_close(double got, double want, double tolerance, const char *what, const char *file,
                 int line) {
    if (is_close(got, want, tolerance)) return;
    pm_error report;
    pm_fail(&report, "%s is %.9g, not within %.3g of %.9g", what, got, tolerance, want);
    fail_at(file, line, report.message);
}

void check_all_close(const float *got, const float *want, size_t count, double relative,
                     double absolute, const char *what, const char *file, int line) {
    for (size_t i = 0; i < count; i++) {
        double tolerance = absolute + relative * fabsf(want[i]);
        if (is_close(got[i], want[i], tolerance)) continue;
        char item[256];
        snprintf(item, sizeof item, "%s[%zu]", what, i);
        check_close(got[i], want[i], tolerance, item, file, line);
    }
}
