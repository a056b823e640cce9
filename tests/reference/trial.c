#include "tests/reference/trial.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "common/random.h"
#include "tests/reference/reference.h"

const pm_device_choice trial_cpu = PM_DEVICE_CPU, trial_cuda = PM_DEVICE_CUDA;

// An FP8 product is off by about 4%, and a gradient has passed through a dozen of them. Errors
// average out in the sums over a whole step.
static const struct { double gradients, norm, loss; } FP8_ROUNDING = {0.35, 0.1, 0.02};

enum { FEW_VALUES = 16 }; // as in a tensor with one for each head: rounding does not average out

static pm_device *devices[PM_DEVICE_CUDA + 1];
static int local_rank;
static bool on_gpu;        // the device of the test that is running
static double worst_share; // of its tolerance that any tensor's error took

void use_ranks(pm_ranks *ranks) {
    local_rank = pm_ranks_local_index(ranks);
}

pm_device *device_of(void **state) {
    const pm_device_choice choice = *(const pm_device_choice *)*state;
    const char *only = getenv("PM_TEST_DEVICE");
    if (only && strcmp(only, pm_device_choices[choice]) != 0) skip();
    pm_error err;
    if (!devices[choice]) devices[choice] = pm_device_open(choice, local_rank, &err);
    if (!devices[choice] && !only && choice == PM_DEVICE_CUDA) skip_without_gpu();
    assert_ok(devices[choice], &err);
    on_gpu = devices[choice]->is_gpu;
    return devices[choice];
}

pm_device *fp8_device_of(void **state) {
    pm_device *device = device_of(state);
    if (device->is_gpu && !device->has_fp8) {
        print_message("%s has no FP8\n", device->name);
        skip_without_gpu();
    }
    return device;
}

int close_devices(void **state) {
    (void)state;
    for (size_t i = 0; i < PM_COUNT(devices); i++) {
        pm_device_close(devices[i]);
        devices[i] = NULL;
    }
    print_message("the largest error was %.0f%% of its tolerance\n", 100 * worst_share);
    return 0;
}

bool small_only(void) {
    const char *small = getenv("PM_TEST_SMALL");
    return small && strcmp(small, "1") == 0;
}

static void *zeroed(int64_t count, size_t item_bytes) {
    pm_error err;
    void *memory = pm_allocate((size_t)count, item_bytes, &err);
    assert_ok(memory, &err);
    return memory;
}

pm_model small_model(void) {
    return pm_mamba1_model_of(2, 32, 40);
}

// In `pattern`, 1 is Mamba-1, 2 is Mamba-2, * attention and - an MLP.
static pm_model mixed_model(const char *pattern, bool gated) {
    pm_model model = pm_empty_model("mixed", (int64_t)strlen(pattern), 32, 40);
    model.mamba1 = small_model().mamba1;
    model.mamba2 = (pm_mamba2_sizes){
        .heads = 4, .head_size = 32, .states = 64, .groups = 2, .most_dt = INFINITY};
    model.mlp = (pm_mlp_sizes){.channels = 96, .gated = gated};
    model.attention = (pm_attention_sizes){2, 1, gated ? 64 : 128, .scale = 0.3F};
    for (; *pattern; pattern++)
        pm_model_add_block(&model, *pattern == '1'   ? &pm_mamba1_block
                                   : *pattern == '2' ? &pm_mamba2_block
                                   : *pattern == '*' ? &pm_attention_block
                                                     : &pm_mlp_block);
    return model;
}

pm_model grouped_model(void) {
    return mixed_model("22", true);
}

static pm_model with_falcon_norms(pm_model model) {
    model.mamba1.dt_rank = 5;
    model.mamba1.dt_bc_epsilon = 1e-2F;
    return model;
}

// The large epsilon shows a norm that is given the wrong one.
static pm_model with_factors(pm_model model) {
    model.factors = (pm_factors){.embedding = 0.6F, .branch = 0.4F, .logit_divisor = 0.8F};
    model.norm_epsilon = 0.005F;
    return model;
}

pm_model with_adapters(pm_model model, int64_t rank, int64_t added_rows) {
    model.lora = (pm_lora){.rank = rank, .alpha = 3, .added_rows = added_rows};
    pm_lora targets = model.lora;
    for (int64_t index = 0; index < pm_model_tensor_count(&model); index++) {
        const pm_tensor tensor = pm_model_tensor(&model, index);
        if (tensor.role == PM_IN_BLOCK && pm_is_matrix(&tensor.spec))
            targets.targets[pm_model_kind_at(&model, tensor.block)] |= 1 << tensor.slot;
    }
    model.lora = targets;
    return model;
}

size_t sample_models(void) {
    return small_only() ? 3 : 6;
}

pm_model sample_model(size_t index) {
    const pm_model models[] = {small_model(),
                               with_falcon_norms(mixed_model("1-2-", true)),
                               with_factors(mixed_model("*-1", true)),
                               mixed_model("-21-1", false),
                               grouped_model(),
                               mixed_model("*2-*", false)};
    return models[index];
}

static double as_bf16(double value) {
    int exponent = 0;
    const double fraction = frexp(value, &exponent);
    return ldexp(round(fraction * 256) / 256, exponent);
}

static double enliven(const pm_tensor *tensor, double published, pm_random *random) {
    const double noise = pm_random_unit(random) - 0.5;
    const char *name = tensor->spec.name;
    if (tensor->spec.start == pm_start_ones) return published + noise;
    if (tensor->part == PM_LORA_B) return noise / 2;
    if (strstr(name, "A_log")) return published - 2 + noise;
    if (tensor->spec.start == pm_start_time_step) return published + 2;
    if (strstr(name, "x_proj") && tensor->part == PM_BASE) return 5 * published;
    if (tensor->role == PM_EMBEDDING || tensor->role == PM_HEAD) return 8 * published;
    return published;
}

static double *lively_weights(const pm_model *model, pm_random *random) {
    double *weights = zeroed(pm_model_flat_count(model), sizeof *weights);
    for (int64_t index = 0; index < pm_model_tensor_count(model); index++) {
        const pm_tensor tensor = pm_model_tensor(model, index);
        float *published = zeroed(tensor.count, sizeof *published);
        pm_model_initial_values(model, index, 7, published);
        for (int64_t i = 0; i < tensor.count; i++)
            weights[tensor.offset + i] = as_bf16(enliven(&tensor, published[i], random));
        free(published);
    }
    return weights;
}

trial trial_of(pm_model model, const int64_t *lengths) {
    pm_random random = pm_random_start(11, 0);
    trial t = {.model = model, .weights = lively_weights(&model, &random)};
    for (; lengths[t.count] > 0; t.count++) t.tokens += lengths[t.count];
    t.documents = zeroed((int64_t)t.count, sizeof *t.documents);
    t.ids = zeroed(t.tokens, sizeof *t.ids);
    t.targets = zeroed(t.tokens, sizeof *t.targets);
    for (int64_t i = 0; i < t.tokens; i++)
        t.ids[i] = (int32_t)pm_random_below(&random, (uint64_t)model.vocabulary);
    int64_t start = 0;
    for (size_t d = 0; d < t.count; d++) {
        const int64_t end = start + lengths[d];
        for (int64_t i = start; i < end; i++)
            t.targets[i] = i + 1 < end ? t.ids[i + 1] : PM_NO_TARGET;
        t.documents[d] = (pm_document){lengths[d], t.ids + start, t.targets + start};
        start = end;
    }
    return t;
}

void mask_targets(trial *t, size_t document, int64_t first, int64_t end) {
    int32_t *targets = t->targets + (t->documents[document].targets - t->targets);
    for (int64_t i = first; i < end; i++) targets[i] = PM_NO_TARGET;
}

void trial_free(trial *t) {
    free(t->weights);
    free(t->documents);
    free(t->ids);
    free(t->targets);
}

static float *as_floats(const double *values, int64_t count, double scale) {
    float *floats = zeroed(count, sizeof *floats);
    for (int64_t i = 0; i < count; i++) floats[i] = (float)(values[i] * scale);
    return floats;
}

int64_t micro_tokens_for(const trial *t, int64_t wanted) {
    for (size_t d = 0; d < t->count && pm_model_needs_whole_documents(&t->model); d++)
        wanted = PM_MAX(wanted, t->documents[d].length);
    return wanted;
}

pm_engine *open_engine(pm_device *device, const trial *t, pm_engine_options options) {
    options.model = t->model;
    options.fp8 = t->fp8;
    if (options.micro_tokens > 0) options.micro_tokens = micro_tokens_for(t, options.micro_tokens);
    if (options.step_tokens == 0) options.step_tokens = t->tokens;
    for (size_t d = 0; d < t->count; d++)
        options.longest_document = PM_MAX(options.longest_document, t->documents[d].length);
    pm_error err;
    pm_engine *engine = pm_engine_open(device, &options, &err);
    assert_ok(engine, &err);
    const int64_t count = pm_model_flat_count(&t->model);
    float *weights = as_floats(t->weights, count, 1);
    assert_ok(pm_engine_write(engine, PM_WEIGHTS, 0, count, weights, &err), &err);
    free(weights);
    return engine;
}

float *read_flat(pm_engine *engine, const trial *t, pm_flat_buffer buffer) {
    const int64_t count =
        buffer == PM_WEIGHTS ? pm_model_flat_count(&t->model) : pm_model_trained_count(&t->model);
    float *values = zeroed(count, sizeof *values);
    pm_error err;
    assert_ok(pm_engine_read(engine, buffer, 0, count, values, &err), &err);
    return values;
}

outcome reference_outcome(const trial *t) {
    const int64_t count = pm_model_flat_count(&t->model);
    double *gradients = zeroed(count, sizeof *gradients),
           *losses = zeroed(t->tokens, sizeof *losses);
    pm_score score = {.tokens = t->tokens};
    for (size_t d = 0; d < t->count; d++) {
        const reference_outputs outputs = {gradients, losses + (t->documents[d].ids - t->ids), NULL,
                                           &score.hits};
        score.loss_sum += reference_loss(&t->model, t->weights, &t->documents[d], outputs);
    }
    for (int64_t i = 0; i < t->tokens; i++) score.targets += t->targets[i] >= 0;
    const double scale = 1 / (double)PM_MAX(score.targets, 1);
    double squares = 0;
    for (int64_t i = 0, end = pm_model_trained_count(&t->model); i < end; i++)
        squares += gradients[i] * gradients[i];
    const outcome o = {{.score = score, .gradient_norm = scale * sqrt(squares)},
                       as_floats(gradients, count, scale),
                       as_floats(losses, t->tokens, 1)};
    free(gradients);
    free(losses);
    return o;
}

// Nothing zeroes the gradients between steps, so a step must overwrite every one.
static void spoil_gradients(pm_engine *engine, const pm_model *model) {
    const int64_t count = pm_model_trained_count(model);
    float *values = zeroed(count, sizeof *values);
    for (int64_t index = 0; index < pm_model_tensor_count(model); index++) {
        const pm_tensor tensor = pm_model_tensor(model, index);
        for (int64_t i = 0; tensor.zone == PM_TRAINED && i < tensor.count; i++)
            values[tensor.offset + i] = NAN;
    }
    pm_error err;
    assert_ok(pm_engine_write(engine, PM_GRADIENTS, 0, count, values, &err), &err);
    free(values);
}

outcome run_step(pm_engine *engine, const trial *t) {
    outcome o = {.losses = zeroed(t->tokens, sizeof(float))};
    pm_error err;
    spoil_gradients(engine, &t->model);
    assert_ok(pm_engine_submit(engine, t->documents, t->count, NULL, &err), &err);
    assert_ok(pm_engine_collect(engine, &o.step, &err), &err);
    o.gradients = read_flat(engine, t, PM_GRADIENTS);

    pm_score score = {0};
    const pm_token_scores each = {.losses = o.losses};
    assert_ok(pm_engine_evaluate(engine, t->documents, t->count, &score, &each, &err), &err);
    assert_int_equal(score.targets, o.step.score.targets);
    // On a GPU the step rounds its logits to bf16, and evaluation does not.
    const double rounding = t->fp8 ? FP8_ROUNDING.loss : on_gpu ? 4e-3 : 1e-3;
    assert_close(score.loss_sum, o.step.score.loss_sum, rounding * score.loss_sum);
    return o;
}

outcome engine_outcome(pm_device *device, const trial *t, pm_engine_options options) {
    options.training = true;
    pm_engine *engine = open_engine(device, t, options);
    const outcome o = run_step(engine, t);
    pm_engine_close(engine);
    return o;
}

void outcome_free(outcome *o) {
    free(o->gradients);
    free(o->losses);
}

static void compare_tensors(const pm_model *model, const float *got, const float *want,
                            double tolerance, double for_few_values, const char *what) {
    for (int64_t index = 0; index < pm_model_tensor_count(model); index++) {
        const pm_tensor tensor = pm_model_tensor(model, index);
        if (tensor.zone != PM_TRAINED) continue;
        const int64_t end = tensor.offset + tensor.count;
        double error = 0, size = 0;
        for (int64_t i = tensor.offset; i < end; i++) {
            error += ((double)got[i] - want[i]) * ((double)got[i] - want[i]);
            size += (double)want[i] * want[i];
        }
        const double allowed = tensor.count < FEW_VALUES ? for_few_values : tolerance;
        if (!(sqrt(error) <= allowed * sqrt(size)))
            fail_msg("%s: %s of block %d is off by %.3g of its size, over %.3g", what,
                     tensor.spec.name, (int)tensor.block, sqrt(error / size), allowed);
        if (error > 0) worst_share = fmax(worst_share, sqrt(error / size) / allowed);
        for (int64_t i = end; i < pm_round_up(end, PM_PARAMETER_BLOCK); i++)
            assert_true(got[i] == 0);
    }
}

void assert_tensors_close(const pm_model *model, const float *got, const float *want,
                          double tolerance, const char *what) {
    compare_tensors(model, got, want, tolerance, on_gpu ? 2 * tolerance : tolerance, what);
}

double rounding_of(const pm_device *device) {
    return device->is_gpu ? 5e-2 : 5e-5;
}

void assert_outcome(const pm_device *device, const trial *t, const outcome *got,
                    const outcome *want, const char *what) {
    const double rounding = rounding_of(device);
    const pm_score *score = &want->step.score;
    if (t->fp8)
        compare_tensors(&t->model, got->gradients, want->gradients, FP8_ROUNDING.gradients,
                        4 * FP8_ROUNDING.gradients, what);
    else
        assert_tensors_close(&t->model, got->gradients, want->gradients, rounding, what);
    assert_all_close(got->losses, want->losses, (size_t)t->tokens, rounding, rounding);
    assert_int_equal(got->step.score.tokens, score->tokens);
    assert_int_equal(got->step.score.targets, score->targets);
    assert_close(got->step.score.loss_sum, score->loss_sum,
                 (t->fp8 ? FP8_ROUNDING.loss : rounding / 10) * score->loss_sum);
    assert_close(got->step.gradient_norm, want->step.gradient_norm,
                 (t->fp8 ? FP8_ROUNDING.norm : rounding / 2) * want->step.gradient_norm);
    // In bf16, the two largest logits of a token may tie or trade places.
    assert_close((double)got->step.score.hits, (double)score->hits,
                 device->is_gpu || t->fp8 ? 2 + (t->fp8 ? 0.03 : 0.01) * (double)score->targets
                                          : 0);
}
