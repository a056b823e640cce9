// The short causal convolution of a Mamba block, with its state carried and relayed.
#pragma once

#include "train/model/state.h"

// Of the block's state, the convolution takes the first this many floats.
static inline int64_t pm_convolution_floats(int64_t channels) {
    return channels * PM_CONV_HISTORY;
}

// The convolution from `x` to `u`, for the functions below.
pm_conv pm_convolution_of(const pm_pass *pass, const pm_block *block, const pm_weight *taps,
                          const pm_weight *bias, pm_rows x, pm_rows u);

// Before the first time that forward runs the operator.
void pm_relay_convolution(const pm_pass *pass, const pm_block *block, const pm_conv *op);

// `gradients` needs only `u`, `x`, `weight`, `bias` and perhaps `u_product`.
void pm_convolution_backward(const pm_pass *pass, const pm_block *block, const pm_conv *op,
                             pm_conv_gradients gradients);
