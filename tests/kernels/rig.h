// Runs tables of operator cases on each back end, against float64.
//
// A test declares its tensors and gives two functions: a reference that works out what the outputs
// should hold, and the calls to the device. The rig does the rest. Outputs, scratch, the gaps
// between rows and the guards round each buffer start as NaN; afterwards inputs, gaps and guards
// must be untouched, and a second run from other garbage must give the same bits.
//
//   PM_TEST_DEVICE=cpu|cuda  only that back end, which must then open
//   PM_TEST_CASE=words       only the cases whose names hold these words
//   PM_TEST_SMALL=1          only the small cases, for emulators and sanitizers
//   PM_TEST_GUARDS=0         no guards, so that a memory checker sees each buffer's true ends
//   PM_TEST_VERBOSE=1        prints every tensor's error
#pragma once

#include "common/memory.h"
#include "common/random.h"
#include "kernels/kernels.h"
#include "tests/support/support.h"

#define BF16_TOLERANCE 6e-3 // on |got - want| / |want|, as all tolerances here

typedef enum {
    ABSENT, // gives a NULL tensor, which every function below takes
    INPUT,
    OUTPUT,  // `want` starts as zeros
    UPDATED, // `want` starts as `values`
    OPAQUE,  // only its guards are checked
} tensor_role;

typedef enum { ACTIVATIONS, FLOATS, DOUBLES, BYTES, E4M3, E5M2 } tensor_type;

enum { PER_TOKEN = -1 }; // as a number of rows

typedef struct {
    double want, allowed; // the distance from it
    bool is_free;         // anything will do
} expectation;

typedef struct {
    const char *name;
    tensor_role role;
    tensor_type type;
    int64_t rows, columns;
    int64_t gap;   // elements between rows
    int64_t shift; // elements by which the first row is off alignment
    bool gap_is_scratch;
    int64_t scratch_columns; // or only so many of it
    bool compare_halves;     // the left and right columns are different quantities
    double gpu_tolerance;    // default: BF16_TOLERANCE for activations, else that of fp32
    double noise;            // a size below which elements count as zero

    double *values, *want; // [rows, columns]; `values` start uniform on -1..1
    // Optional, in place of `want`: judges each element by itself, once the calls have run.
    expectation (*expect)(const void *context, int64_t row, int64_t column);
    const void *context;
    double worst; // the largest error that was seen so, as a share of what is allowed

    bool per_token;
    size_t element_bytes, front_bytes, block_bytes; // a block is the tensor and its guards
    unsigned char *block;                           // on the device
    unsigned char *before, *after, *first_after;    // the block's images on the host
} tensor;

enum { RIG_MAX_TENSORS = 48, RIG_MAX_LENGTHS = 32 };

typedef struct {
    int32_t lengths[RIG_MAX_LENGTHS]; // may end with TIMES, which repeats the whole list
} batch_shape;

#define TIMES(count) (-(count))

#define EVERY_EDGE                                                                                 \
    { 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257 }

typedef struct {
    pm_device *device;
    const pm_kernels *kernels;
    const void *row; // of the table of cases
    pm_random random;

    pm_limits limits;
    int64_t tokens, segments;
    int32_t *offsets, *ids, *targets; // ids start as 0, targets as PM_NO_TARGET
    tensor *scratch;

    tensor tensors[RIG_MAX_TENSORS];
    int tensor_count;
} rig;

// A table's rows begin with their name.
typedef struct {
    void (*test)(rig *r);
    const char *title;
    const void *rows;
    size_t count, row_bytes;
} case_table;

#define CASES(test, rows)                                                                          \
    { test, #test, rows, PM_COUNT(rows), sizeof((rows)[0]) }
#define ONE_CASE(test)                                                                             \
    { test, #test, NULL, 1, 0 }

int rig_main(const case_table *tables, size_t count);

void rig_skip_if_large(int64_t elements);           // under PM_TEST_SMALL
bool rig_flag(const char *name, const char *value); // whether the environment has this setting

// Before rig_batch: has the emulator stand for a card with the least shared memory.
void rig_use_smallest_card(rig *r);

// Comes first: the limits are exactly this batch's. Skips large ones under PM_TEST_SMALL.
// A test of the SSD or of attention sets its part of `limits` beforehand.
void rig_batch(rig *r, const batch_shape *shape, int64_t width, int64_t channels);

tensor *rig_tensor(rig *r, tensor description);
tensor *rig_rows(rig *r, const char *name, tensor_role role, int64_t columns, int64_t gap);
tensor *rig_floats(rig *r, const char *name, tensor_role role, int64_t rows, int64_t columns);
void rig_fill(rig *r, tensor *t, double low, double high);
void rig_drop_from(rig *r, const tensor *first); // releases it and the tensors declared after it

static inline tensor_role role_if(bool present, tensor_role role) {
    return present ? role : ABSENT;
}

static inline tensor_role sum_role(bool accumulate) {
    return accumulate ? UPDATED : OUTPUT;
}

static inline bool is_result(const tensor *t) {
    return t->role == OUTPUT || t->role == UPDATED;
}

static inline tensor *with_gpu_tolerance(double tolerance, tensor *t) {
    if (t) t->gpu_tolerance = tolerance;
    return t;
}

static inline void *data_of(const tensor *t) {
    return t ? t->block + t->front_bytes : NULL;
}

static inline pm_rows rows_of(const tensor *t) {
    return (pm_rows){data_of(t), t ? t->columns + t->gap : 0};
}

static inline double value_at(const tensor *t, int64_t row, int64_t column) {
    return t ? t->values[row * t->columns + column] : 0;
}

static inline void want_more(tensor *t, int64_t row, int64_t column, double amount) {
    if (t) t->want[row * t->columns + column] += amount;
}

static inline void want_exactly(tensor *t, int64_t row, int64_t column, double value) {
    if (t) t->want[row * t->columns + column] = value;
}

// Where an operator takes a pm_halves: two OPAQUE arrays as large as `like`.
typedef struct {
    tensor *rounded, *rest;
} split_tensor;

split_tensor rig_split_tensor(rig *r, const tensor *like);
pm_halves rig_split(rig *r, split_tensor to, const tensor *from); // a call to the device

// For an operator to carry. The rig checks its result too.
pm_matmul rig_any_product(rig *r);

typedef void rig_step(rig *r, void *tensors);

// `reference` is NULL if every result has `expect`.
void rig_check(rig *r, rig_step *reference, rig_step *calls, void *tensors);

// After rig_check: changes one segment's rows in every input, to other numbers and then to NaN. All
// other segments' rows must keep every bit.
void rig_check_neighbours(rig *r, rig_step *calls, void *tensors);

// After rig_check, for checks of a test's own. Each returns the number of faults that it printed.
int rig_run_again(rig *r, rig_step *calls, void *tensors, const char *when); // for the same bits
int rig_run_with_nan(rig *r, rig_step *calls, void *tensors, int64_t segment);
int count_unexpected(tensor *t);

size_t place_of(const tensor *t, int64_t row, int64_t column); // in its block
double got_at(const tensor *t, int64_t row, int64_t column);   // after the last run

// Between two calls: fills the scratch with garbage again, as other layers would.
void rig_spoil_scratch(rig *r);

// One element in a device's format.
size_t element_bytes_of(const pm_device *device, tensor_type type);
void encode_element(tensor_type type, size_t bytes, double value, void *element);
double decode_element(tensor_type type, size_t bytes, const void *element);

void *rig_allocate(size_t count, size_t item_bytes); // zeroed; release with free()
void rig_finish(const rig *r);
