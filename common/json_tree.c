// Checks JSON's grammar and lays down the nodes.
#include "common/json_tree.h"

#include <ctype.h>
#include <stdlib.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

_Static_assert(PM_JSON_DEPTH_LIMIT == 512, "the message names the limit");
const char pm_json_too_deep[] = "the JSON is nested deeper than the limit of 512";
_Static_assert(PM_JSON_VALUE_LIMIT == 16777216, "the message names the limit");
const char pm_json_too_many[] =
    "the record holds more than the limit of 16,777,216 values and keys. Split it into several.";

typedef struct {
    pm_json_tree *tree;
    const char *at, *end;
    pm_error *err;
} parser;

inline const char *pm_json_find_string_stop(const char *at, const char *end) {
#ifdef __SSE2__
    for (; end - at >= 16; at += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)at);
        __m128i control = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1F)), bytes);
        __m128i special = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')),
                                       _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
        int stops = _mm_movemask_epi8(_mm_or_si128(control, special));
        if (stops) return at + __builtin_ctz((unsigned)stops);
    }
#endif
    while (at < end && *at != '"' && *at != '\\' && (unsigned char)*at >= 0x20) at++;
    return at;
}

static bool fail_expected(const parser *self, const char *expected) {
    if (self->at == self->end)
        return pm_fail_record(self->err, "broken JSON: expected %s, but the record ends", expected);
    unsigned char found = (unsigned char)*self->at;
    const char *line = memrchr(self->tree->text, '\n', (size_t)(self->at - self->tree->text));
    long byte = self->at - (line ? line + 1 : self->tree->text) + 1;
    if (found < ' ' || found > '~')
        return pm_fail_record(self->err, "broken JSON at byte %ld: expected %s, found byte 0x%02X",
                              byte, expected, found);
    return pm_fail_record(self->err, "broken JSON at byte %ld: expected %s, found %c", byte,
                          expected, found);
}

// Loops move a copy of `at`: a char may alias it, so it would be stored after each byte.
static inline void skip_spaces(parser *self) {
    const char *at = self->at;
    while (at < self->end && *at <= ' ' && pm_json_is_space(*at)) at++;
    self->at = at;
}

static inline bool take(parser *self, char byte) {
    if (self->at == self->end || *self->at != byte) return false;
    self->at++;
    return true;
}

// White space is looked for only where the byte is not next.
static inline bool take_spaced(parser *self, char byte) {
    if (take(self, byte)) return true;
    skip_spaces(self);
    return take(self, byte);
}

static bool take_word(parser *self, const char *word) {
    bool found =
        pm_view_starts((pm_view){self->at, (size_t)(self->end - self->at)}, word, strlen(word));
    if (found) self->at += strlen(word);
    return found;
}

static inline bool take_digits(parser *self) {
    const char *first = self->at, *at = first;
    while (at < self->end && *at >= '0' && *at <= '9') at++;
    self->at = at;
    return at > first;
}

// The node's text runs from `start` to where the parser stands.
static inline bool add_node(parser *self, pm_node_type type, const char *start, bool escaped) {
    pm_json_tree *tree = self->tree;
    if (tree->count == PM_JSON_VALUE_LIMIT)
        return pm_fail_record(self->err, "%s", pm_json_too_many);
    if (tree->count == tree->capacity &&
        !pm_reserve(&tree->nodes, &tree->capacity, tree->count + 1, sizeof(pm_node), self->err))
        return false;
    tree->nodes[tree->count++] = (pm_node){(uint32_t)(start - tree->text),
                                           (uint32_t)(self->at - start),
                                           1,
                                           (uint8_t)type,
                                           escaped,
                                           false};
    return true;
}

static bool parse_escape(parser *self) {
    if (take(self, 'u')) {
        for (int i = 0; i < 4; i++, self->at++) {
            if (self->at == self->end || !isxdigit((unsigned char)*self->at))
                return fail_expected(self, "four hex digits after \\u");
        }
        return true;
    }
    for (const char *known = "n\"\\t/rbf"; *known; known++) {
        if (take(self, *known)) return true;
    }
    return fail_expected(self, "one of \" \\ / b f n r t u after a backslash");
}

// From a string's first stop to its closing quote.
static bool parse_escaped(parser *self) {
    while (self->at == self->end || *self->at != '"') {
        if (!take(self, '\\')) return fail_expected(self, "the string's closing quote");
        if (!parse_escape(self)) return false;
        self->at = pm_json_find_string_stop(self->at, self->end);
    }
    return true;
}

static inline __attribute__((always_inline)) bool parse_string(parser *self) {
    const char *start = self->at;
    self->at = pm_json_find_string_stop(start, self->end);
    bool escaped = self->at == self->end || *self->at != '"';
    if ((escaped && !parse_escaped(self)) || !add_node(self, PM_NODE_STRING, start, escaped))
        return false;
    self->at++;
    return true;
}

static bool parse_word(parser *self, const char *start) {
    if (take_word(self, "Infinity")) return add_node(self, PM_NODE_NUMBER, start, false);
    if (self->at > start) return fail_expected(self, "a digit");
    if (take_word(self, "null")) return add_node(self, PM_NODE_NULL, start, false);
    if (take_word(self, "NaN")) return add_node(self, PM_NODE_NUMBER, start, false);
    if (take_word(self, "true") || take_word(self, "false"))
        return add_node(self, PM_NODE_BOOLEAN, start, false);
    return fail_expected(self, "a value");
}

static bool parse_scalar(parser *self) {
    const char *start = self->at;
    take(self, '-');
    if (!take(self, '0') && !take_digits(self)) return parse_word(self, start);
    if (take(self, '.') && !take_digits(self)) return fail_expected(self, "a digit");
    if (take(self, 'e') || take(self, 'E')) {
        if (!take(self, '+')) take(self, '-');
        if (!take_digits(self)) return fail_expected(self, "a digit");
    }
    return add_node(self, PM_NODE_NUMBER, start, false);
}

static bool parse_key(parser *self) {
    skip_spaces(self);
    if (!take(self, '"')) return fail_expected(self, "a key in double quotes");
    if (!parse_string(self)) return false;
    return take_spaced(self, ':') || fail_expected(self, "a colon");
}

static inline __attribute__((always_inline)) bool parse_value(parser *self, int depth);

static bool parse_container(parser *self, pm_node_type type, char closer, int depth) {
    size_t first = self->tree->count;
    if (depth > PM_JSON_DEPTH_LIMIT) return pm_fail_record(self->err, "%s", pm_json_too_deep);
    if (!add_node(self, type, self->at, false)) return false;
    skip_spaces(self);
    if (take(self, closer)) return true;
    do {
        if ((type == PM_NODE_OBJECT && !parse_key(self)) || !parse_value(self, depth)) return false;
    } while (take_spaced(self, ','));
    self->tree->nodes[first].nodes = (uint32_t)(self->tree->count - first);
    return take(self, closer) ||
           fail_expected(self, closer == '}' ? "a comma or }" : "a comma or ]");
}

static inline bool parse_value(parser *self, int depth) {
    skip_spaces(self);
    if (take(self, '"')) return parse_string(self);
    if (take(self, '{')) return parse_container(self, PM_NODE_OBJECT, '}', depth + 1);
    if (take(self, '[')) return parse_container(self, PM_NODE_LIST, ']', depth + 1);
    return parse_scalar(self);
}

bool pm_json_tree_parse(pm_json_tree *tree, char *text, size_t size, size_t *position,
                        pm_error *err) {
    parser self = {tree, text + *position, text + size, err};
    tree->text = text;
    tree->count = 0;
    bool ok = parse_value(&self, 0);
    *position = (size_t)(self.at - text);
    return ok;
}

void pm_json_tree_free(pm_json_tree *tree) {
    free(tree->nodes);
    *tree = (pm_json_tree){0};
}
