// Expressions, by recursive descent, from what binds most tightly to what binds least.
#include "ingest/template/parser.h"
#include "ingest/template/text.h"

enum { LONGEST_KEY = 64 };

static jinja_node *constant(jinja_parser *parser, pm_datum value) {
    jinja_node *node = jinja_new_node(parser, JINJA_CONSTANT, NULL, NULL);
    node->value = value;
    return node;
}

static jinja_node *binary(jinja_parser *parser, jinja_operator operation, jinja_node *left,
                          jinja_node *right) {
    jinja_node *node = jinja_new_node(parser, JINJA_BINARY, left, right);
    node->operation = operation;
    return node;
}

static void note_key(jinja_parser *parser, pm_datum key) {
    static const char *const ahead[] = {"last", "nextitem", "length", "revindex", "revindex0"};
    if (key.size <= LONGEST_KEY) jinja_intern(parser->vm, &parser->template->keys, key);
    for (size_t i = 0; i < PM_COUNT(ahead); i++) parser->looks_ahead += pm_datum_is(key, ahead[i]);
}

// ---- Literals and names

jinja_node *jinja_parse_variable(jinja_parser *parser) {
    pm_datum name = jinja_expect_name(parser);
    if (pm_datum_is(name, "varargs") || pm_datum_is(name, "kwargs") || pm_datum_is(name, "caller"))
        jinja_refuse(parser->vm, "a macro's \"%.*s\"", JINJA_SHOWN(name));
    jinja_node *node = jinja_new_node(parser, JINJA_VARIABLE, NULL, NULL);
    node->value = name;
    node->symbol = jinja_intern(parser->vm, &parser->template->symbols, name);
    return node;
}

static jinja_node *sequence(jinja_parser *parser, pm_datum_kind kind, jinja_node *first) {
    jinja_node *node = jinja_new_node(parser, JINJA_SEQUENCE, first, NULL);
    node->value.kind = (uint8_t)kind;
    return node;
}

jinja_node *jinja_parse_tuple(jinja_parser *parser, jinja_node *(*parse_item)(jinja_parser *)) {
    jinja_node *first = parse_item(parser);
    if (!jinja_sees(parser, ",")) return first;
    for (jinja_node *last = first; jinja_accept(parser, ","); last = last->next) {
        if (jinja_sees(parser, ")") || jinja_sees(parser, "%}") || jinja_sees(parser, "}}")) break;
        last->next = parse_item(parser);
    }
    return sequence(parser, PM_DATUM_TUPLE, first);
}

// Whether another item comes before `closing`, which is taken. A comma may follow the last.
static bool has_item(jinja_parser *parser, bool is_first, const char *closing) {
    if (jinja_accept(parser, closing)) return false;
    if (!is_first && !jinja_accept(parser, ",")) jinja_raise_unexpected(parser, closing);
    return !jinja_accept(parser, closing);
}

static jinja_node *parse_container(jinja_parser *parser, pm_datum_kind kind, const char *closing) {
    jinja_node *node = sequence(parser, kind, NULL);
    for (jinja_node **link = &node->a; has_item(parser, !node->a, closing); link = &(*link)->next) {
        *link = jinja_parse_expression(parser);
        if (kind != PM_DATUM_OBJECT) continue;
        jinja_expect(parser, ":");
        link = &(*link)->next;
        *link = jinja_parse_expression(parser);
    }
    return node;
}

static jinja_node *parse_strings(jinja_parser *parser) {
    pm_datum text = parser->token++->value;
    while (parser->token->kind == JINJA_TOKEN_STRING)
        text = jinja_join_two(parser->vm, text, parser->token++->value);
    note_key(parser, text);
    return constant(parser, text);
}

static jinja_node *parse_primary(jinja_parser *parser) {
    if (parser->token->kind == JINJA_TOKEN_STRING) return parse_strings(parser);
    if (parser->token->kind == JINJA_TOKEN_NUMBER) return constant(parser, parser->token++->value);
    if (jinja_accept(parser, "true") || jinja_accept(parser, "True"))
        return constant(parser, pm_datum_boolean(true));
    if (jinja_accept(parser, "false") || jinja_accept(parser, "False"))
        return constant(parser, pm_datum_boolean(false));
    if (jinja_accept(parser, "none") || jinja_accept(parser, "None"))
        return constant(parser, pm_datum_none());
    if (parser->token->kind == JINJA_TOKEN_NAME) return jinja_parse_variable(parser);
    if (jinja_accept(parser, "[")) return parse_container(parser, PM_DATUM_LIST, "]");
    if (jinja_accept(parser, "{")) return parse_container(parser, PM_DATUM_OBJECT, "}");
    if (!jinja_accept(parser, "(")) jinja_raise_unexpected(parser, "a value");
    jinja_node *inner = jinja_sees(parser, ")") ? sequence(parser, PM_DATUM_TUPLE, NULL)
                                                : jinja_parse_tuple(parser, jinja_parse_expression);
    jinja_expect(parser, ")");
    return inner;
}

// ---- What follows a value

static jinja_node *parse_argument(jinja_parser *parser) {
    if (jinja_accept(parser, "**"))
        return jinja_new_node(parser, JINJA_KEYWORDS, jinja_parse_expression(parser), NULL);
    if (jinja_accept(parser, "*"))
        return jinja_new_node(parser, JINJA_SPREAD, jinja_parse_expression(parser), NULL);
    const jinja_token *token = parser->token;
    if (token->kind != JINJA_TOKEN_NAME || token[1].kind != JINJA_TOKEN_SIGN ||
        !pm_datum_is(token[1].value, "="))
        return jinja_parse_expression(parser);
    parser->token += 2;
    jinja_node *node = jinja_new_node(parser, JINJA_KEYWORD, jinja_parse_expression(parser), NULL);
    node->value = token->value;
    return node;
}

static jinja_node *parse_arguments(jinja_parser *parser) {
    jinja_node *first = NULL;
    bool named = false;
    for (jinja_node **link = &first; has_item(parser, !first, ")"); link = &(*link)->next) {
        *link = parse_argument(parser);
        bool has_name = (*link)->kind == JINJA_KEYWORD || (*link)->kind == JINJA_KEYWORDS;
        if (named && !has_name)
            jinja_raise(parser->vm, "an argument with no name follows one that has a name");
        named = has_name;
    }
    return first;
}

static jinja_node *parse_bound(jinja_parser *parser) {
    return jinja_sees(parser, ":") || jinja_sees(parser, "]") ? NULL
                                                              : jinja_parse_expression(parser);
}

static jinja_node *parse_subscript(jinja_parser *parser, jinja_node *holder) {
    jinja_node *node = jinja_new_node(parser, JINJA_ITEM, holder, parse_bound(parser));
    if (jinja_accept(parser, ":")) {
        node->kind = JINJA_SLICE;
        node->c = parse_bound(parser);
        if (jinja_accept(parser, ":")) node->d = parse_bound(parser);
    } else if (!node->b) {
        jinja_raise_unexpected(parser, "a value");
    }
    jinja_expect(parser, "]");
    return node;
}

static jinja_node *parse_attribute(jinja_parser *parser, jinja_node *holder) {
    if (parser->token->kind == JINJA_TOKEN_NUMBER)
        return jinja_new_node(parser, JINJA_ITEM, holder, parse_primary(parser));
    jinja_node *node = jinja_new_node(parser, JINJA_ATTRIBUTE, holder, NULL);
    node->value = jinja_expect_name(parser);
    note_key(parser, node->value);
    return node;
}

static jinja_node *parse_postfix(jinja_parser *parser, jinja_node *node) {
    for (;;) {
        if (jinja_accept(parser, "."))
            node = parse_attribute(parser, node);
        else if (jinja_accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (jinja_accept(parser, "("))
            node = jinja_new_node(parser, JINJA_CALL, node, parse_arguments(parser));
        else
            return node;
    }
}

jinja_node *jinja_parse_filter(jinja_parser *parser, jinja_node *subject) {
    jinja_node *node = jinja_new_node(parser, JINJA_APPLY, subject, NULL);
    node->builtin = jinja_need_filter(parser->vm, jinja_expect_name(parser));
    if (jinja_accept(parser, "(")) node->b = parse_arguments(parser);
    return node;
}

// A test's one argument needs no brackets, as in `x is sameas true`.
static bool sees_bare_argument(const jinja_parser *parser) {
    if (parser->token->kind == JINJA_TOKEN_SIGN)
        return jinja_sees(parser, "[") || jinja_sees(parser, "{");
    return !jinja_sees(parser, "else") && !jinja_sees(parser, "or") && !jinja_sees(parser, "and");
}

static jinja_node *parse_test(jinja_parser *parser, jinja_node *subject) {
    bool negated = jinja_accept(parser, "not");
    jinja_node *node = jinja_new_node(parser, JINJA_APPLY, subject, NULL);
    node->builtin = jinja_need_test(parser->vm, jinja_expect_name(parser));
    if (jinja_accept(parser, "("))
        node->b = parse_arguments(parser);
    else if (sees_bare_argument(parser))
        node->b = parse_postfix(parser, parse_primary(parser));
    return negated ? jinja_new_node(parser, JINJA_NOT, node, NULL) : node;
}

// ---- Operators

// -x is (x - 0) * -1: the difference fails for all but numbers, and the product keeps -0.0.
static jinja_node *parse_signed(jinja_parser *parser) {
    bool negative = jinja_accept(parser, "-");
    if (!negative && !jinja_accept(parser, "+"))
        return parse_postfix(parser, parse_primary(parser));
    jinja_descend(parser->vm);
    jinja_node *number =
        binary(parser, JINJA_SUBTRACT, parse_signed(parser), constant(parser, pm_datum_integer(0)));
    jinja_ascend(parser->vm);
    return binary(parser, JINJA_MULTIPLY, number,
                  constant(parser, pm_datum_integer(negative ? -1 : 1)));
}

static jinja_node *parse_filtered(jinja_parser *parser) {
    for (jinja_node *node = parse_signed(parser);;) {
        if (jinja_accept(parser, "|"))
            node = jinja_parse_filter(parser, node);
        else if (jinja_accept(parser, "is"))
            node = parse_test(parser, node);
        else
            return node;
    }
}

static bool accept_operator(jinja_parser *parser, jinja_operator first, jinja_operator last,
                            jinja_operator *found) {
    for (*found = first; *found <= last; (*found)++) {
        if (jinja_accept(parser, jinja_operator_signs[*found])) return true;
    }
    return false;
}

static jinja_node *parse_arithmetic(jinja_parser *parser, size_t level) {
    static const jinja_operator levels[][2] = {{JINJA_ADD, JINJA_SUBTRACT},
                                               {JINJA_CONCATENATE, JINJA_CONCATENATE},
                                               {JINJA_MULTIPLY, JINJA_REMAINDER},
                                               {JINJA_POWER, JINJA_POWER}};
    if (level == PM_COUNT(levels)) return parse_filtered(parser);
    jinja_node *node = parse_arithmetic(parser, level + 1);
    for (jinja_operator found; accept_operator(parser, levels[level][0], levels[level][1], &found);)
        node = binary(parser, found, node, parse_arithmetic(parser, level + 1));
    return node;
}

static bool accept_comparison(jinja_parser *parser, jinja_operator *found) {
    if (accept_operator(parser, JINJA_EQUAL, JINJA_IN, found)) return true;
    if (!jinja_accept(parser, "not")) return false;
    jinja_expect(parser, "in");
    *found = JINJA_NOT_IN;
    return true;
}

// a < b < c is a < b and b < c.
static jinja_node *parse_comparison(jinja_parser *parser) {
    jinja_node *left = parse_arithmetic(parser, 0), *all = NULL;
    for (jinja_operator found; accept_comparison(parser, &found);) {
        jinja_node *comparison = binary(parser, found, left, parse_arithmetic(parser, 0));
        all = all ? jinja_new_node(parser, JINJA_AND, all, comparison) : comparison;
        left = comparison->b;
    }
    return all ? all : left;
}

static jinja_node *parse_negation(jinja_parser *parser) {
    jinja_descend(parser->vm);
    jinja_node *node = jinja_accept(parser, "not")
                           ? jinja_new_node(parser, JINJA_NOT, parse_negation(parser), NULL)
                           : parse_comparison(parser);
    jinja_ascend(parser->vm);
    return node;
}

static jinja_node *parse_conjunction(jinja_parser *parser) {
    jinja_node *node = parse_negation(parser);
    while (jinja_accept(parser, "and"))
        node = jinja_new_node(parser, JINJA_AND, node, parse_negation(parser));
    return node;
}

jinja_node *jinja_parse_condition(jinja_parser *parser) {
    jinja_node *node = parse_conjunction(parser);
    while (jinja_accept(parser, "or"))
        node = jinja_new_node(parser, JINJA_OR, node, parse_conjunction(parser));
    return node;
}

jinja_node *jinja_parse_expression(jinja_parser *parser) {
    jinja_descend(parser->vm);
    jinja_node *node = jinja_parse_condition(parser);
    while (jinja_accept(parser, "if")) {
        node = jinja_new_node(parser, JINJA_CHOICE, jinja_parse_condition(parser), node);
        if (jinja_accept(parser, "else")) node->c = jinja_parse_expression(parser);
    }
    jinja_ascend(parser->vm);
    return node;
}
