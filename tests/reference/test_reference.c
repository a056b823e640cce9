// The reference's gradients are the derivatives of its own loss.
#include <math.h>
#include <stdlib.h>

#include "common/random.h"
#include "tests/reference/reference.h"
#include "tests/reference/trial.h"

static double loss_along(trial *t, const pm_tensor *tensor, const double *direction,
                         double distance) {
    for (int64_t i = 0; i < tensor->count; i++)
        t->weights[tensor->offset + i] += distance * direction[i];
    const double loss = reference_loss(&t->model, t->weights, t->documents, (reference_outputs){0});
    for (int64_t i = 0; i < tensor->count; i++)
        t->weights[tensor->offset + i] -= distance * direction[i];
    return loss;
}

// A random direction moves every element of the tensor at once.
static void check_tensor(trial *t, const pm_tensor *tensor, const double *gradients,
                         pm_random *random) {
    double *direction = test_calloc((size_t)tensor->count, sizeof *direction), slope = 0, size = 0;
    for (int64_t i = 0; i < tensor->count; i++) {
        direction[i] = pm_random_normal(random);
        slope += direction[i] * gradients[tensor->offset + i];
        size = hypot(size, gradients[tensor->offset + i]);
    }
    const double step = 1e-6;
    const double measured =
        (loss_along(t, tensor, direction, step) - loss_along(t, tensor, direction, -step)) /
        (2 * step);
    assert_true(size > 1e-3);
    if (!is_close(slope, measured, 1e-6 * size))
        fail_msg("%s: the gradient gives %.10g, differences give %.10g", tensor->spec.name, slope,
                 measured);
    test_free(direction);
}

static void gradients_match_finite_differences(void **state) {
    (void)state;
    pm_random random = pm_random_start(3, 0);
    for (size_t turn = 0; turn < sample_models() + 2; turn++) {
        const bool adapted = turn >= sample_models();
        const size_t sample = turn % sample_models();
        pm_model model = sample_model(sample);
        model.untied_head = sample % 2;
        if (adapted) model = with_adapters(model, 2, 20);
        trial t = trial_of(model, (int64_t[]){12, 0});
        mask_targets(&t, 0, 2, 4);
        double *gradients = test_calloc((size_t)pm_model_flat_count(&model), sizeof *gradients);
        reference_loss(&model, t.weights, t.documents, (reference_outputs){.gradients = gradients});
        for (int64_t index = 0; index < pm_model_tensor_count(&model); index++) {
            const pm_tensor tensor = pm_model_tensor(&model, index);
            for (int repeat = 0; tensor.zone == PM_TRAINED && repeat < 2; repeat++)
                check_tensor(&t, &tensor, gradients, &random);
        }
        test_free(gradients);
        trial_free(&t);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(gradients_match_finite_differences)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
