"""Mamba and Mamba-2 as PyTorch layers, with mamba_ssm's arguments and state_dict.

    y = layer(x)                        # x [batch, length, d_model]
    y = layer(x, cu_seqlens=offsets)    # x [tokens, d_model] or [1, tokens, d_model]
    y, state = layer(x, state=state, return_state=True)

A GPU computes in bf16, and the CPU in fp32. The submodules only hold the parameters.
"""

import math
from typing import Any

try:
    import torch
    from torch import Tensor, nn
    from torch.library import custom_op  # noqa: F401 (the newest thing that the layers use)
except ImportError as error:
    if error.name not in ("torch", "torch.library"):
        raise
    raise ImportError("packmamba.nn needs PyTorch 2.4 or newer: pip install 'torch>=2.4'") from None

from ._mixer import MixerModule

__all__ = ["Mamba", "Mamba2"]

# The kernels' sizes. Weights for fewer are padded with zeros, which changes no result.
_TAPS, _CHANNEL_UNIT, _HEAD_UNIT = 4, 64, 16
_STATES, _FEWER_SSD_STATES, _MORE_SSD_STATES = 16, 64, 128


def _require(holds: bool, argument: str, way_out: str) -> None:
    if not holds:
        raise ValueError(f"{argument} is not supported: {way_out}")


def _require_sizes(**sizes: tuple[object, float]) -> None:
    for name, (size, most) in sizes.items():
        limit = f" and at most {most}" if most < math.inf else ""
        fits = isinstance(size, int) and 1 <= size <= most
        _require(fits, f"{name}={size!r}", f"it must be a whole number above 0{limit}")


def _marked(parameter: nn.Parameter, mark: str = "_no_weight_decay") -> nn.Parameter:
    """Training code written for mamba_ssm looks for these marks."""
    setattr(parameter, mark, True)
    return parameter


def _start_dt_bias(count: int, least: float, most: float, floor: float, **where: Any) -> Tensor:
    """The bias under which softplus gives a log-uniform time step."""
    logs = torch.rand(count, **where) * (math.log(most) - math.log(least)) + math.log(least)
    steps = logs.exp().clamp(min=floor)
    return steps + (-(-steps).expm1()).log()


def _convolution(channels: int, taps: int, bias: bool, **where: Any) -> nn.Conv1d:
    return nn.Conv1d(
        channels, channels, taps, padding=taps - 1, groups=channels, bias=bias, **where
    )


def _convolution_weights(conv: nn.Conv1d) -> tuple[Tensor, Tensor]:
    weight, missing = conv.weight, _TAPS - conv.kernel_size[0]
    bias = weight.new_zeros(conv.out_channels) if conv.bias is None else conv.bias
    return nn.functional.pad(weight, (missing, 0)) if missing else weight, bias


def _widened(tensor: Tensor, dim: int, start: int, runs: int, size: int, room: int) -> Tensor:
    """From `start` on, `dim` has `runs` of `size` entries. Zeros fill each up to `room`."""
    if size == room:
        return tensor
    end = start + runs * size
    before, padded, after = tensor.movedim(dim, -1).tensor_split([start, end], -1)
    padded = nn.functional.pad(padded.unflatten(-1, (runs, size)), (0, room - size))
    return torch.cat([before, padded.flatten(-2), after], -1).movedim(-1, dim)


class Mamba(MixerModule):
    """Mamba-1's mixer. `use_fast_path` changes nothing."""

    _MATRICES = (True, False, False, True, True, False, False, False, True)

    def __init__(
        self,
        d_model: int,
        d_state: int = 16,
        d_conv: int = 4,
        expand: float = 2,
        dt_rank: int | str = "auto",
        dt_min: float = 0.001,
        dt_max: float = 0.1,
        dt_init: str = "random",
        dt_scale: float = 1.0,
        dt_init_floor: float = 1e-4,
        conv_bias: bool = True,
        bias: bool = False,
        use_fast_path: bool = True,
        layer_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        _require_sizes(
            d_model=(d_model, math.inf), d_state=(d_state, _STATES), d_conv=(d_conv, _TAPS)
        )
        rank: Any = -(-d_model // 16) if dt_rank == "auto" else dt_rank
        channels = int(expand * d_model)
        _require_sizes(dt_rank=(rank, math.inf))
        _require(channels > 0, f"{expand=}", "it leaves no channels")
        _require(dt_init in ("random", "constant"), f"{dt_init=}", "it must be random or constant")
        _require(not bias, "bias=True", "the projections have no bias")
        self.d_model, self.d_state, self.d_conv, self.expand = d_model, d_state, d_conv, expand
        self.d_inner, self.dt_rank, self.layer_idx = channels, rank, layer_idx

        # Random numbers are drawn in mamba_ssm's order, so that a seed gives its weights.
        where = {"device": device, "dtype": dtype}
        self.in_proj = nn.Linear(d_model, 2 * channels, bias=False, **where)
        self.conv1d = _convolution(channels, d_conv, conv_bias, **where)
        self.x_proj = nn.Linear(channels, rank + 2 * d_state, bias=False, **where)
        self.dt_proj = nn.Linear(rank, channels, **where)
        bound, weight = rank**-0.5 * dt_scale, self.dt_proj.weight.detach()
        weight.uniform_(-bound, bound) if dt_init == "random" else weight.fill_(bound)
        dt_bias = _start_dt_bias(channels, dt_min, dt_max, dt_init_floor, **where)
        self.dt_proj.bias = _marked(nn.Parameter(dt_bias), "_no_reinit")
        rates = torch.arange(1, d_state + 1, dtype=torch.float32, device=device)
        self.A_log = _marked(nn.Parameter(rates.log().repeat(channels, 1)))
        self.D = _marked(nn.Parameter(torch.ones(channels, device=device)))
        self.out_proj = nn.Linear(channels, d_model, bias=False, **where)

    def _channels(self) -> int:
        return -(-self.d_inner // _CHANNEL_UNIT) * _CHANNEL_UNIT

    def _shape(self) -> tuple[list[int], list[float]]:
        return [1, self.d_model, self._channels(), _STATES, self.dt_rank, 0, 0], [0.0, 0.0, 0.0]

    def _weights(self) -> list[Tensor]:
        channels, states = (self.d_inner, self._channels()), (self.d_state, _STATES)
        by_channel = [
            *_convolution_weights(self.conv1d),
            self.dt_proj.weight,
            self.dt_proj.bias,
            _widened(self.A_log, 1, 0, 1, *states),
            self.D,
        ]
        taps, bias, *scan = [_widened(tensor, 0, 0, 1, *channels) for tensor in by_channel]
        x_proj = _widened(self.x_proj.weight, 0, self.dt_rank, 2, *states)
        return [
            _widened(self.in_proj.weight, 0, 0, 2, *channels),
            taps,
            bias,
            _widened(x_proj, 1, 0, 1, *channels),
            *scan,
            _widened(self.out_proj.weight, 1, 0, 1, *channels),
        ]

    def forward(
        self,
        hidden_states: Tensor,
        inference_params: None = None,
        *,
        cu_seqlens: Tensor | None = None,
        seq_idx: Tensor | None = None,
        state: Tensor | None = None,
        return_state: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        return self._mix(hidden_states, cu_seqlens, seq_idx, state, return_state, inference_params)


class Mamba2(MixerModule):
    """Mamba-2's mixer. `chunk_size`, `use_mem_eff_path` and `sequence_parallel` change nothing."""

    _MATRICES = (True, False, False, False, False, False, False, True)

    def __init__(
        self,
        d_model: int,
        d_state: int = 128,
        d_conv: int = 4,
        conv_init: float | None = None,
        expand: int = 2,
        headdim: int = 64,
        d_ssm: int | None = None,
        ngroups: int = 1,
        A_init_range: tuple[float, float] = (1, 16),
        D_has_hdim: bool = False,
        rmsnorm: bool = True,
        norm_before_gate: bool = False,
        dt_min: float = 0.001,
        dt_max: float = 0.1,
        dt_init_floor: float = 1e-4,
        dt_limit: tuple[float, float] = (0.0, math.inf),
        bias: bool = False,
        conv_bias: bool = True,
        chunk_size: int = 256,
        use_mem_eff_path: bool = True,
        layer_idx: int | None = None,
        process_group: None = None,
        sequence_parallel: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        _require_sizes(
            d_model=(d_model, math.inf),
            d_state=(d_state, _MORE_SSD_STATES),
            d_conv=(d_conv, _TAPS),
            headdim=(headdim, math.inf),
            ngroups=(ngroups, math.inf),
        )
        channels = int(expand * d_model)
        heads = channels // headdim
        _require(
            channels > 0 and channels % _CHANNEL_UNIT == 0,
            f"{d_model=} with {expand=}",
            f"their product must be a multiple of {_CHANNEL_UNIT}",
        )
        _require(
            headdim % _HEAD_UNIT == 0 and channels % headdim == 0,
            f"{headdim=}",
            f"it must be a multiple of {_HEAD_UNIT} that divides the {channels} channels",
        )
        _require(heads % ngroups == 0, f"{ngroups=}", f"it must divide the {heads} heads")
        _require(d_ssm in (None, channels), f"{d_ssm=}", "all channels go through the SSM")
        _require(0 < A_init_range[0] <= A_init_range[1], f"{A_init_range=}", "it must be positive")
        _require(0 <= dt_limit[0] < dt_limit[1], f"{dt_limit=}", "it must rise from 0 or more")
        _require(not D_has_hdim, "D_has_hdim=True", "D has one value a head")
        _require(rmsnorm, "rmsnorm=False", "the gate is part of the norm")
        _require(not norm_before_gate, "norm_before_gate=True", "the norm follows the gate")
        _require(not bias, "bias=True", "the projections have no bias")
        _require(process_group is None, "process_group", "there is no tensor parallelism")
        self.d_model, self.d_state, self.d_conv, self.expand = d_model, d_state, d_conv, expand
        self.d_inner, self.d_ssm, self.headdim, self.nheads = channels, channels, headdim, heads
        self.ngroups, self.dt_limit, self.layer_idx = ngroups, dt_limit, layer_idx

        # Random numbers are drawn in mamba_ssm's order, so that a seed gives its weights.
        where, mixed = {"device": device, "dtype": dtype}, channels + 2 * ngroups * d_state
        self.in_proj = nn.Linear(d_model, channels + mixed + heads, bias=False, **where)
        self.conv1d = _convolution(mixed, d_conv, conv_bias, **where)
        if conv_init is not None:
            self.conv1d.weight.detach().uniform_(-conv_init, conv_init)
        dt_bias = _start_dt_bias(heads, dt_min, dt_max, dt_init_floor, **where)
        self.dt_bias = _marked(nn.Parameter(dt_bias))
        rates = torch.empty(heads, dtype=torch.float32, device=device).uniform_(*A_init_range)
        self.A_log = _marked(nn.Parameter(rates.log().to(dtype=dtype)))
        self.D = _marked(nn.Parameter(torch.ones(heads, device=device)))
        self.norm = nn.RMSNorm(channels, eps=1e-5, **where)
        self.out_proj = nn.Linear(channels, d_model, bias=False, **where)

    def _states(self) -> int:
        return _FEWER_SSD_STATES if self.d_state <= _FEWER_SSD_STATES else _MORE_SSD_STATES

    def _shape(self) -> tuple[list[int], list[float]]:
        sizes = [2, self.d_model, self.d_inner, self._states(), 0, self.headdim, self.ngroups]
        return sizes, [float(self.norm.eps), float(self.dt_limit[0]), float(self.dt_limit[1])]

    def _weights(self) -> list[Tensor]:
        b_and_c = (2 * self.ngroups, self.d_state, self._states())
        taps, bias = _convolution_weights(self.conv1d)
        return [
            _widened(self.in_proj.weight, 0, 2 * self.d_inner, *b_and_c),
            _widened(taps, 0, self.d_inner, *b_and_c),
            _widened(bias, 0, self.d_inner, *b_and_c),
            self.dt_bias,
            self.A_log,
            self.D,
            self.norm.weight,
            self.out_proj.weight,
        ]

    def forward(
        self,
        u: Tensor,
        seqlen: int | None = None,
        seq_idx: Tensor | None = None,
        cu_seqlens: Tensor | None = None,
        inference_params: None = None,
        *,
        state: Tensor | None = None,
        return_state: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        _require(seqlen is None, "seqlen", "give x as [batch, length, d_model]")
        return self._mix(u, cu_seqlens, seq_idx, state, return_state, inference_params)
