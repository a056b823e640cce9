#include "ingest/template/parser.h"

bool jinja_sees(const jinja_parser *parser, const char *word) {
    const jinja_token *token = parser->token;
    return (token->kind == JINJA_TOKEN_NAME || token->kind == JINJA_TOKEN_SIGN) &&
           *token->value.text == *word && pm_datum_is(token->value, word);
}

bool jinja_accept(jinja_parser *parser, const char *word) {
    if (!jinja_sees(parser, word)) return false;
    parser->vm->line = parser->token++->line;
    return true;
}

void jinja_raise_unexpected(jinja_parser *parser, const char *wanted) {
    const jinja_token *token = parser->token;
    parser->vm->line = token->line;
    pm_datum found = token->kind == JINJA_TOKEN_NUMBER   ? pm_datum_word("a number")
                     : token->kind == JINJA_TOKEN_STRING ? pm_datum_word("a string")
                                                         : token->value;
    jinja_raise(parser->vm, "expected %s, but found %.*s", wanted, JINJA_SHOWN(found));
}

void jinja_expect(jinja_parser *parser, const char *word) {
    if (!jinja_accept(parser, word)) jinja_raise_unexpected(parser, word);
}

pm_datum jinja_expect_name(jinja_parser *parser) {
    if (parser->token->kind != JINJA_TOKEN_NAME) jinja_raise_unexpected(parser, "a name");
    parser->vm->line = parser->token->line;
    return parser->token++->value;
}

jinja_node *jinja_new_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *a,
                           jinja_node *b) {
    jinja_node *node = jinja_allocate(parser->vm, 1, sizeof *node);
    *node = (jinja_node){kind, parser->vm->line, .a = a, .b = b};
    return node;
}

size_t jinja_intern(jinja *vm, jinja_list *names, pm_datum name) {
    size_t place = 0;
    while (place < names->count && !pm_same_text(&names->items[place], &name)) place++;
    jinja_charge(vm, place / 4);
    if (place == names->count) jinja_append(vm, names, name);
    return place;
}
