// Checks an operator's `fp8` member against `quantize` of the operator's own output.
#pragma once

#include "tests/kernels/rig.h"

void skip_without_fp8(const rig *r);

// Rows of FP8 values, with the rest of each pitch as scratch.
tensor *rig_fp8(rig *r, const char *name, tensor_role role, tensor_type type, int64_t rows,
                int64_t columns);

// All zeros stand for no copy, which the functions below take.
typedef struct {
    tensor *output;
    tensor *values, *scales;             // from the operator
    tensor *values_again, *scales_again; // from `quantize`
    bool alone;
} fp8_copy;

fp8_copy fp8_copy_of(rig *r, tensor *output);
pm_fp8_rows fp8_member(const fp8_copy *copy);
void after_fp8_copy(rig *r, const fp8_copy *copy); // the call that follows the operator's

// After rig_check. Also runs the calls with `alone`, and with NaN in the last segment.
void check_fp8_copies(rig *r, rig_step *calls, void *tensors, fp8_copy *copies, int count);
