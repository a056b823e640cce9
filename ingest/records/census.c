// The message about a missing field: what the record has, and the options that would read it.
#include <stdio.h>
#include <strings.h>

#include "common/utf8.h"
#include "ingest/records/fields.h"

enum { LONGEST_NAME_SHOWN = 48, MOST_SHAPE_FIELDS = 3 };

// Well-known shapes of fine-tuning data: the prompt's fields, then the completion's. The first that
// fits is suggested.
static const char *const shapes[][MOST_SHAPE_FIELDS + 1] = {
    {"instruction", "input", "output"},     // Alpaca
    {"instruction", "context", "response"}, // Dolly
    {"instruction", "output"},
    {"instruction", "response"},
    {"prompt", "completion"},
    {"prompt", "response"},
    {"question", "answer"},
    {"question", "response"},
    {"query", "response"},
    {"problem", "solution"},
    {"input", "output"},
    {"inputs", "targets"},
};

_Static_assert(PM_COUNT(shapes) * MOST_SHAPE_FIELDS <= 64, "each has a bit");

// A bit for each place in `shapes` where the name stands.
static uint64_t places_of(pm_view name) {
    uint64_t places = 0;
    for (size_t shape = 0; shape < PM_COUNT(shapes); shape++) {
        for (size_t i = 0; shapes[shape][i]; i++)
            places |= (uint64_t)pm_view_is(name, shapes[shape][i])
                      << (shape * MOST_SHAPE_FIELDS + i);
    }
    return places;
}

static bool suggest_shape(const pm_field_census *census, char *advice, size_t room) {
    for (size_t shape = 0; shape < PM_COUNT(shapes); shape++) {
        const char *const *names = shapes[shape];
        size_t count = names[2] ? 3 : 2;
        uint64_t places = ((UINT64_C(1) << count) - 1) << (shape * MOST_SHAPE_FIELDS);
        if ((census->usual_names & places) != places) continue;
        (void)snprintf(advice, room, " Try --prompt-field %s%s%s --completion-field %s%s.",
                       names[0], names[2] ? " --prompt-field " : "", names[2] ? names[1] : "",
                       names[count - 1], census->usual_lists & places ? " with --chat" : "");
        return true;
    }
    return false;
}

void pm_census_add(pm_field_census *census, pm_view name, size_t text_size) {
    size_t used = strlen(census->list), shown = PM_MIN(name.size, (size_t)LONGEST_NAME_SHOWN);
    while (shown > 0 && shown < name.size && pm_continues_char((uint8_t)name.data[shown])) shown--;
    const char *comma = census->count++ > 0 ? ", " : "";
    if (used + LONGEST_NAME_SHOWN + 8 < sizeof census->list)
        (void)snprintf(census->list + used, sizeof census->list - used, "%s%.*s", comma, (int)shown,
                       name.data);
    else if (strcmp(census->list + used - 5, ", ...") != 0)
        (void)snprintf(census->list + used, sizeof census->list - used, ", ...");

    census->has_chat |= pm_view_is(name, PM_MESSAGES_FIELD) || pm_view_is(name, PM_SHAREGPT_FIELD);
    census->usual_names |= places_of(name);
    bool other_case = name.size == census->wanted.size &&
                      strncasecmp(name.data, census->wanted.data, name.size) == 0;
    size_t weight = other_case ? SIZE_MAX : text_size;
    if (weight <= census->best_weight || shown < name.size) return;
    census->best_weight = weight;
    (void)snprintf(census->best, sizeof census->best, "%.*s", (int)shown, name.data);
}

static void advise(const pm_field_census *census, const char *option, pm_view path_before,
                   char *advice, size_t room) {
    bool wants_chat = strcmp(option, "--chat") == 0;
    bool differs_in_case = census->best_weight == SIZE_MAX;
    if (census->has_chat && !wants_chat && !differs_in_case)
        (void)snprintf(advice, room,
                       " Try --chat chatml. For a chat model, --chat auto takes its own template.");
    else if (path_before.size == 0 && !differs_in_case && suggest_shape(census, advice, room))
        return;
    else if (wants_chat)
        (void)snprintf(advice, room, " Name the list of messages with --field.");
    else if (census->best_weight > 0)
        (void)snprintf(advice, room, " Try %s %.*s%s.", option, (int)path_before.size,
                       path_before.data, census->best);
    else
        (void)snprintf(advice, room, " Name one with %s.", option);
}

bool pm_fail_missing_field(const pm_field_census *census, const char *holder, const char *option,
                           pm_view path_before, pm_error *err) {
    char advice[256];
    advise(census, option, path_before, advice, sizeof advice);
    return pm_fail_record(err, "no field \"%.*s%.*s\" (this %s has: %s).%s", (int)path_before.size,
                          path_before.data, (int)census->wanted.size, census->wanted.data, holder,
                          census->count > 0 ? census->list : "nothing", advice);
}

pm_field_census pm_take_census(pm_json_tree *tree, pm_node *object, pm_view wanted) {
    pm_field_census census = {.wanted = wanted};
    for (pm_node *name = object + 1; name < pm_node_after(object); name = pm_node_after(name + 1)) {
        size_t text_size = name[1].type == PM_NODE_STRING ? name[1].size : 0;
        pm_census_add(&census, pm_node_text(tree, name), text_size);
        if (name[1].type == PM_NODE_LIST) census.usual_lists |= places_of(pm_node_text(tree, name));
    }
    return census;
}
