// The short causal convolution of a Mamba block, with its state carried and relayed.
#pragma once

#include "train/model/state.h"

// A block's state is the convolution's history, and then that of its recurrence.
pm_state_spec pm_mixer_state(int64_t channels, int64_t recurrence_floats);
pm_state_part pm_recurrence_of(const pm_block *block, pm_state_spec state);

// The convolution from `x` to `u`, for the functions below.
pm_conv pm_convolution_of(const pm_pass *pass, const pm_block *block, const pm_weight *taps,
                          const pm_weight *bias, pm_rows x, pm_rows u);

// Before the first time that forward runs the operator.
void pm_relay_convolution(const pm_pass *pass, const pm_block *block, const pm_conv *op);

// `gradients` needs only `u`, `x`, `weight`, `bias` and perhaps `u_product`.
void pm_convolution_backward(const pm_pass *pass, const pm_block *block, const pm_conv *op,
                             pm_conv_gradients gradients);
