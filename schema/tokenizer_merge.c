#include "schema/tokenizer_merge.h"

#include <stdlib.h>
#include <string.h>

#include "common/progress.h"
#include "common/tokenizer_config.h"

bool pm_tokenizer_record_complete(pm_tokenizer_record *kept, const pm_tokenizer_record *from,
                                  pm_error *err) {
    if (kept->end_token < 0) kept->end_token = from->end_token;
    if (!kept->json && from->json && !(kept->json = strdup(from->json)))
        return pm_fail(err, "out of memory for tokenizer.json");
    if (!from->config_json ||
        (kept->config_json && strcmp(kept->config_json, from->config_json) == 0))
        return true;
    char *merged = pm_merge_tokenizer_configs(kept->config_json, from->config_json, err);
    if (!merged) return false;
    free(kept->config_json);
    kept->config_json = merged;
    return true;
}

static int richness(const pm_tokenizer_record *record) {
    return 2 * (record->chat_style != NULL) + (record->end_token >= 0);
}

bool pm_tokenizer_record_merge(pm_tokenizer_record *kept, const pm_tokenizer_record *other,
                               const char *path, pm_error *err) {
    bool other_leads = richness(other) > richness(kept);
    const pm_tokenizer_record *leader = other_leads ? other : kept;
    if (kept->chat_style && other->chat_style && strcmp(kept->chat_style, other->chat_style) != 0)
        pm_note("warning: %s is in the %s chat style; a model will be saved with %s", path,
                other->chat_style, leader->chat_style);
    if (kept->end_token >= 0 && other->end_token >= 0 && kept->end_token != other->end_token)
        pm_note("warning: %s ends documents with token %d, not %d; a model will be saved with %d",
                path, other->end_token, kept->end_token, leader->end_token);
    if (!other_leads) return pm_tokenizer_record_complete(kept, other, err);
    pm_tokenizer_record former = *kept;
    bool ok = pm_tokenizer_record_copy(kept, other, err) &&
              pm_tokenizer_record_complete(kept, &former, err);
    pm_tokenizer_record_free(&former);
    return ok;
}
