#include "train/data/place.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

// A store's used chains are written as hex digits, four chains to each, the first in its lowest
// bit.
static const char digits[] = "0123456789abcdef";
static const int64_t MOST_PASSES = INT64_C(1) << 39;

static const pm_dataset_facts *facts_of(const pm_mixture *mixture, size_t store) {
    return pm_dataset_describe(mixture->training[store]);
}

static bool put_store(pm_json_writer *writer, const pm_dataset_facts *facts, const bool *used,
                      pm_error *err) {
    size_t length = (size_t)pm_ceil_div(facts->chains, 4);
    char *text = pm_allocate(length + 1, 1, err);
    if (!text) return false;
    for (int64_t i = 0; i < facts->chains; i++)
        text[i / 4] = (char)(text[i / 4] | used[i] << i % 4);
    for (size_t i = 0; i < length; i++) text[i] = digits[(int)text[i]];
    pm_json_open_object(writer, NULL);
    pm_json_put_text(writer, "fingerprint", facts->fingerprint);
    pm_json_put_text(writer, "used", text);
    pm_json_close_object(writer);
    free(text);
    return true;
}

bool pm_place_put(pm_json_writer *writer, const pm_mixture *mixture, const pm_order *order,
                  pm_error *err) {
    pm_order_place place;
    bool ok = pm_order_tell(order, &place, err);
    pm_json_put_int(writer, "epoch", place.epoch);
    pm_json_put_int(writer, "epoch_tokens", place.epoch_tokens);
    pm_json_open_array(writer, "sources");
    for (size_t i = 0; ok && i < mixture->source_count; i++) {
        pm_json_open_object(writer, NULL);
        pm_json_put_real(writer, "weight", mixture->sources[i].weight);
        pm_json_put_int(writer, "pass", place.sources[i].pass);
        pm_json_put_int(writer, "tokens", place.sources[i].tokens_given);
        pm_json_close_object(writer);
    }
    pm_json_close_array(writer);
    pm_json_open_array(writer, "stores");
    for (size_t i = 0; ok && i < mixture->training_count; i++)
        ok = put_store(writer, facts_of(mixture, i), place.used + mixture->first_chain[i], err);
    pm_json_close_array(writer);
    pm_order_place_free(&place);
    return ok;
}

static bool fail_garbled(pm_error *err) {
    return pm_fail(err, "its place in the data is garbled");
}

static bool is_store(json_object *saved, const pm_dataset_facts *facts) {
    return strcmp(pm_json_text(saved, "fingerprint", ""), facts->fingerprint) == 0;
}

static bool is_same_mixture(json_object *stores, json_object *sources, const pm_mixture *mixture) {
    bool same = json_object_array_length(stores) == mixture->training_count &&
                json_object_array_length(sources) == mixture->source_count;
    for (size_t i = 0; same && i < mixture->training_count; i++)
        same = is_store(json_object_array_get_idx(stores, i), facts_of(mixture, i));
    for (size_t i = 0; same && mixture->source_count > 1 && i < mixture->source_count; i++)
        same = pm_json_real(json_object_array_get_idx(sources, i), "weight", 0) ==
               mixture->sources[i].weight;
    return same;
}

// The search begins at the store's own index, since a store may be named twice.
static bool get_used(json_object *stores, const pm_mixture *mixture, size_t store, bool *used,
                     pm_error *err) {
    const pm_dataset_facts *facts = facts_of(mixture, store);
    size_t count = json_object_array_length(stores);
    for (size_t tried = 0; tried < count; tried++) {
        json_object *saved = json_object_array_get_idx(stores, (store + tried) % count);
        if (!is_store(saved, facts)) continue;
        const char *text = pm_json_text(saved, "used", "");
        if ((int64_t)strspn(text, digits) != pm_ceil_div(facts->chains, 4))
            return fail_garbled(err);
        for (int64_t i = 0; i < facts->chains; i++)
            used[i] = (strchr(digits, text[i / 4]) - digits) >> i % 4 & 1;
        break;
    }
    return true;
}

static bool get_source(json_object *sources, size_t index, pm_source_place *place, pm_error *err) {
    json_object *saved = json_object_array_get_idx(sources, index);
    *place = (pm_source_place){pm_json_int(saved, "pass", -1), pm_json_int(saved, "tokens", -1)};
    return (place->pass >= 0 && place->pass < MOST_PASSES && place->tokens_given >= 0 &&
            place->tokens_given < INT64_MAX / 2) ||
           fail_garbled(err);
}

// Passes are numbered on from the furthest, so that no store comes again in an order that it had.
// The epoch is as far on as the stores are used, so that without weights it ends with their pass.
static bool carry_over(json_object *sources, const pm_mixture *mixture, pm_order_place *place,
                       pm_error *err) {
    pm_source_place source;
    int64_t pass = 0, used_tokens = 0;
    for (size_t i = 0; i < json_object_array_length(sources); i++) {
        if (!get_source(sources, i, &source, err)) return false;
        pass = PM_MAX(pass, source.pass + 1);
    }
    for (size_t i = 0; i < mixture->source_count; i++) place->sources[i].pass = pass;
    for (int64_t i = 0; i < mixture->chains; i++)
        used_tokens += place->used[i] ? mixture->chain_tokens[i] : 0;
    place->epoch_tokens = used_tokens % mixture->tokens;
    return true;
}

bool pm_place_get(json_object *saved, const pm_mixture *mixture, pm_order_place *place,
                  pm_error *err) {
    json_object *stores = pm_json_member(saved, "stores", json_type_array);
    json_object *sources = pm_json_member(saved, "sources", json_type_array);
    *place = (pm_order_place){.epoch = pm_json_int(saved, "epoch", 0),
                              .epoch_tokens = pm_json_int(saved, "epoch_tokens", -1)};
    if (!stores || !sources || place->epoch < 1 || place->epoch > MOST_PASSES)
        return fail_garbled(err);
    place->sources = pm_allocate(mixture->source_count, sizeof *place->sources, err);
    place->used = pm_allocate((size_t)mixture->chains, sizeof *place->used, err);
    bool ok = place->sources && place->used;
    for (size_t i = 0; ok && i < mixture->training_count; i++)
        ok = get_used(stores, mixture, i, place->used + mixture->first_chain[i], err);
    if (!ok) return false;
    if (!is_same_mixture(stores, sources, mixture)) return carry_over(sources, mixture, place, err);
    for (size_t i = 0; ok && i < mixture->source_count; i++)
        ok = get_source(sources, i, &place->sources[i], err);
    return ok && ((place->epoch_tokens >= 0 && place->epoch_tokens < mixture->tokens) ||
                  fail_garbled(err));
}
