// The rows of a saved model's embedding and head for tokens that it was not trained with.
#pragma once

#include "train/hub/folder.h"

// Makes room for `vocab_size` tokens, of which the model knows the first `known`.
bool pm_plan_new_rows(pm_saved_model *saved, int64_t known, int64_t vocab_size, pm_error *err);

// Sets each planned row to the mean of the known ones. A new token's logit is then the mean logit,
// so the model's predictions barely move; a row of zeros or noise could outscore every real token.
bool pm_fill_new_rows(const pm_saved_model *saved, const pm_model *model, pm_flat weights,
                      pm_error *err);
