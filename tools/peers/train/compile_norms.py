"""Fills Triton's cache with the peer's norm kernels for one width and one of their tunings.

The peer would compile them one after another, which takes longer than the whole comparison. Many
of these run side by side beforehand. Nothing is timed here, and the peer still picks its tuning.
"""

import sys

import torch
from mamba_ssm.ops.triton import layer_norm


def run_norms(rows: int, width: int) -> None:
    """A model's first, middle and last norm, forward and backward."""
    weight = torch.ones(width, device="cuda", requires_grad=True)
    embedded = torch.ones(1, rows, width, device="cuda", requires_grad=True)
    settings = {"eps": 1e-5, "residual_in_fp32": True, "is_rms_norm": True}
    normed, residual = layer_norm.layer_norm_fn(embedded, weight, None, prenorm=True, **settings)
    normed, residual = layer_norm.layer_norm_fn(
        normed.bfloat16(), weight, None, residual=residual, prenorm=True, **settings
    )
    normed = layer_norm.layer_norm_fn(normed, weight, None, residual=residual, **settings)
    normed.backward(torch.ones_like(normed))


def main() -> None:
    width, warps = map(int, sys.argv[1:])
    for kernel in (layer_norm._layer_norm_fwd_1pass_kernel, layer_norm._layer_norm_bwd_kernel):
        kernel.configs = [config for config in kernel.configs if config.num_warps == warps]
    # Triton compiles anew by whether 16 divides the rows, and the rows of one multiprocessor.
    multiprocessors = torch.cuda.get_device_properties(0).multi_processor_count
    for rows_each in (17, 16):
        rows = multiprocessors * rows_each // 16 * 16
        run_norms(rows, width)
        run_norms(rows - 8, width)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()
