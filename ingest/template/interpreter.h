// Runs a template's tree: expressions in evaluate.c, statements in execute.c.
#pragma once

#include "ingest/template/syntax.h"
#include "ingest/template/text.h"

pm_datum jinja_evaluate(jinja *vm, const jinja_node *node);
// Sends a block's text through its chain of filters, which may be NULL.
pm_datum jinja_apply_filters(jinja *vm, const jinja_node *filters, pm_datum text);

void jinja_execute(jinja *vm, const jinja_node *body, jinja_writer *out);
pm_datum jinja_call_macro(jinja *vm, const jinja_node *macro, const jinja_arguments *arguments);
