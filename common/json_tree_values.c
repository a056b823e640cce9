// Reads the values of nodes whose grammar has been checked.
#include <utf8proc.h>

#include "common/json_tree.h"

enum { REPLACEMENT_CHARACTER = 0xFFFD, LONGEST_INTEGER_DIGITS = 18 };

static int32_t read_hex(const char *digits) {
    int32_t value = 0;
    for (int i = 0; i < 4; i++) value = value * 16 + (digits[i] & 0xF) + (digits[i] > '9' ? 9 : 0);
    return value;
}

// `*at` stands after "\u".
static int32_t read_code_point(pm_json_tree *tree, const char **at, const char *end) {
    int32_t high = read_hex(*at);
    *at += 4;
    if (high < 0xD800 || high > 0xDFFF) return high;
    int32_t low = end - *at >= 6 && memcmp(*at, "\\u", 2) == 0 ? read_hex(*at + 2) : 0;
    if (high < 0xDC00 && low >= 0xDC00 && low <= 0xDFFF) {
        *at += 6;
        return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
    }
    tree->lone_surrogates++;
    return REPLACEMENT_CHARACTER;
}

// No escape is shorter than what it stands for, so writing never overtakes reading.
static size_t unescape(pm_json_tree *tree, char *text, size_t size) {
    static const char meanings[128] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                       ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
    const char *at = text, *end = text + size;
    char *out = text;
    while (at < end) {
        if (*at != '\\') {
            const char *backslash = memchr(at, '\\', (size_t)(end - at));
            size_t run = (size_t)((backslash ? backslash : end) - at);
            memmove(out, at, run);
            out += run;
            at += run;
            continue;
        }
        at += 2;
        if (at[-1] == 'u')
            out += utf8proc_encode_char(read_code_point(tree, &at, end), (utf8proc_uint8_t *)out);
        else
            *out++ = meanings[(unsigned char)at[-1]];
    }
    return (size_t)(out - text);
}

void pm_node_unescape(pm_json_tree *tree, pm_node *string) {
    string->size = (uint32_t)unescape(tree, tree->text + string->start, string->size);
    string->escaped = false;
}

bool pm_node_integer(const pm_json_tree *tree, const pm_node *node, int64_t *value) {
    if (node->type != PM_NODE_NUMBER || node->size > LONGEST_INTEGER_DIGITS) return false;
    const char *at = tree->text + node->start, *end = at + node->size;
    bool negative = *at == '-';
    int64_t magnitude = 0;
    for (at += negative; at < end; at++) {
        if (*at < '0' || *at > '9') return false;
        magnitude = magnitude * 10 + (*at - '0');
    }
    *value = negative ? -magnitude : magnitude;
    return true;
}

const char *pm_node_describe(const pm_node *node) {
    static const char *const names[] = {"null",     "true or false", "a number",
                                        "a string", "a list",        "an object"};
    return names[node->type];
}

pm_node *pm_node_member(pm_json_tree *tree, pm_node *object, pm_view key) {
    pm_node *found = NULL;
    if (object->type != PM_NODE_OBJECT) return NULL;
    const pm_node *end = pm_node_after(object);
    for (pm_node *name = object + 1; name < end; name = pm_node_after(name + 1)) {
        pm_view text = pm_node_text(tree, name);
        if (pm_same_view(text, key)) found = name + 1;
    }
    if (found) found->used = true;
    return found;
}
