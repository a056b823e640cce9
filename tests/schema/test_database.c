// Opening stores, statements and blobs.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "common/outputs.h"
#include "common/random.h"
#include "schema/blobs.h"
#include "schema/database.h"
#include "schema/histogram.h"
#include "tests/support/support.h"

static const char *make_store(const char *name, bool finished, const char *sql) {
    pm_error err;
    const char *path = scratch_path(name);
    pm_database *database = pm_database_write(path, PM_STORE_CORPUS, "PRAGMA synchronous = OFF",
                                              "CREATE TABLE t (x)", &err);
    assert_ok(database && pm_database_execute(database, sql, &err), &err);
    assert_ok(!finished || pm_database_mark_finished(database, &err), &err);
    pm_database_close(database);
    return path;
}

static void what_is_no_finished_store_is_refused_by_name(void **state) {
    (void)state;
    const char *partial = make_store("a.db" PM_PARTIAL_SUFFIX, false, "");
    const char *cut_short = make_store("a.db", true, "INSERT INTO t VALUES (zeroblob(50000))");
    char *beside_partial = strndup(partial, strlen(partial) - strlen(PM_PARTIAL_SUFFIX));
    assert_int_equal(truncate(cut_short, 30000), 0);
    const struct {
        const char *path, *words;
    } cases[] = {
        {scratch_path("missing.db"), "No such file"},
        {scratch_path(""), "folder"},
        {scratch_file("empty.db", "", 0), "empty"},
        {scratch_file("text.jsonl", "{}\n", 3), "not a PackMamba store"},
        {make_store("a.db", true, "PRAGMA application_id = 7"), "not a PackMamba store"},
        {make_store("a.db", true, "PRAGMA application_id = 0x504D706B"),
         "this is a pack store, but a corpus store is needed here. pm-ingest"},
        {make_store("a.db", true, "PRAGMA user_version = 9"),
         "format 9, but this version reads format 1"},
        {partial, "unfinished"},
        {beside_partial, "unfinished"},
        {cut_short, "damaged"},
    };
    for (size_t i = 0; i < PM_COUNT(cases); i++) {
        pm_error err;
        assert_fails(pm_database_open(cases[i].path, PM_STORE_CORPUS, &err), &err, cases[i].words);
        assert_contains(err.message, cases[i].path);
    }
    free(beside_partial);
}

static void a_name_is_never_taken_for_a_uri(void **state) {
    (void)state;
    pm_error err;
    const char *path = make_store("50%25 a?mode=memory#b.db", true, "");
    pm_database *database = pm_database_open(path, PM_STORE_CORPUS, &err);
    assert_ok(database, &err);
    assert_fails(pm_database_execute(database, "INSERT INTO t VALUES (1)", &err), &err, "readonly");
    pm_database_close(database);
}

static void columns_of_the_wrong_type_are_damage(void **state) {
    (void)state;
    pm_error err;
    int64_t number = 0;
    double real = 0;
    const char *path = make_store("a.db", true, "INSERT INTO meta VALUES ('size', '12x')");
    pm_database *database = pm_database_open(path, PM_STORE_CORPUS, &err);
    const pm_column *one_int = PM_COLUMNS(pm_int_column(&number));
    assert_fails(pm_database_numbers(database, "SELECT 1.5", NULL, one_int, &err), &err,
                 "wrong type");
    assert_fails(pm_database_numbers(database, "SELECT NULL", NULL, one_int, &err), &err,
                 "wrong type");
    assert_fails(pm_database_numbers(database, "SELECT x FROM t", NULL, one_int, &err), &err,
                 "no row");
    assert_fails(pm_meta_int(database, "size", 0, 99, &number, &err), &err, "out of range");
    assert_fails(pm_meta_int(database, "other", 0, 99, &number, &err), &err, "lacks the key");
    assert_ok(pm_database_numbers(
                  database, "SELECT ?, ?", PM_VALUES(pm_int(INT64_MIN), pm_real(NAN)),
                  PM_COLUMNS(pm_int_column(&number), pm_or_null(pm_real_column(&real))), &err),
              &err);
    assert_true(number == INT64_MIN && isnan(real));
    pm_database_close(database);
}

static void tokens_are_little_endian_and_below_the_vocabulary(void **state) {
    (void)state;
    int32_t tokens[] = {0x0102, 65535}, back[2];
    uint8_t blob[9];
    pm_encode_tokens(tokens, 2, 2, blob + 1);
    assert_memory_equal(blob + 1, "\x02\x01\xFF\xFF", 4);
    assert_false(pm_decode_tokens(blob + 1, 2, 65535, back));
    assert_true(pm_decode_tokens(blob + 1, 2, 65536, back));
    assert_memory_equal(back, tokens, sizeof tokens);
    assert_true(pm_tokens_are_valid("\0\0\1\0", 1, 65537));
    assert_false(pm_tokens_are_valid("\1\0\1\0", 1, 65537));
    assert_false(pm_tokens_are_valid("\xFF\xFF\xFF\xFF", 1, INT32_MAX));
}

static void masks_are_copied_and_counted_at_any_offset(void **state) {
    (void)state;
    enum { BITS = 64 };
    pm_random random = pm_random_start(1, 0);
    for (int round = 0; round < 2000; round++) {
        uint8_t flags[BITS], from[BITS / 8], to[BITS / 8] = {0};
        for (size_t i = 0; i < BITS; i++) flags[i] = (uint8_t)pm_random_below(&random, 2);
        pm_encode_mask(flags, BITS, from);
        size_t count = pm_random_below(&random, 40), set = 0;
        size_t from_start = pm_random_below(&random, 24), to_start = pm_random_below(&random, 24);
        pm_mask_copy(to, to_start, from, from_start, count);
        for (size_t i = 0; i < BITS; i++) {
            bool want = i >= to_start && i < to_start + count && flags[from_start + i - to_start];
            assert_int_equal((to[i / 8] >> i % 8) & 1, want);
            set += want;
        }
        assert_int_equal(pm_mask_count(from, from_start, count), set);
    }
}

static void histogram_buckets_tile_the_lengths(void **state) {
    (void)state;
    for (int bucket = 0; bucket < PM_BUCKETS; bucket++) {
        assert_int_equal(pm_bucket_of(pm_bucket_low(bucket)), bucket);
        assert_int_equal(pm_bucket_of(pm_bucket_high(bucket)), bucket);
    }
    assert_int_equal(pm_bucket_high(PM_BUCKETS - 1), INT32_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_no_finished_store_is_refused_by_name),
        cmocka_unit_test(a_name_is_never_taken_for_a_uri),
        cmocka_unit_test(columns_of_the_wrong_type_are_damage),
        cmocka_unit_test(tokens_are_little_endian_and_below_the_vocabulary),
        cmocka_unit_test(masks_are_copied_and_counted_at_any_offset),
        cmocka_unit_test(histogram_buckets_tile_the_lengths),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
