#include "train/run/identity.h"

#include <inttypes.h>
#include <string.h>

#include "common/memory.h"
#include "train/run/adapters.h"

static bool add_fingerprints(pm_settings *settings, const char *key, pm_dataset *const *datasets,
                             size_t count, pm_error *err) {
    pm_buffer list = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = pm_buffer_printf(&list, err, "%s%s", i ? "," : "",
                              pm_dataset_describe(datasets[i])->fingerprint);
    if (ok) pm_settings_add(settings, key, "%s", count ? list.data : "none");
    pm_buffer_free(&list);
    return ok;
}

static bool add_weights(pm_settings *settings, const pm_mixture *mixture, pm_error *err) {
    pm_buffer list = {0};
    bool ok = true, mixed = mixture->source_count > 1;
    for (size_t i = 0; ok && mixed && i < mixture->source_count; i++)
        ok = pm_buffer_printf(&list, err, "%s%.15g", i ? "," : "", mixture->sources[i].weight);
    if (ok) pm_settings_add(settings, "weights", "%s", mixed ? list.data : "none");
    pm_buffer_free(&list);
    return ok;
}

// Release 0.1.0 recorded no shape: it made only the published Mamba-1, or took one from --init.
static void add_shape(pm_settings *settings, const pm_model *model, bool from_init) {
    const pm_model published = pm_mamba1_model_of(model->layers, model->width, model->vocabulary);
    const pm_shape_text shape = pm_model_shape(model), usual = pm_model_shape(&published);
    const bool is_usual =
        from_init ? strcmp(model->type, published.type) == 0 : strcmp(shape.text, usual.text) == 0;
    pm_settings_add(settings, "shape", "%s", is_usual ? "none" : shape.text);
}

static bool add_model(pm_settings *settings, const pm_model *model, const pm_saved_model *init,
                      pm_error *err) {
    uint64_t fingerprint = 0, checksum = 0;
    if (init) {
        if (!pm_saved_model_fingerprint(init, &fingerprint, err) ||
            !pm_saved_model_checksum(init, &checksum, err))
            return false;
        pm_settings_add(settings, "init_fingerprint", "%016" PRIx64, fingerprint);
        pm_settings_add(settings, "init_checksum", "%016" PRIx64, checksum);
    } else {
        pm_settings_add(settings, "init_fingerprint", "none");
    }
    add_shape(settings, model, init != NULL);
    pm_settings_add_int(settings, "layers", model->layers);
    pm_settings_add_int(settings, "width", model->width);
    pm_settings_add_int(settings, "vocabulary", model->vocabulary);
    pm_describe_adapters(model, settings);
    return true;
}

// A length that follows from the number of steps is no part of the identity; one that is given is.
static void add_length(pm_settings *settings, const char *key, double length) {
    if (length == PM_UNSET)
        pm_settings_add(settings, key, "auto");
    else
        pm_settings_add_real(settings, key, length);
}

static void add_recipe(pm_settings *settings, const pm_train_options *options,
                       const pm_recipe *recipe) {
    pm_settings_add_int(settings, "seed", (int64_t)recipe->order.seed);
    pm_settings_add_int(settings, "batch_tokens", recipe->order.batch_tokens);
    pm_settings_add_real(settings, "lr", recipe->schedule.peak_rate);
    pm_settings_add_real(settings, "min_lr", recipe->schedule.final_rate);
    pm_settings_add(settings, "schedule", "%s", pm_schedule_choices[recipe->schedule.kind]);
    add_length(settings, "warmup", options->warmup);
    add_length(settings, "decay_steps", (double)options->decay_steps);
    pm_settings_add_real(settings, "weight_decay", recipe->update.weight_decay);
    pm_settings_add_real(settings, "clip", recipe->update.clip_norm);
    pm_settings_add_real(settings, "beta1", recipe->update.beta1);
    pm_settings_add_real(settings, "beta2", recipe->update.beta2);
    pm_settings_add_real(settings, "epsilon", recipe->update.epsilon);
    // Released runs have no such key.
    if (options->moments == PM_MOMENTS_BF16) pm_settings_add(settings, "moments", "bf16");
}

bool pm_describe_identity(const pm_train_options *options, const pm_mixture *mixture,
                          const pm_saved_model *init, const pm_recipe *recipe,
                          pm_settings *identity, pm_error *err) {
    if (!add_fingerprints(identity, "store_fingerprints", mixture->training,
                          mixture->training_count, err) ||
        !add_fingerprints(identity, "val_fingerprints", mixture->validation,
                          mixture->validation_count, err) ||
        !add_weights(identity, mixture, err) || !add_model(identity, &recipe->model, init, err))
        return false;
    add_recipe(identity, options, recipe);
    return pm_settings_check(identity, err);
}

bool pm_identity_get(json_object *file, pm_settings *identity, pm_error *err) {
    json_object *saved = pm_json_member(file, "identity", json_type_object);
    for (struct lh_entry *at = saved ? lh_table_head(json_object_get_object(saved)) : NULL; at;
         at = lh_entry_next(at))
        pm_settings_add(identity, lh_entry_k(at), "%s",
                        pm_json_text(saved, lh_entry_k(at), "none"));
    return pm_settings_check(identity, err);
}

const char *pm_identity_difference(const pm_settings *saved, const pm_settings *wanted) {
    const pm_settings *sides[] = {wanted, saved};
    for (size_t side = 0; side < PM_COUNT(sides); side++) {
        for (size_t i = 0; i < sides[side]->count; i++) {
            const char *key = sides[side]->items[i].key,
                       *asked = pm_settings_find(wanted, key, "none");
            // Release 0.1.0 knew its --init model only by the fingerprint.
            const char *unsaved = strcmp(key, "init_checksum") == 0 ? asked : "none";
            if (strcmp(pm_settings_find(saved, key, unsaved), asked) != 0) return key;
        }
    }
    return NULL;
}

void pm_identity_put(pm_json_writer *writer, const pm_settings *identity) {
    pm_json_open_object(writer, "identity");
    for (size_t i = 0; i < identity->count; i++)
        pm_json_put_text(writer, identity->items[i].key, identity->items[i].value);
    pm_json_close_object(writer);
}
