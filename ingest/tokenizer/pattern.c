#include "ingest/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "ingest/tokenizer/unicode.h"

// A run of 256 MiB needs a few steps a byte; a pattern that needs more would never finish.
enum { MATCH_STEP_LIMIT = INT32_MAX, MATCH_HEAP_KIB = 64 * 1024 };

struct pm_pattern {
    pcre2_code *code;
};

struct pm_matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
};

// PCRE2's own \s also takes U+180E.
static const char white_space[] = "\\x{9}-\\x{D}\\x{85}\\p{Z}";

typedef struct {
    const char *cursor; // in a source that ends with NUL
    pm_buffer out;
    int class_depth;
} translation;

static bool put(translation *state, const char *text, pm_error *err) {
    return pm_buffer_append(&state->out, text, strlen(text), err);
}

static bool copy(translation *state, size_t size, pm_error *err) {
    state->cursor += size;
    return pm_buffer_append(&state->out, state->cursor - size, size, err);
}

static bool refuse(const translation *state, int size, pm_error *err) {
    return pm_fail(err, "\"%.*s\" in a regular expression is not implemented", size, state->cursor);
}

// White space if `category` is NULL. The escape takes `size` bytes of the source.
static bool put_set(translation *state, const char *category, bool negated, int size,
                    pm_error *err) {
    bool alone = state->class_depth == 0;
    if (negated && !alone) return refuse(state, size, err);
    state->cursor += size;
    if (alone && !put(state, negated ? "[^" : "[", err)) return false;
    bool ok = category ? pm_buffer_printf(&state->out, err, "\\p{%s}", category) &&
                             pm_append_recent_ranges(&state->out, category, err)
                       : put(state, white_space, err);
    return ok && (!alone || put(state, "]", err));
}

static bool translate_property(translation *state, pm_error *err) {
    const char *name = state->cursor + 3, *end = strchr(state->cursor, '}');
    if (!end || state->cursor[2] != '{') return refuse(state, 2, err);
    int size = (int)(end + 1 - state->cursor);
    // Scripts and unassigned code points depend on the version of Unicode.
    if (end - name > 2 || !strchr("LMNPSZ", name[0])) return refuse(state, size, err);
    char category[3] = {0};
    memcpy(category, name, (size_t)(end - name));
    return put_set(state, category, state->cursor[1] == 'P', size, err);
}

static bool translate_escape(translation *state, pm_error *err) {
    char kind = state->cursor[1];
    if (kind == 's' || kind == 'S') return put_set(state, NULL, kind == 'S', 2, err);
    if (kind == 'd' || kind == 'D') return put_set(state, "Nd", kind == 'D', 2, err);
    if (kind == 'p' || kind == 'P') return translate_property(state, err);
    if (kind == 'u' && strspn(state->cursor + 2, "0123456789abcdefABCDEF") >= 4) {
        state->cursor += 6;
        return pm_buffer_printf(&state->out, err, "\\x{%.4s}", state->cursor - 4);
    }
    if (kind == 'x' && state->cursor[2] == '{' && strchr(state->cursor, '}'))
        return copy(state, strcspn(state->cursor, "}") + 1, err);
    bool same_meaning = kind && (!isalnum((unsigned char)kind) || strchr("rntfAzZ", kind));
    return same_meaning ? copy(state, 2, err) : refuse(state, 2, err);
}

// A class inside a class adds to it, so its brackets are left out.
static bool translate_in_class(translation *state, pm_error *err) {
    const char *text = state->cursor;
    if (strncmp(text, "&&", 2) == 0 || strncmp(text, "[^", 2) == 0 || strncmp(text, "[:", 2) == 0)
        return refuse(state, 2, err);
    if (text[0] != '[' && text[0] != ']') return copy(state, 1, err);
    state->class_depth += text[0] == '[' ? 1 : -1;
    if (state->class_depth == 0) return copy(state, 1, err);
    if (text[1] == '-') return refuse(state, 2, err);
    state->cursor++;
    return true;
}

static bool is_known_group(const char *text) {
    static const char *const openings[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    for (size_t i = 0; i < PM_COUNT(openings); i++)
        if (strncmp(text, openings[i], strlen(openings[i])) == 0) return true;
    return text[1] != '?' && text[1] != '*';
}

static bool translate_next(translation *state, pm_error *err) {
    const char *text = state->cursor;
    if (text[0] == '\\') return translate_escape(state, err);
    if (state->class_depth) return translate_in_class(state, err);
    if (text[0] == '(' && !is_known_group(text)) return refuse(state, 3, err);
    if (text[0] == '{') { // Oniguruma reads {,n}, {n}? and {n,m}+ in its own way
        size_t size = 1 + strspn(text + 1, "0123456789,");
        bool repeated = text[size] == '}' && (text[size + 1] == '+' || text[size + 1] == '?');
        if (text[1] == ',' || repeated) return refuse(state, (int)size + 2, err);
    }
    if (text[0] == '[') {
        if (text[text[1] == '^' ? 2 : 1] == ']') return refuse(state, 3, err);
        state->class_depth = 1;
    }
    return copy(state, 1, err);
}

static bool fail_pcre2(const char *what, int code, pm_error *err) {
    PCRE2_UCHAR reason[160];
    pcre2_get_error_message(code, reason, sizeof reason);
    return pm_fail(err, "%s: %s", what, (const char *)reason);
}

static bool compile(pm_pattern *pattern, const char *source, size_t size, uint32_t options,
                    pm_error *err) {
    int code = 0;
    PCRE2_SIZE offset = 0;
    pattern->code = pcre2_compile((PCRE2_SPTR)source, size, options, &code, &offset, NULL);
    if (!pattern->code) return fail_pcre2("a regular expression does not compile", code, err);
    uint32_t matches_empty = 0;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (matches_empty) return pm_fail(err, "a pattern that matches empty text is not implemented");
    pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE); // without it, matching is only slower
    return true;
}

static bool compile_translated(pm_pattern *pattern, const char *source, size_t size,
                               pm_error *err) {
    translation state = {.cursor = source};
    bool ok = put(&state, "(*LF)", err);
    while (ok && state.cursor < source + size) ok = translate_next(&state, err);
    ok = ok && compile(pattern, state.out.data, state.out.size,
                       PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NO_AUTO_CAPTURE, err);
    pm_buffer_free(&state.out);
    return ok;
}

pm_pattern *pm_pattern_compile(const char *source, size_t size, bool literal, pm_error *err) {
    pm_pattern *pattern = pm_allocate(1, sizeof *pattern, err);
    if (!pattern) return NULL;
    if (literal ? compile(pattern, source, size, PCRE2_UTF | PCRE2_LITERAL, err)
                : compile_translated(pattern, source, size, err))
        return pattern;
    pm_pattern_free(pattern);
    return NULL;
}

void pm_pattern_free(pm_pattern *pattern) {
    if (pattern) pcre2_code_free(pattern->code);
    free(pattern);
}

pm_matcher *pm_matcher_new(pm_error *err) {
    pm_matcher *matcher = pm_allocate(1, sizeof *matcher, err);
    if (!matcher) return NULL;
    matcher->data = pcre2_match_data_create(1, NULL);
    matcher->context = pcre2_match_context_create(NULL);
    if (!matcher->data || !matcher->context) {
        pm_matcher_free(matcher);
        pm_fail(err, "out of memory for a regular expression");
        return NULL;
    }
    pcre2_set_match_limit(matcher->context, MATCH_STEP_LIMIT);
    pcre2_set_heap_limit(matcher->context, MATCH_HEAP_KIB);
    return matcher;
}

void pm_matcher_free(pm_matcher *matcher) {
    if (!matcher) return;
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
    free(matcher);
}

static int run(const pm_pattern *pattern, pm_matcher *matcher, const pm_text_piece *piece,
               size_t position, uint32_t options) {
    return pcre2_match(pattern->code, piece->text, piece->size, position,
                       options | PCRE2_NO_UTF_CHECK, matcher->data, matcher->context);
}

bool pm_pattern_find(const pm_pattern *pattern, pm_matcher *matcher, const pm_text_piece *piece,
                     size_t position, pm_match *match, pm_error *err) {
    int result = run(pattern, matcher, piece, position, 0);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT)
        result = run(pattern, matcher, piece, position, PCRE2_NO_JIT);
    *match = (pm_match){piece->size, piece->size};
    if (result == PCRE2_ERROR_NOMATCH) return true;
    if (result < 0)
        return fail_pcre2("the tokenizer's regular expression gave up on this text", result, err);
    const PCRE2_SIZE *offsets = pcre2_get_ovector_pointer(matcher->data);
    *match = (pm_match){offsets[0], offsets[1]};
    return true;
}
