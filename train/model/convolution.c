#include "train/model/convolution.h"

_Static_assert((int)PM_CONV_HISTORY <= (int)PM_LOOKBACK_TOKENS, "one neighbour has the history");

static pm_state_part history_of(const pm_block *block, int64_t channels) {
    return (pm_state_part){block->state_offset, channels * PM_CONV_HISTORY};
}

pm_state_spec pm_mixer_state(int64_t channels, int64_t recurrence_floats) {
    return (pm_state_spec){channels * PM_CONV_HISTORY + recurrence_floats,
                           .recurrence_floats = recurrence_floats};
}

pm_state_part pm_recurrence_of(const pm_block *block, pm_state_spec state) {
    const int64_t history_floats = state.floats - state.recurrence_floats;
    return (pm_state_part){block->state_offset + history_floats, state.recurrence_floats};
}

pm_conv pm_convolution_of(const pm_pass *pass, const pm_block *block, const pm_weight *taps,
                          const pm_weight *bias, pm_rows x, pm_rows u) {
    return (pm_conv){.channels = taps->outputs,
                     .weight = taps->fp32,
                     .bias = bias->fp32,
                     .x = x,
                     .u = u,
                     .state = pm_carry_of(pass, history_of(block, taps->outputs), PM_FORWARD)};
}

void pm_relay_convolution(const pm_pass *pass, const pm_block *block, const pm_conv *op) {
    pm_conv summary = *op;
    summary.mode = PM_SUMMARY;
    summary.state = (pm_carry){.out = pm_summary(pass)};
    pass->device->kernels->conv_forward(pass->device, &summary);
    pm_relay_lookback(pass, history_of(block, op->channels), PM_FORWARD);
}

void pm_convolution_backward(const pm_pass *pass, const pm_block *block, const pm_conv *op,
                             pm_conv_gradients gradients) {
    pm_device *device = pass->device;
    const pm_state_part history = history_of(block, op->channels);
    if (pm_must_relay(pass, PM_BACKWARD)) {
        // The summary needs all of u's gradient beforehand.
        if (gradients.u_product) device->kernels->matmul(device, gradients.u_product);
        gradients.u_product = NULL;
        const pm_conv_gradients summary = {
            .u = gradients.u, .state.in = pm_summary(pass), .mode = PM_SUMMARY};
        device->kernels->conv_backward(device, op, &summary);
        pm_relay_lookback(pass, history, PM_BACKWARD);
    }
    gradients.accumulate = pass->accumulate;
    gradients.state = pm_carry_of(pass, history, PM_BACKWARD);
    device->kernels->conv_backward(device, op, &gradients);
}
