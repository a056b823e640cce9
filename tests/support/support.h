// What every C test needs: cmocka, scratch files and checks of numbers.
#pragma once

// clang-format off
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
// clang-format on

#include "common/error.h"

// Paths last until the program ends; do not free them.

// A path for `name` in a new, empty folder that is removed at exit. "" gives the folder.
const char *scratch_path(const char *name);
const char *scratch_file(const char *name, const void *bytes, size_t size); // the same, written
const char *join_path(const char *folder, const char *name);

// Skips a test that only a real GPU can run. CI fails on any other skip.
void skip_without_gpu(void);

// Fails the test with the error's message unless `call` gave true or a pointer.
#define assert_ok(call, err) ((call) ? (void)0 : fail_at(__FILE__, __LINE__, (err)->message))

// Passes if `call` gave false or NULL with a message that holds `words`.
#define assert_fails(call, err, words)                                                             \
    ((call) ? fail_at(__FILE__, __LINE__, "succeeded, but should fail: " #call)                    \
            : assert_contains((err)->message, words))

#define assert_contains(text, words) check_contains(text, words, __FILE__, __LINE__)

// |got - want| <= tolerance. A NaN on either side fails.
#define assert_close(got, want, tolerance)                                                         \
    check_close(got, want, tolerance, #got, __FILE__, __LINE__)

// The same for each of `count` floats, within absolute + relative * |want|.
#define assert_all_close(got, want, count, relative, absolute)                                     \
    check_all_close(got, want, count, relative, absolute, #got, __FILE__, __LINE__)

bool is_close(double got, double want, double tolerance);

_Noreturn void fail_at(const char *file, int line, const char *message);
void check_contains(const char *text, const char *words, const char *file, int line);
void check_close(double got, double want, double tolerance, const char *what, const char *file,
                 int line);
void check_all_close(const float *got, const float *want, size_t count, double relative,
                     double absolute, const char *what, const char *file, int line);
