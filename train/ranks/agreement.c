#include "train/ranks/agreement.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

enum { MOST_SHOWN_BYTES = 80 };

#define WAY_OUT                                                                                    \
    "The ranks of one launch train one model, so they need the same options, stores and version. " \
    "For separate runs, add --alone."

// A rank's facts are lines of "name value". Of a list, this gives the item that holds `offset`.
static int item_at(const char *line, size_t offset, const char **item) {
    const char *value = line + strcspn(line, " \n");
    value += *value == ' ';
    *item = value;
    for (const char *at = value; at < line + offset; at++)
        if (*at == ',') *item = at + 1;
    return (int)PM_MIN(strcspn(*item, "\n"), MOST_SHOWN_BYTES);
}

static void describe_difference(int rank, const char *own, const char *lead, pm_error *err) {
    size_t line = 0, same = 0;
    for (; own[same] == lead[same]; same++)
        if (own[same] == '\n') line = same + 1;
    const int name_bytes = (int)strcspn(own + line, " \n");
    if (same - line <= (size_t)name_bytes) {
        pm_fail(err, "rank %d has other settings than rank 0. " WAY_OUT, rank);
        return;
    }
    const char *ours, *theirs;
    const int our_bytes = item_at(own + line, same - line, &ours);
    const int their_bytes = item_at(lead + line, same - line, &theirs);
    pm_fail(err, "the ranks differ in %.*s: rank %d has %.*s, but rank 0 has %.*s. " WAY_OUT,
            name_bytes, own + line, rank, our_bytes, ours, their_bytes, theirs);
}

static char *fetch_lead_facts(pm_ranks *ranks, const pm_buffer *own, pm_error *err) {
    size_t size = own->size;
    if (!pm_ranks_broadcast(ranks, &size, sizeof size, err)) return NULL;
    char *lead = pm_allocate(size + 1, 1, err);
    if (!lead) return NULL;
    if (pm_ranks_index(ranks) == 0) memcpy(lead, own->data, size);
    if (pm_ranks_broadcast(ranks, lead, size, err)) return lead;
    free(lead);
    return NULL;
}

// The lowest rank that differs from rank 0 words the message.
static bool compare(pm_ranks *ranks, const pm_buffer *own, bool *all_failed, pm_error *err) {
    char *lead = fetch_lead_facts(ranks, own, err);
    if (!lead) return false;
    const int rank = pm_ranks_index(ranks), count = pm_ranks_count(ranks);
    pm_error difference = {0};
    const bool differs = strcmp(own->data, lead) != 0;
    if (differs) describe_difference(rank, own->data, lead, &difference);
    free(lead);
    int64_t from_end = differs ? count - rank : 0;
    if (!pm_ranks_largest(ranks, &from_end, 1, err)) return false;
    if (from_end == 0) return true;
    *all_failed =
        pm_ranks_broadcast_from(ranks, count - (int)from_end, &difference, sizeof difference, err);
    if (*all_failed) *err = difference;
    return false;
}

// Defaults that depend on the stores are negative until the recipe settles them.
static bool add_value(pm_buffer *facts, const pm_option *option, pm_error *err) {
    static const char unset[] = "the default";
    const void *value = option->value;
    switch (option->kind) {
    case PM_OPTION_FLAG:
        return pm_buffer_printf(facts, err, "it %s", *(const bool *)value ? "on" : "off");
    case PM_OPTION_TEXT:
    case PM_OPTION_PATH: {
        const char *text = *(const char *const *)value;
        return pm_buffer_printf(facts, err, "%s", text ? text : unset);
    }
    case PM_OPTION_CHOICE: {
        const int choice = *(const int *)value;
        return pm_buffer_printf(facts, err, "%s", choice < 0 ? unset : option->choices[choice]);
    }
    case PM_OPTION_LIST:
        return pm_buffer_printf(facts, err, "%zu of them", ((const pm_text_list *)value)->count);
    case PM_OPTION_REAL:
    case PM_OPTION_AMOUNT:
        if (*(const double *)value < 0) break;
        return pm_buffer_printf(facts, err, "%.15g", *(const double *)value);
    default:
        if (*(const int64_t *)value < 0) break;
        return pm_buffer_printf(facts, err, "%" PRId64, *(const int64_t *)value);
    }
    return pm_buffer_printf(facts, err, "%s", unset);
}

static bool must_agree(const pm_option *option, const char *const *own) {
    for (; *own; own++)
        if (strcmp(*own, option->name) == 0) return false;
    return option->kind != PM_OPTION_PATH || option->required;
}

bool pm_ranks_check_options(pm_ranks *ranks, const pm_option *table, const char *const *own,
                            bool *all_failed, pm_error *err) {
    if (pm_ranks_count(ranks) == 1) return true;
    pm_buffer facts = {0};
    bool ok = pm_buffer_printf(&facts, err, "version %s\n", pm_version());
    for (const pm_option *option = table; ok && option->name; option++)
        ok = !must_agree(option, own) ||
             (pm_buffer_printf(&facts, err, "--%s ", option->name) &&
              add_value(&facts, option, err) && pm_buffer_printf(&facts, err, "\n"));
    ok = ok && compare(ranks, &facts, all_failed, err);
    pm_buffer_free(&facts);
    return ok;
}

bool pm_ranks_check_settings(pm_ranks *ranks, const pm_run_setting *settings, size_t count,
                             bool *all_failed, pm_error *err) {
    if (pm_ranks_count(ranks) == 1 || count == 0) return true;
    pm_buffer facts = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = pm_buffer_printf(&facts, err, "%s %s\n", settings[i].key, settings[i].value);
    ok = ok && compare(ranks, &facts, all_failed, err);
    pm_buffer_free(&facts);
    return ok;
}
