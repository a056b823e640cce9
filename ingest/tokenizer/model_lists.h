// Parses a tokenizer.json in two ways. Its vocabulary and merges, nearly all of the file, stay flat
// nodes: as json-c objects they would take longer to build than 10 MB take to tokenize.
#pragma once

#include <json-c/json.h>

#include "common/json_tree.h"

// Start from {0}.
typedef struct {
    pm_json_tree tree;
    pm_node *vocab, *merges; // an object and a list; both NULL unless the model has both
    json_object *rest;       // the whole file, with those two left empty
} pm_model_lists;

// `name` is for the message.
bool pm_model_lists_parse(pm_model_lists *lists, const char *json, const char *name, pm_error *err);
void pm_model_lists_free(pm_model_lists *lists);
