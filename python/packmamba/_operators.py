"""The library's two passes on tensors, for autograd and torch.compile.

A shape is packmamba_shape's members, as `sizes` and `limits`. Nothing reaches the library that is
not checked here or there, since it would read past a tensor that is too small.
"""

# PyTorch 2.4 infers an operator's schema from List, but not from list.
# ruff: noqa: UP006, UP035
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, List

import torch
from torch import Tensor

from ._library import ALIGNMENT, Addresses, Call, Gradients, Layer

# torch.compile must know the saved bytes as a formula, so they are counted in units of this many
# tokens. Each of the kernels' chunks divides it, so nothing but the last unit's rest is wasted.
UNIT_TOKENS = 128

_layers: dict[tuple[object, ...], Layer] = {}


def activation_type(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if device.type == "cuda" else torch.float32


@contextlib.contextmanager
def _layer_on(device: torch.device, sizes: list[int], limits: list[float]) -> Iterator[Layer]:
    is_gpu = device.type == "cuda"
    with torch.cuda.device(device) if is_gpu else contextlib.nullcontext():
        if is_gpu and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("PackMamba's layers cannot be captured in a CUDA graph")
        stream = torch.cuda.current_stream(device).cuda_stream if is_gpu else None
        key = (device, stream, *sizes, *limits)
        if key not in _layers:
            _layers[key] = Layer([*sizes, *limits], stream)
        try:
            yield _layers[key]
        except RuntimeError:
            _layers.pop(key, None)  # it may only fail again
            raise


def _dense(
    name: str, tensor: Tensor, shape: Sequence[int], dtype: torch.dtype, x: Tensor
) -> Tensor:
    if tensor.device != x.device:
        raise ValueError(f"{name} is on {tensor.device}, and x is on {x.device}")
    if tensor.shape != shape:
        raise ValueError(f"{name} has the shape {list(tensor.shape)}, and must have {list(shape)}")
    if tensor.dtype != dtype:
        raise TypeError(f"{name} is {tensor.dtype}, and must be {dtype}")
    if not tensor.data_ptr():
        raise ValueError(f"{name} has no memory of its own. Is it still sharded?")
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % ALIGNMENT else tensor


def _address(tensor: Tensor | None) -> int | None:
    return tensor.data_ptr() if tensor is not None and tensor.numel() else None


def _describe(
    layer: Layer,
    width: int,
    x: Tensor,
    offsets: Tensor,
    state: Tensor | None,
    weights: list[Tensor],
    saved: Tensor,
) -> Call:
    sizes, dtype = layer.sizes(len(x)), activation_type(x.device)
    x = _dense("x", x, (len(x), width), dtype, x)
    if state is not None:
        state = _dense("a row of state", state, (sizes.state_floats,), torch.float32, x)
    weights = [
        _dense(spec.name, weight, spec.shape, dtype if spec.is_matrix else torch.float32, x)
        for spec, weight in zip(layer.weights, weights, strict=True)
    ]
    needed = sizes.training_scratch_bytes if saved.numel() else sizes.inference_scratch_bytes
    scratch = x.new_empty(needed, dtype=torch.uint8)
    call = Call(
        len(x),
        len(offsets) - 1,
        _address(offsets),
        Addresses(*map(_address, weights)),
        *map(_address, (x, state, saved, scratch)),
    )
    call.keeps_alive = (x, state, weights, scratch)
    return call


def _outputs(layer: Layer, x: Tensor, saves: bool, returns_state: bool) -> list[Tensor]:
    unit, units = layer.sizes(UNIT_TOKENS), (x.shape[0] + UNIT_TOKENS - 1) // UNIT_TOKENS
    return [
        x.new_empty(x.shape),
        x.new_empty(unit.state_floats if returns_state else 0, dtype=torch.float32),
        x.new_empty((units, unit.saved_bytes if saves else 0), dtype=torch.uint8),
    ]


def _forward(
    x: Tensor,
    cu_seqlens: Tensor | None,
    rows: int,
    state: Tensor | None,
    weights: List[Tensor],
    sizes: List[int],
    limits: List[float],
    saves: bool,
    returns_state: bool,
) -> List[Tensor]:
    """Returns y, the next state, what backward needs, and the offsets on the host."""
    if cu_seqlens is None:
        offsets = torch.arange(0, len(x) + 1, len(x) // rows, device="cpu")
    else:
        offsets = cu_seqlens.to("cpu", torch.int64, copy=True).contiguous()
    with _layer_on(x.device, sizes, limits) as layer:
        y, next_state, saved = _outputs(layer, x, saves, returns_state)
        call = _describe(layer, sizes[1], x, offsets, state, weights, saved)
        try:
            layer.forward(call, y.data_ptr(), _address(next_state))
        except ValueError as error:  # all else has been checked
            raise ValueError(f"cu_seqlens: {error}") from None
    return [y, next_state, saved, offsets]


def _forward_shapes(
    x: Tensor,
    cu_seqlens: Tensor | None,
    rows: int,
    state: Tensor | None,
    weights: list[Tensor],
    sizes: list[int],
    limits: list[float],
    saves: bool,
    returns_state: bool,
) -> list[Tensor]:
    count = rows + 1 if cu_seqlens is None else cu_seqlens.shape[0]
    offsets = torch.empty(count, dtype=torch.int64, device="cpu")
    with _layer_on(x.device, sizes, limits) as layer:
        return [*_outputs(layer, x, saves, returns_state), offsets]


def _gradient_shapes(
    x: Tensor, state: Tensor | None, weights: list[Tensor], wanted: list[bool], *_: object
) -> list[Tensor]:
    shapes = [weight.shape if on else 0 for weight, on in zip(weights, wanted, strict=True)]
    shapes.insert(0, 0 if state is None else state.shape)
    return [x.new_empty(x.shape), *(x.new_empty(shape, dtype=torch.float32) for shape in shapes)]


def _backward(
    x: Tensor,
    state: Tensor | None,
    weights: List[Tensor],
    wanted: List[bool],
    offsets: Tensor,
    saved: Tensor,
    sizes: List[int],
    limits: List[float],
    d_y: Tensor,
    d_next_state: Tensor,
) -> List[Tensor]:
    """Returns the gradients of x, of the state and of the weights; empty if not wanted."""
    d_x, d_state, *d_weights = results = _gradient_shapes(x, state, weights, wanted)
    with _layer_on(x.device, sizes, limits) as layer:
        d_y = _dense("the gradient of y", d_y, x.shape, x.dtype, x)
        d_next_state = d_next_state.clone(memory_format=torch.contiguous_format)
        gradients = Gradients(
            *map(_address, (d_y, d_next_state, d_x, d_state)), Addresses(*map(_address, d_weights))
        )
        layer.backward(_describe(layer, sizes[1], x, offsets, state, weights, saved), gradients)
    return results


# The dispatcher takes longer than a small layer does, so only compiled code goes through it.
_forward_operator = torch.library.custom_op("packmamba::forward", _forward, mutates_args=())
_forward_operator.register_fake(_forward_shapes)
_backward_operator = torch.library.custom_op("packmamba::backward", _backward, mutates_args=())
_backward_operator.register_fake(_gradient_shapes)


class Mixer(torch.autograd.Function):
    """The weights are rounded in here, so that their gradients are not."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        cu_seqlens: Tensor | None,
        rows: int,
        state: Tensor | None,
        shape: tuple[list[int], list[float], tuple[bool, ...]],
        saves: bool,
        returns_state: bool,
        *parameters: Tensor,
    ) -> tuple[Tensor, Tensor]:
        sizes, limits, matrices = shape
        weights = [
            parameter.to(x.dtype if is_matrix else torch.float32)
            for parameter, is_matrix in zip(parameters, matrices, strict=True)
        ]
        run = _forward_operator if torch.compiler.is_compiling() else _forward
        y, next_state, saved, offsets = run(
            x, cu_seqlens, rows, state, weights, sizes, limits, saves, returns_state
        )
        ctx.shape = shape
        ctx.trained = [parameter.requires_grad for parameter in parameters]
        ctx.save_for_backward(x, state, offsets, saved, *weights)
        return y, next_state

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_y: Tensor, d_next_state: Tensor) -> tuple[Tensor | None, ...]:
        x, state, offsets, saved, *weights = ctx.saved_tensors
        sizes, limits, matrices = ctx.shape
        wanted = [on or not is_matrix for on, is_matrix in zip(ctx.trained, matrices, strict=True)]
        run = _backward_operator if torch.compiler.is_compiling() else _backward
        d_x, d_state, *d_weights = run(
            x, state, weights, wanted, offsets, saved, sizes, limits, d_y, d_next_state
        )
        trained = [d if on else None for d, on in zip(d_weights, ctx.trained, strict=True)]
        return d_x, None, None, None if state is None else d_state, None, None, None, *trained
