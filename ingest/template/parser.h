// What the parsers of expressions and of statements share.
#pragma once

#include "ingest/template/lexer.h"
#include "ingest/template/syntax.h"

typedef struct {
    jinja *vm;
    pm_template *template;
    const jinja_token *token; // the next one
    size_t looks_ahead;       // how many of loop.last and its like have been seen
    bool in_loop, in_scope;
} jinja_parser;

void jinja_parse_template(jinja *vm, pm_template *template, const jinja_token *tokens);

// A word is a name or a sign.
bool jinja_sees(const jinja_parser *parser, const char *word);
bool jinja_accept(jinja_parser *parser, const char *word);
void jinja_expect(jinja_parser *parser, const char *word);
_Noreturn void jinja_raise_unexpected(jinja_parser *parser, const char *wanted);
pm_datum jinja_expect_name(jinja_parser *parser);

jinja_node *jinja_new_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *a,
                           jinja_node *b);
size_t jinja_intern(jinja *vm, jinja_list *names, pm_datum name); // its place among them

jinja_node *jinja_parse_variable(jinja_parser *parser);
jinja_node *jinja_parse_expression(jinja_parser *parser);
jinja_node *jinja_parse_condition(jinja_parser *parser); // stops before an inline if
// One item, or a tuple of those that commas part.
jinja_node *jinja_parse_tuple(jinja_parser *parser, jinja_node *(*parse_item)(jinja_parser *));
jinja_node *jinja_parse_filter(jinja_parser *parser, jinja_node *subject); // after the bar
