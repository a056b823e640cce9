// Turns tables into cmocka tests, and owns what a case allocates.
#include "tests/kernels/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 4096, SMALL_ELEMENTS = 300000 };

typedef struct {
    char name[160];
    pm_device_choice choice;
    void (*test)(rig *r);
    rig rig;
} job;

static pm_device *devices[PM_DEVICE_CUDA + 1];

bool rig_flag(const char *name, const char *value) {
    const char *setting = getenv(name);
    return setting && strcmp(setting, value) == 0;
}

void rig_skip_if_large(int64_t elements) {
    if (elements > SMALL_ELEMENTS && rig_flag("PM_TEST_SMALL", "1")) skip_without_gpu();
}

void *rig_allocate(size_t count, size_t item_bytes) {
    pm_error err;
    void *memory = pm_allocate(count, item_bytes, &err);
    assert_ok(memory, &err);
    return memory;
}

void rig_finish(const rig *r) {
    pm_error err;
    assert_ok(pm_device_finish(r->device, &err), &err);
}

void rig_fill(rig *r, tensor *t, double low, double high) {
    for (int64_t i = 0; t && i < t->rows * t->columns; i++)
        t->values[i] = low + (high - low) * pm_random_unit(&r->random);
}

static size_t guard_bytes(void) {
#ifdef __SANITIZE_ADDRESS__
    return 0;
#else
    return rig_flag("PM_TEST_GUARDS", "0") ? 0 : GUARD_BYTES;
#endif
}

tensor *rig_tensor(rig *r, tensor description) {
    if (description.role == ABSENT) return NULL;
    assert_true(r->tensor_count < RIG_MAX_TENSORS);
    tensor *t = &r->tensors[r->tensor_count++];
    *t = description;
    t->per_token = t->rows == PER_TOKEN;
    if (t->per_token) t->rows = r->tokens;
    t->element_bytes = element_bytes_of(r->device, t->type);
    if (t->gap_is_scratch) t->scratch_columns = t->gap;
    int64_t span = t->rows * (t->columns + t->gap) - t->gap + t->scratch_columns;
    t->front_bytes = guard_bytes() + (size_t)t->shift * t->element_bytes;
    t->block_bytes = t->front_bytes + (size_t)span * t->element_bytes + guard_bytes();
    pm_error err;
    t->block = r->kernels->allocate(r->device, PM_DEVICE_MEMORY, t->block_bytes, &err);
    assert_ok(t->block, &err);
    t->before = rig_allocate(t->block_bytes, 1);
    t->after = rig_allocate(t->block_bytes, 1);
    t->first_after = rig_allocate(t->block_bytes, 1);
    size_t count = (size_t)(t->rows * t->columns);
    if (is_result(t) && !t->expect) t->want = rig_allocate(count, sizeof(double));
    if (t->role == INPUT || t->role == UPDATED) {
        t->values = rig_allocate(count, sizeof(double));
        rig_fill(r, t, -1, 1);
    }
    return t;
}

void rig_drop_from(rig *r, const tensor *first) {
    while (r->tensors + r->tensor_count > first) {
        tensor *t = &r->tensors[--r->tensor_count];
        r->kernels->release(r->device, PM_DEVICE_MEMORY, t->block);
        void *arrays[] = {t->values, t->want, t->before, t->after, t->first_after};
        for (size_t i = 0; i < PM_COUNT(arrays); i++) free(arrays[i]);
    }
}

tensor *rig_rows(rig *r, const char *name, tensor_role role, int64_t columns, int64_t gap) {
    return rig_tensor(r, (tensor){name, role, ACTIVATIONS, PER_TOKEN, columns, .gap = gap});
}

tensor *rig_floats(rig *r, const char *name, tensor_role role, int64_t rows, int64_t columns) {
    return rig_tensor(r, (tensor){name, role, FLOATS, rows, .columns = columns});
}

split_tensor rig_split_tensor(rig *r, const tensor *like) {
    const int64_t count = like->rows * like->columns;
    return (split_tensor){
        rig_tensor(r, (tensor){"rounded", OPAQUE, ACTIVATIONS, 1, .columns = count}),
        rig_tensor(r, (tensor){"rest", OPAQUE, BYTES, 1, .columns = 2 * count})};
}

pm_halves rig_split(rig *r, split_tensor to, const tensor *from) {
    const pm_halves split = {data_of(to.rounded), data_of(to.rest)};
    r->kernels->split(r->device, split, data_of(from), from->rows * from->columns);
    return split;
}

pm_matmul rig_any_product(rig *r) {
    enum { SIDE = 64 };
    const tensor *in = rig_tensor(r, (tensor){"beside", INPUT, ACTIVATIONS, SIDE, .columns = SIDE});
    tensor *out = rig_tensor(r, (tensor){"beside out", OUTPUT, FLOATS, SIDE, .columns = SIDE});
    for (int i = 0; i < SIDE * SIDE; i++) // exact in bf16
        in->values[i] = (int)(in->values[i] * 64) / 64.0;
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < SIDE; j++)
            for (int k = 0; k < SIDE; k++)
                want_more(out, i, j, value_at(in, k, i) * value_at(in, k, j));
    return (pm_matmul){"beside",        SIDE,        SIDE,         SIDE,
                       rows_of(in),     rows_of(in), rows_of(out), .transpose_a = true,
                       .fp32_out = true};
}

void rig_batch(rig *r, const batch_shape *shape, int64_t width, int64_t channels) {
    int64_t listed = 0;
    while (listed < RIG_MAX_LENGTHS - 1 && shape->lengths[listed] > 0) listed++;
    r->segments = listed * PM_MAX(-shape->lengths[listed], 1);
    r->offsets = rig_allocate((size_t)r->segments + 1, sizeof(int32_t));
    for (int64_t i = 0; i < r->segments; i++)
        r->offsets[i + 1] = r->offsets[i] + shape->lengths[i % listed];
    r->tokens = r->offsets[r->segments];
    rig_skip_if_large(r->tokens * PM_MAX(width, channels));
    r->ids = rig_allocate((size_t)r->tokens, sizeof(int32_t));
    r->targets = rig_allocate((size_t)r->tokens, sizeof(int32_t));
    for (int64_t i = 0; i < r->tokens; i++) r->targets[i] = PM_NO_TARGET;
    r->limits = (pm_limits){r->tokens, width, channels, r->limits.ssd, r->limits.attention_heads};
    int64_t bytes = (int64_t)r->kernels->scratch_bytes(r->device, &r->limits);
    r->scratch = rig_tensor(r, (tensor){"scratch", OPAQUE, BYTES, 1, .columns = bytes});
}

static void run_job(void **state) {
    job *j = *state;
    pm_error err;
    if (!devices[j->choice]) devices[j->choice] = pm_device_open(j->choice, 0, &err);
    if (!devices[j->choice] && j->choice == PM_DEVICE_CUDA && !rig_flag("PM_TEST_DEVICE", "cuda"))
        skip_without_gpu();
    assert_ok(devices[j->choice], &err);
    j->rig.device = devices[j->choice];
    j->rig.kernels = j->rig.device->kernels;
    j->test(&j->rig);
}

void rig_use_smallest_card(rig *r) {
    if (!r->device->is_gpu) return;
    pm_error err;
    setenv("PM_TEST_SMALLEST_CARD", "1", 1);
    pm_device *card = pm_device_open(PM_DEVICE_CUDA, 0, &err);
    unsetenv("PM_TEST_SMALLEST_CARD");
    assert_ok(card, &err);
    r->device = card;
    r->kernels = card->kernels;
}

static int end_job(void **state) {
    job *j = *state;
    rig *r = &j->rig;
    rig_drop_from(r, r->tensors);
    free(r->offsets);
    free(r->ids);
    free(r->targets);
    pm_error err;
    if (r->device && r->device != devices[j->choice]) {
        pm_device_close(r->device);
    } else if (r->device && !pm_device_finish(r->device, &err)) { // a failed device stays failed
        pm_device_close(r->device);
        devices[j->choice] = NULL;
    }
    return 0;
}

// Whether the job is wanted.
static bool describe_job(job *j, const case_table *table, size_t index, pm_device_choice choice) {
    const void *row = table->rows ? (const char *)table->rows + index * table->row_bytes : NULL;
    *j = (job){.choice = choice, .test = table->test};
    j->rig = (rig){.row = row, .random = pm_random_start(1, index)};
    snprintf(j->name, sizeof j->name, "%s: %s%s%s", pm_device_choices[choice], table->title,
             row ? ": " : "", row ? *(const char *const *)row : "");
    const char *words = getenv("PM_TEST_CASE");
    return !rig_flag("PM_TEST_DEVICE", choice == PM_DEVICE_CPU ? "cuda" : "cpu") &&
           (!words || strstr(j->name, words));
}

int rig_main(const case_table *tables, size_t count) {
    size_t most = 0, wanted = 0;
    for (size_t i = 0; i < count; i++) most += 2 * tables[i].count;
    job *jobs = rig_allocate(most, sizeof *jobs);
    struct CMUnitTest *tests = rig_allocate(most, sizeof *tests);
    for (pm_device_choice choice = PM_DEVICE_CPU; choice <= PM_DEVICE_CUDA; choice++) {
        for (const case_table *table = tables; table < tables + count; table++) {
            for (size_t index = 0; index < table->count; index++) {
                job *j = &jobs[wanted];
                if (describe_job(j, table, index, choice))
                    tests[wanted++] = (struct CMUnitTest){j->name, run_job, NULL, end_job, j};
            }
        }
    }
    int failures = _cmocka_run_group_tests(tables[0].title, tests, wanted, NULL, NULL);
    for (size_t i = 0; i < PM_COUNT(devices); i++) pm_device_close(devices[i]);
    free(tests);
    free(jobs);
    return failures != 0;
}
