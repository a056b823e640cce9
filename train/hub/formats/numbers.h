// The number formats that weights are stored in.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum { PM_FP32, PM_BF16, PM_FP16 } pm_number_type;
extern const char *const pm_number_type_choices[]; // fp32, bf16, fp16; ends with NULL

size_t pm_number_bytes(pm_number_type type);

// The buffers do not overlap. Narrowing rounds to the nearest value, ties to even.
void pm_widen_numbers(pm_number_type type, const void *stored, size_t count, float *values);
void pm_narrow_numbers(pm_number_type type, const float *values, size_t count, void *stored);

bool pm_numbers_finite(pm_number_type type, const void *stored, size_t count);
