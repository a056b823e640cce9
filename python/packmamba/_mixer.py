"""What both layers do with a call: check it, and hand it to the operator as rows of tokens."""

import torch
from torch import Tensor, nn

from ._operators import Mixer, activation_type

FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def _check_tensor(name: str, value: object, dtypes: tuple[torch.dtype, ...]) -> None:
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not {type(value).__name__}")
    if value.dtype not in dtypes:
        raise TypeError(f"{name} is {value.dtype}, and must be {' or '.join(map(str, dtypes))}")


def _offsets_of(seq_idx: Tensor, x: Tensor) -> Tensor:
    """A sequence starts with each row, and wherever `seq_idx` changes."""
    _check_tensor("seq_idx", seq_idx, (torch.int32, torch.int64))
    if seq_idx.dim() != 2 or seq_idx.shape != x.shape[:-1]:
        raise ValueError(
            f"seq_idx has the shape {list(seq_idx.shape)}, and must have the [batch, length] of x, "
            f"which is {list(x.shape)}"
        )
    seq_idx = seq_idx.cpu()
    starts = nn.functional.pad(seq_idx[:, 1:] != seq_idx[:, :-1], (1, 0), value=True)
    return nn.functional.pad(starts.flatten(), (0, 1), value=True).nonzero()[:, 0]


class MixerModule(nn.Module):
    d_model: int
    _MATRICES: tuple[bool, ...]  # for each of `_weights`

    def _shape(self) -> tuple[list[int], list[float]]:
        raise NotImplementedError

    def _weights(self) -> list[Tensor]:
        """In the library's order, padded to its sizes."""
        raise NotImplementedError

    def _checked_weights(self, x: Tensor) -> list[Tensor]:
        for name, part in self._modules.items():
            if not isinstance(part, (nn.Linear, nn.Conv1d, nn.RMSNorm)):
                raise TypeError(
                    f"{name} is wrapped in {type(part).__name__}, which the kernels would bypass. "
                    "Change its weight with torch.nn.utils.parametrize, or use pm-train --lora."
                )
            if name in ("in_proj", "x_proj", "out_proj") and part.bias is not None:
                raise ValueError(f"{name} has a bias, which is not supported")
        weights, device = self._weights(), x.device
        if any([weight.dtype not in FLOATS or weight.device != device for weight in weights]):
            for name, parameter in self.named_parameters():  # too slow for every call
                _check_tensor(name, parameter, FLOATS)
                if parameter.device != device:
                    raise ValueError(f"{name} is on {parameter.device}, and x is on {device}")
        return weights

    def _check_input(self, x: Tensor, cu_seqlens: Tensor | None, state: Tensor | None) -> None:
        _check_tensor("x", x, FLOATS)
        if x.device.type not in ("cpu", "cuda"):
            raise ValueError(f"x is on {x.device}, and must be on the CPU or a CUDA GPU")
        if cu_seqlens is None:
            fits, wanted = x.dim() == 3, f"[batch, length, {self.d_model}]"
        else:
            _check_tensor("cu_seqlens", cu_seqlens, (torch.int32, torch.int64))
            if cu_seqlens.dim() != 1:
                raise ValueError(f"cu_seqlens has {cu_seqlens.dim()} dimensions, and must have 1")
            fits = x.dim() == 2 or (x.dim() == 3 and x.shape[0] == 1)
            wanted = f"[tokens, {self.d_model}] or [1, tokens, {self.d_model}] with cu_seqlens"
        if not fits or x.shape[-1] != self.d_model or x.numel() == 0:
            raise ValueError(f"x has the shape {list(x.shape)}, and must be {wanted}, not empty")
        if state is not None:
            _check_tensor("state", state, FLOATS)
            if state.dim() != 2 or state.shape[0] != (x.shape[0] if x.dim() == 3 else 1):
                raise ValueError(
                    f"state has the shape {list(state.shape)}, and must have a row for each row of "
                    f"x, which is {list(x.shape)}. Pass what return_state=True gave."
                )

    def _mix(
        self,
        x: Tensor,
        cu_seqlens: Tensor | None,
        seq_idx: Tensor | None,
        state: Tensor | None,
        return_state: bool,
        inference_params: object,
    ) -> Tensor | tuple[Tensor, Tensor]:
        if inference_params is not None:
            raise ValueError("inference_params is not supported. Use state= and return_state=True.")
        self._check_input(x, cu_seqlens, state)
        weights, kind = self._checked_weights(x), x.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
        saves = torch.is_grad_enabled() and any(
            [tensor is not None and tensor.requires_grad for tensor in (x, state, *weights)]
        )
        shape = (*self._shape(), self._MATRICES)
        rows = x.shape[0] if x.dim() == 3 else 1
        if seq_idx is not None and cu_seqlens is None:
            if rows > 1 and (state is not None or return_state):
                raise ValueError("with seq_idx and a state, x must have one row")
            cu_seqlens = _offsets_of(seq_idx, x)
        tokens = x.to(activation_type(x.device)).reshape(-1, self.d_model)
        if state is None and not return_state:
            y, _ = Mixer.apply(tokens, cu_seqlens, rows, None, shape, saves, False, *weights)
            return y.view(x.shape).to(dtype)

        # The kernels carry one state in a call.
        entering = [None] * rows if state is None else state.float().unbind()
        results = [
            Mixer.apply(row, cu_seqlens, 1, own, shape, saves, return_state, *weights)
            for row, own in zip(tokens.view(rows, -1, self.d_model).unbind(), entering, strict=True)
        ]
        y = torch.cat([result[0] for result in results]).view(x.shape).to(dtype)
        return (y, torch.stack([result[1] for result in results])) if return_state else y
