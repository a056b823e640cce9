// The tags in {% %}, and the text and {{ }} between them.
#include "ingest/template/parser.h"

static jinja_node *parse_body(jinja_parser *parser);

// A block whose variables end with it. Only a loop's own may hold break and continue.
static jinja_node *parse_scope(jinja_parser *parser, bool is_loop) {
    jinja_parser outer = *parser;
    parser->in_scope = true;
    parser->in_loop = is_loop;
    jinja_node *body = parse_body(parser);
    parser->in_scope = outer.in_scope;
    parser->in_loop = outer.in_loop;
    return body;
}

static void parse_if(jinja_parser *parser, jinja_node *node) {
    for (;; node = node->c) {
        node->a = jinja_parse_tuple(parser, jinja_parse_condition);
        node->b = parse_body(parser);
        if (!jinja_accept(parser, "elif")) break;
        node->c = jinja_new_node(parser, JINJA_IF, NULL, NULL);
    }
    if (jinja_accept(parser, "else")) node->c = parse_body(parser);
    jinja_expect(parser, "endif");
}

static jinja_node *parse_target(jinja_parser *parser) {
    if (!jinja_accept(parser, "(")) return jinja_parse_variable(parser);
    jinja_descend(parser->vm);
    jinja_node *inner = jinja_parse_tuple(parser, parse_target);
    jinja_ascend(parser->vm);
    jinja_expect(parser, ")");
    return inner;
}

static void parse_for(jinja_parser *parser, jinja_node *node) {
    node->a = jinja_parse_tuple(parser, parse_target);
    jinja_expect(parser, "in");
    node->b = jinja_parse_tuple(parser, jinja_parse_condition);
    if (jinja_accept(parser, "if")) node->c = jinja_parse_expression(parser);
    if (jinja_sees(parser, "recursive")) jinja_refuse(parser->vm, "a recursive loop");
    size_t before = parser->looks_ahead;
    node->d = parse_scope(parser, true);
    node->looks_ahead = parser->looks_ahead > before;
    if (jinja_accept(parser, "else")) node->e = parse_scope(parser, false);
    jinja_expect(parser, "endfor");
}

static void parse_filtered_block(jinja_parser *parser, jinja_node *node, const char *end) {
    node->kind = JINJA_CAPTURE;
    while (jinja_accept(parser, "|")) node->b = jinja_parse_filter(parser, node->b);
    node->c = parse_scope(parser, false);
    jinja_expect(parser, end);
}

static void parse_set(jinja_parser *parser, jinja_node *node) {
    node->a = jinja_parse_tuple(parser, parse_target);
    if (node->a->kind == JINJA_VARIABLE && jinja_accept(parser, ".")) {
        node->a = jinja_new_node(parser, JINJA_ATTRIBUTE, node->a, NULL);
        node->a->value = jinja_expect_name(parser);
    }
    if (jinja_accept(parser, "="))
        node->b = jinja_parse_tuple(parser, jinja_parse_expression);
    else
        parse_filtered_block(parser, node, "endset");
}

static void parse_filter_block(jinja_parser *parser, jinja_node *node) {
    node->b = jinja_parse_filter(parser, NULL);
    parse_filtered_block(parser, node, "endfilter");
}

static void parse_macro(jinja_parser *parser, jinja_node *node) {
    if (parser->in_scope) jinja_refuse(parser->vm, "a macro within a loop, a macro or a block");
    node->a = jinja_parse_variable(parser);
    jinja_expect(parser, "(");
    for (jinja_node **link = &node->b; !jinja_accept(parser, ")"); link = &(*link)->next) {
        if (node->b) jinja_expect(parser, ",");
        *link = jinja_parse_variable(parser);
        if (jinja_accept(parser, "=")) (*link)->a = jinja_parse_expression(parser);
    }
    node->c = parse_scope(parser, false);
    jinja_expect(parser, "endmacro");
}

static void parse_generation(jinja_parser *parser, jinja_node *node) {
    parser->template->has_generation = true;
    node->a = parse_scope(parser, false);
    jinja_expect(parser, "endgeneration");
}

static void parse_loop_control(jinja_parser *parser, jinja_node *node) {
    (void)node;
    if (!parser->in_loop) jinja_refuse(parser->vm, "break or continue outside a loop's own body");
}

static jinja_node *parse_tag(jinja_parser *parser) {
    static const struct {
        const char *name;
        jinja_node_kind kind;
        void (*parse)(jinja_parser *parser, jinja_node *node);
    } tags[] = {{"if", JINJA_IF, parse_if},
                {"for", JINJA_FOR, parse_for},
                {"set", JINJA_SET, parse_set},
                {"filter", JINJA_CAPTURE, parse_filter_block},
                {"macro", JINJA_MACRO, parse_macro},
                {"generation", JINJA_GENERATION, parse_generation},
                {"break", JINJA_BREAK, parse_loop_control},
                {"continue", JINJA_CONTINUE, parse_loop_control}};
    pm_datum name = jinja_expect_name(parser);
    for (size_t i = 0; i < PM_COUNT(tags); i++) {
        if (!pm_datum_is(name, tags[i].name)) continue;
        jinja_node *node = jinja_new_node(parser, tags[i].kind, NULL, NULL);
        tags[i].parse(parser, node);
        jinja_expect(parser, "%}");
        return node;
    }
    jinja_refuse(parser->vm, "the tag {%% %.*s %%}", JINJA_SHOWN(name));
}

static jinja_node *parse_print(jinja_parser *parser) {
    jinja_node *node = jinja_new_node(parser, JINJA_PRINT, NULL, NULL);
    if (parser->token->kind == JINJA_TOKEN_DATA) {
        node->a = jinja_new_node(parser, JINJA_CONSTANT, NULL, NULL);
        node->a->value = parser->token++->value;
        return node;
    }
    jinja_expect(parser, "{{");
    node->a = jinja_parse_tuple(parser, jinja_parse_expression);
    jinja_expect(parser, "}}");
    return node;
}

static bool sees_closing_tag(const jinja_parser *parser) {
    pm_datum name = parser->token->value;
    return jinja_sees(parser, "else") || jinja_sees(parser, "elif") ||
           (parser->token->kind == JINJA_TOKEN_NAME && name.size > 3 &&
            memcmp(name.text, "end", 3) == 0);
}

// Stops at the template's end, or before the name of a tag that closes a block.
static jinja_node *parse_statements(jinja_parser *parser) {
    jinja_node *first = NULL;
    jinja_descend(parser->vm);
    for (jinja_node **link = &first; parser->token->kind != JINJA_TOKEN_END;
         link = &(*link)->next) {
        bool is_tag = jinja_accept(parser, "{%");
        if (is_tag && sees_closing_tag(parser)) break;
        *link = is_tag ? parse_tag(parser) : parse_print(parser);
    }
    jinja_ascend(parser->vm);
    return first;
}

static jinja_node *parse_body(jinja_parser *parser) {
    jinja_accept(parser, ":");
    jinja_expect(parser, "%}");
    return parse_statements(parser);
}

void jinja_parse_template(jinja *vm, pm_template *template, const jinja_token *tokens) {
    jinja_parser parser = {vm, template, .token = tokens};
    jinja_intern(vm, &template->symbols, pm_datum_word("loop")); // JINJA_LOOP_SYMBOL
    template->body = parse_statements(&parser);
    if (parser.token->kind != JINJA_TOKEN_END)
        jinja_raise(vm, "{%% %.*s %%} closes nothing", JINJA_SHOWN(parser.token->value));
}
