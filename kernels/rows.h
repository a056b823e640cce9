#pragma once

#include <stdint.h>

// A token-major matrix in the device's activation type: bf16 on a GPU, fp32 on the CPU.
// Except in `matmul`, rows start on 16-byte boundaries.
typedef struct {
    void *data;
    int64_t pitch; // elements from one row to the next
} pm_rows;
