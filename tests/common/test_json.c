#include "tests/support/support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/json.h"
#include "common/memory.h"
#include "common/random.h"

static pm_error err;

static json_object *parse(const char *text) {
    return pm_json_parse(text, strlen(text), "x.json", &err);
}

static void test_broken_text_is_placed(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "it is empty"},
        {"{\n\"a\": 1,\n\"b\" 2}", "x.json:3: not valid JSON"},
        {"{\"a\": [1,\n", "x.json:2: not valid JSON: the text ends too early"},
        {"{} {}", "not valid JSON"},
        {"\"\xFF\"", "invalid UTF-8"},
        {"\"\xED\xA0\x80\"", "invalid UTF-8"},
        {"null", "only null"},
        {"{a: 1}", "x.json:1: not valid JSON"},
        {"[1,\n,2]", "x.json:2: not valid JSON"},
        {"\"a", "the text ends too early"},
        {"\"\\x41\"", "not valid JSON"},
        {"\"\\u12\"", "not valid JSON"},
    };
    for (size_t i = 0; i < PM_COUNT(cases); i++)
        assert_fails(parse(cases[i][0]), &err, cases[i][1]);
    assert_fails(pm_json_parse("{}\0x", 4, "x.json", &err), &err, "not valid JSON");
}

static void test_nesting_is_bounded(void **state) {
    (void)state;
    static char brackets[100000];
    memset(brackets, '[', sizeof brackets - 1);
    assert_fails(parse(brackets), &err, "too deep");
}

static void test_escapes_are_undone(void **state) {
    (void)state;
    json_object *text = parse("\"\\/\\b\\u0000\\u00e9\\ud83d\\uDE00\\ud83d\\u0041\\udc00\"");
    static const char want[] = "/\b\0\u00e9\U0001F600\uFFFDA\uFFFD";
    assert_int_equal(json_object_get_string_len(text), sizeof want - 1);
    assert_memory_equal(json_object_get_string(text), want, sizeof want);
    json_object_put(text);
}

// As transformers writes Mamba-2's time_step_limit.
static void test_numbers_that_are_not_finite_are_read_and_kept(void **state) {
    (void)state;
    json_object *first = parse("{\"a\": Infinity, \"b\": -Infinity, \"c\": NaN, \"d\": 1e-05}");
    const char *path = scratch_path("x.json");
    assert_ok(first && pm_json_write(path, first, &err), &err);
    json_object *object = pm_json_read(path, &err);
    assert_close(pm_json_real(object, "a", 0), INFINITY, 0);
    assert_close(pm_json_real(object, "b", 0), -INFINITY, 0);
    assert_true(isnan(pm_json_real(object, "c", 0)));
    assert_close(pm_json_real(object, "d", 0), 1e-5, 0);
    json_object_put(object);
    json_object_put(first);
}

// A NaN does not read back as an equal value, so the texts are compared as well.
static void test_a_value_with_a_nan_is_spelled_as_asked(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{\"a/b\": [1, NaN]}", "{\"a/b\":[1,NaN]}"},
        {"[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, NaN]", "[1,2,3,4,5,6,7,8,9,10,11,12,NaN]"}};
    for (size_t i = 0; i < PM_COUNT(cases); i++) {
        json_object *value = parse(cases[i][0]);
        const char *text = pm_json_spell(value, JSON_C_TO_STRING_PLAIN, "x.json", &err);
        assert_ok(text, &err);
        assert_string_equal(text, cases[i][1]);
        json_object_put(value);
    }
}

static void test_a_number_that_would_change_is_not_spelled(void **state) {
    (void)state;
    static const char *const texts[] = {"[01e]", "[111111111111111111111111111111E+]"};
    for (size_t i = 0; i < PM_COUNT(texts); i++) {
        json_object *value = parse(texts[i]);
        assert_null(pm_json_spell(value, JSON_C_TO_STRING_PLAIN, "x.json", &err));
        assert_string_equal(err.message,
                            "x.json: not valid JSON: a number has no digit after its e");
        json_object_put(value);
    }
}

static void test_members_are_taken_by_type(void **state) {
    (void)state;
    json_object *first =
        parse("\xEF\xBB\xBF{\"t\": \"a/b\", \"i\": 3, \"r\": 0.5, \"b\": true}\r\n");
    const char *path = scratch_path("x.json");
    assert_ok(first && pm_json_write(path, first, &err), &err);
    json_object *object = pm_json_read(path, &err);
    assert_string_equal(pm_json_text(object, "t", ""), "a/b");
    assert_string_equal(pm_json_text(object, "i", "fallback"), "fallback");
    assert_int_equal(pm_json_int(object, "i", 0), 3);
    assert_int_equal(pm_json_int(object, "r", 7), 7);
    assert_close(pm_json_real(object, "r", 0) + pm_json_real(object, "i", 0), 3.5, 0);
    assert_true(pm_json_bool(object, "b", false) && pm_json_bool(NULL, "b", true));
    json_object_put(object);
    json_object_put(first);
}

static void test_writer_escapes_and_nests(void **state) {
    (void)state;
    pm_json_writer writer = {0};
    pm_json_open_object(&writer, NULL);
    pm_json_put_bytes(&writer, "k\"", "\0\n\\\xC3\xA9\xC3", 6);
    pm_json_open_array(&writer, "all");
    pm_json_put_int(&writer, NULL, INT64_MIN);
    pm_json_put_int(&writer, NULL, 0);
    pm_json_put_real(&writer, NULL, 2);
    pm_json_put_real(&writer, NULL, 0.1);
    pm_json_put_real(&writer, NULL, NAN);
    pm_json_put_text(&writer, NULL, NULL);
    pm_json_close_array(&writer);
    pm_json_put_bool(&writer, "b", false);
    pm_json_close_object(&writer);
    char *text = pm_json_finish(&writer, &err);
    assert_string_equal(text, "{\"k\\\"\": \"\\u0000\\n\\\\\xC3\xA9\xEF\xBF\xBD\", \"all\": "
                              "[-9223372036854775808, 0, 2.0, 0.1, null, null], \"b\": false}");
    free(text);
}

static void test_reals_read_back_exactly(void **state) {
    (void)state;
    pm_random random = pm_random_start(1, 0);
    for (int exponent = -1000; exponent < 1000; exponent++) {
        double value = ldexp(pm_random_normal(&random), exponent);
        pm_json_writer writer = {0};
        pm_json_put_real(&writer, NULL, value);
        char *text = pm_json_finish(&writer, &err);
        json_object *number = parse(text);
        assert_close(json_object_get_double(number), value, 0);
        json_object_put(number);
        free(text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_broken_text_is_placed),
        cmocka_unit_test(test_nesting_is_bounded),
        cmocka_unit_test(test_escapes_are_undone),
        cmocka_unit_test(test_numbers_that_are_not_finite_are_read_and_kept),
        cmocka_unit_test(test_a_value_with_a_nan_is_spelled_as_asked),
        cmocka_unit_test(test_a_number_that_would_change_is_not_spelled),
        cmocka_unit_test(test_members_are_taken_by_type),
        cmocka_unit_test(test_writer_escapes_and_nests),
        cmocka_unit_test(test_reals_read_back_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
