// Cuts a template into tokens, and takes away the white space that its tags ask to be rid of.
#pragma once

#include "ingest/template/machine.h"

typedef enum {
    JINJA_TOKEN_END,
    JINJA_TOKEN_DATA, // the text between tags
    JINJA_TOKEN_NAME,
    JINJA_TOKEN_SIGN, // an operator, a bracket, or one of {{ }} {% %}
    JINJA_TOKEN_STRING,
    JINJA_TOKEN_NUMBER,
} jinja_token_kind;

typedef struct {
    jinja_token_kind kind;
    int line;
    pm_datum value;
} jinja_token;

// The last token is the end. The tokens do not point into `source`.
const jinja_token *jinja_tokenize(jinja *vm, const char *source, size_t size);
