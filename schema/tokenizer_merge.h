// Makes one tokenizer record, the one that a model is saved with, from several of the same ids.
#pragma once

#include "schema/tokenizer_record.h"

// Takes in the record of another store, which lies at `path`. The one with a chat style, and then
// the one with an end token, leads; the other supplies what it lacks. Warns where the two disagree.
// `other` need not hold its `json`.
bool pm_tokenizer_record_merge(pm_tokenizer_record *kept, const pm_tokenizer_record *other,
                               const char *path, pm_error *err);

// Supplies what `kept` lacks: tokenizer.json, the end token, and the configuration's tokens and
// chat template.
bool pm_tokenizer_record_complete(pm_tokenizer_record *kept, const pm_tokenizer_record *from,
                                  pm_error *err);
