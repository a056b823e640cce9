#include "train/run/adapters.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/progress.h"

bool pm_choose_adapters(const pm_train_options *options, const pm_saved_model *init,
                        pm_model *model, pm_error *err) {
    if (options->lora_rank == PM_UNSET) return true;
    model->lora = pm_default_lora(model, options->lora_rank);
    if (options->lora_alpha != PM_UNSET) model->lora.alpha = (float)options->lora_alpha;
    if (init->new_rows > 0) model->lora.added_rows = model->vocabulary - init->first_new_row;
    return pm_model_check(model, err) &&
           (!options->lora_targets || pm_choose_lora_targets(model, options->lora_targets, err));
}

void pm_describe_adapters(const pm_model *model, pm_settings *identity) {
    if (!model->lora.rank) return;
    const pm_target_names targets = pm_lora_target_names(model);
    pm_settings_add_int(identity, "lora", model->lora.rank);
    pm_settings_add_real(identity, "lora_alpha", model->lora.alpha);
    pm_settings_add(identity, "lora_targets", "%s", targets.joined);
}

void pm_note_adapters(const pm_model *model, const pm_saved_model *init) {
    if (!model->lora.rank) return;
    const pm_model_totals totals = pm_model_totals_of(model);
    const pm_target_names targets = pm_lora_target_names(model);
    pm_note("LoRA of rank %" PRId64 " and alpha %g on %s%s: %s parameters are trained, %.2f%%",
            model->lora.rank, (double)model->lora.alpha, targets.joined,
            model->lora.added_rows ? ", and the new tokens' rows" : "",
            pm_show_count(totals.trained_parameters).text,
            100 * (double)totals.trained_parameters / (double)totals.parameters);
    if (init->adapter_count > 0)
        pm_note("the new adapter goes on top of %s: in PEFT, merge that one first", init->name);
    pm_note_peft_limits(model);
}

pm_saved_model *pm_open_adapted_model(pm_saved_model *checkpoint, pm_error *err) {
    if (!checkpoint) return NULL;
    char *name = NULL;
    if (checkpoint->adapter_count > 0)
        name = pm_saved_adapter_base(&checkpoint->adapters[0], err);
    else
        pm_fail(err, "%s: it holds no adapter, so it does not say what its base is",
                checkpoint->name);
    pm_saved_model *base = name ? pm_saved_model_open(name, err) : NULL;
    free(name);
    pm_saved_model_close(checkpoint);
    return base;
}
