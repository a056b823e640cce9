"""Whatever is wrong with a layer or a call raises an exception that names it."""

import re

import pytest

from tests.python.layers import KINDS, new_layer, nn, tokens, torch

BOTH = [{"d_model": 0}, {"d_conv": 5}, {"d_conv": 0}, {"bias": True}, {"expand": 0}]
FIRST = [{"d_state": 17}, {"d_state": 8.0}, {"dt_rank": "all"}, {"dt_init": "zeros"}]
SECOND = [
    {"d_model": 40},
    {"d_state": 129},
    {"headdim": 8},
    {"headdim": 48},
    {"ngroups": 3},
    {"d_ssm": 64},
    {"A_init_range": (0, 1)},
    {"dt_limit": (1, 0)},
    {"D_has_hdim": True},
    {"rmsnorm": False},
    {"norm_before_gate": True},
    {"process_group": object()},
]


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [("Mamba", each) for each in BOTH + FIRST] + [("Mamba2", each) for each in BOTH + SECOND],
)
def test_an_argument_that_cannot_be_honoured(kind, arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))}.* is not supported"):
        getattr(nn, kind)(**{"d_model": 64} | arguments)


def packed(*offsets, **where):
    return lambda layer, x: layer(x[0], cu_seqlens=torch.tensor(offsets, **where))


def with_part(name, make):
    def call(layer, x):
        setattr(layer, name, make(getattr(layer, name), x.device))
        layer(x)

    return call


def linear(part, device, wider=0, bias=False):
    return torch.nn.Linear(part.in_features, part.out_features + wider, bias, device)


CALLS = {
    "x must be a dense tensor, not list": lambda layer, x: layer(x.tolist()),
    "x must be a dense tensor": lambda layer, x: layer(x.to_sparse()),
    "x is torch.float64": lambda layer, x: layer(x.double()),
    "x is torch.int64": lambda layer, x: layer(x.long()),
    "x is on meta": lambda layer, x: layer(x.to("meta")),
    "x has the shape [2, 10, 7]": lambda layer, x: layer(x[..., :7]),
    "must be [batch, length,": lambda layer, x: layer(x[0]),
    "x has the shape [2, 0,": lambda layer, x: layer(x[:, :0]),
    "with cu_seqlens": lambda layer, x: layer(x, cu_seqlens=torch.tensor([0, 20])),
    "cu_seqlens must be a dense tensor": lambda layer, x: layer(x[0], cu_seqlens=[0, 10]),
    "cu_seqlens is torch.float32": packed(0.0, 10.0),
    "cu_seqlens has 2 dimensions": packed([0, 10]),
    "cu_seqlens: the offsets must hold at least 0 and": packed(0),
    "cu_seqlens: the offsets must hold": packed(dtype=torch.int32),
    "cu_seqlens: offset 0 is 2": packed(2, 10),
    "cu_seqlens: offset 1 is -1": packed(0, -1, 10),
    "cu_seqlens: offset 2 is 10, below the 4294967301": packed(0, 2**32 + 5, 10),
    "cu_seqlens: the last offset is 9": packed(0, 9),
    "cu_seqlens: the last offset is 11": packed(0, 11),
    "state must be a dense tensor, not tuple": lambda layer, x: layer(x, state=(x, x)),
    "state has the shape [1, 5]": lambda layer, x: layer(x, state=x.new_zeros(1, 5)),
    "state has the shape [5]": lambda layer, x: layer(x, state=x.new_zeros(2, 5)),
    "state is on meta": lambda layer, x: layer(x, state=torch.zeros(2, 5, device="meta")),
    "seq_idx has the shape [2, 9]": lambda layer, x: layer(x, seq_idx=x[:, 1:, 0].long()),
    "x must have one row": lambda layer, x: layer(x, seq_idx=x[..., 0].long(), return_state=True),
    "inference_params is not": lambda layer, x: layer(x, inference_params=object()),
    "is torch.float64, and": lambda layer, x: layer.double()(x),
    "is on meta, and x is on": lambda layer, x: layer.to("meta")(x),
    "D has the shape [1]": with_part("D", lambda part, _: torch.nn.Parameter(part[:1])),
    "out_proj.weight has the shape": with_part("out_proj", lambda *part: linear(*part, wider=1)),
    "in_proj has a bias": with_part("in_proj", lambda *part: linear(*part, bias=True)),
    "in_proj is wrapped in Sequential": with_part(
        "in_proj", lambda part, _: torch.nn.Sequential(part)
    ),
}


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("message", CALLS)
def test_a_wrong_call(name, message, device):
    layer = new_layer(name, device)
    x = tokens(layer, 2, 10)
    want = layer(x)
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        CALLS[message](layer, x)
    assert torch.equal(new_layer(name, device)(x), want)


def test_a_parameter_whose_memory_was_freed():
    layer = new_layer("mamba")
    layer.D.untyped_storage().resize_(0)  # as FSDP does between uses
    with pytest.raises(ValueError, match="D has no memory"):
        layer(tokens(layer, 2, 10))


def test_x_on_the_other_device(cuda):
    layer = new_layer("mamba", cuda)
    with pytest.raises(ValueError, match="is on cuda:0, and x is on cpu"):
        layer(tokens(layer, 2, 10).cpu())


def test_a_second_derivative():
    layer = new_layer("mamba")
    x = tokens(layer, 2, 10)
    (gradient,) = torch.autograd.grad(layer(x).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.sum().backward()
