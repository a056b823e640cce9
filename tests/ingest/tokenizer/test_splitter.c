// The hand-written splitters against their regular expressions.
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "common/random.h"
#include "ingest/tokenizer/pattern.h"
#include "ingest/tokenizer/splitter.h"
#include "tests/support/support.h"

#define LINES(digits)                                                                              \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits                           \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

enum { TEXTS = 20000, ASCII_FRAGMENTS = 29 };

// The last three: a space to PCRE2 alone, and a letter and a digit of Unicode 15 and 16.
// clang-format off
static const char *const fragments[] = {
    " ", " ", "\n", "\r", "\t", "\v", "'", "'", "s", "S", "t", "re", "ll", "Ve", "d", "m", "word",
    "0", "9", "123", ".", "-", "@", "[", "`", "{", "/", ":", "\x1c",
    "é", "ſ", "語", "٣", "😀", "\xC2\x85", "\u00A0", "\u3000", "\u0301",
    "\u180E", "\U00031350", "\U00010D40",
};
// clang-format on

static void make_text(pm_random *random, pm_buffer *text) {
    pm_error err;
    size_t kinds = pm_random_below(random, 2) ? ASCII_FRAGMENTS : PM_COUNT(fragments);
    text->size = 0;
    for (size_t left = 1 + pm_random_below(random, 120); left; left--) {
        const char *fragment = fragments[pm_random_below(random, kinds)];
        size_t times = pm_random_below(random, 40) ? 1 : 1 + pm_random_below(random, 70);
        while (times--) assert_ok(pm_buffer_append(text, fragment, strlen(fragment), &err), &err);
    }
}

static void compare(pm_splitter splitter, const pm_pattern *pattern, pm_matcher *matcher,
                    const pm_text_piece *piece) {
    pm_error err;
    for (size_t position = 0; position < piece->size;) {
        uint32_t ends[PM_SPLIT_BATCH];
        size_t count = pm_split_words(splitter, piece, position, ends);
        assert_in_range(count, 1, PM_SPLIT_BATCH);
        for (size_t i = 0; i < count; position = ends[i++]) {
            pm_match match;
            assert_ok(pm_pattern_find(pattern, matcher, piece, position, &match, &err), &err);
            if (match.start != position || match.end != ends[i])
                fail_msg("at %zu: %u, not %zu, in \"%.*s\"", position, ends[i], match.end,
                         (int)piece->size, piece->text);
        }
    }
}

static void cuts_where_the_pattern_does(void **state) {
    const char *source = *state;
    pm_error err;
    pm_splitter splitter = pm_splitter_for(source);
    pm_pattern *pattern = pm_pattern_compile(source, strlen(source), false, &err);
    pm_matcher *matcher = pm_matcher_new(&err);
    assert_ok(pattern && matcher, &err);
    assert_int_not_equal(splitter, PM_SPLITTER_NONE);
    pm_random random = pm_random_start(1, splitter);
    pm_buffer text = {0};
    for (int i = 0; i < TEXTS; i++) {
        make_text(&random, &text);
        // What may be read past a piece must not matter, and nothing beyond that may be read.
        size_t readable = text.size + (size_t)(i % 2) * 100;
        uint8_t *bytes = pm_allocate(readable, 1, &err);
        assert_ok(bytes, &err);
        memset(bytes, "s \n1\xC3"[i % 5], readable);
        memcpy(bytes, text.data, text.size);
        compare(splitter, pattern, matcher,
                &(pm_text_piece){.text = bytes, .size = text.size, .readable = readable});
        free(bytes);
    }
    pm_buffer_free(&text);
    pm_matcher_free(matcher);
    pm_pattern_free(pattern);
}

static void a_pattern_that_gives_up_is_an_error(void **state) {
    (void)state;
    enum { SIZE = 4 << 20 };
    static uint8_t text[SIZE];
    memset(text, 'a', SIZE);
    const char source[] = "(?:a|b)+[cd]";
    pm_error err;
    pm_pattern *pattern = pm_pattern_compile(source, strlen(source), false, &err);
    pm_matcher *matcher = pm_matcher_new(&err);
    assert_ok(pattern && matcher, &err);
    pm_text_piece piece = {.text = text, .size = SIZE, .readable = SIZE};
    assert_fails(pm_pattern_find(pattern, matcher, &piece, 0, &(pm_match){0}, &err), &err,
                 "gave up");
    pm_matcher_free(matcher);
    pm_pattern_free(pattern);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        {"gpt2", cuts_where_the_pattern_does, .initial_state = PM_GPT2_PATTERN},
        {"qwen", cuts_where_the_pattern_does, .initial_state = LINES("\\p{N}")},
        {"llama3", cuts_where_the_pattern_does, .initial_state = LINES("\\p{N}{1,3}")},
        cmocka_unit_test(a_pattern_that_gives_up_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
