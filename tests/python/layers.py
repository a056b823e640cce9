"""Small layers with lively weights, and how their results are compared."""

import pytest

torch = pytest.importorskip("torch")
nn = pytest.importorskip("packmamba.nn")
torch.set_num_threads(2)

# All but the first of each kind are padded to the kernels' sizes.
SHAPES = {
    "mamba": ("Mamba", {"d_model": 32}),
    "mamba, narrow": ("Mamba", {"d_model": 20, "d_state": 5, "d_conv": 2, "dt_rank": 3}),
    "mamba, no bias": ("Mamba", {"d_model": 32, "expand": 3, "d_conv": 3, "conv_bias": False}),
    "mamba2": ("Mamba2", {"d_model": 64}),
    "mamba2, few states": (
        "Mamba2",
        {"d_model": 48, "expand": 4, "headdim": 16, "ngroups": 2, "d_state": 24, "d_conv": 3},
    ),
    "mamba2, limited": (
        "Mamba2",
        {"d_model": 64, "headdim": 32, "d_state": 96, "dt_limit": (0.02, 0.2), "conv_bias": False},
    ),
}
KINDS = ["mamba", "mamba2"]


def new_layer(name, device="cpu"):
    kind, arguments = SHAPES[name]
    torch.manual_seed(0)
    layer = getattr(nn, kind)(**arguments)
    with torch.no_grad():  # so that the scan counts for as much as the skip
        for parameter in layer.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        (layer.dt_proj.bias if kind == "Mamba" else layer.dt_bias).add_(2)
        layer.D *= 0.1
    return layer.to(device)


def tokens(layer, *shape):
    return torch.randn(*shape, layer.d_model).to(layer.D.device).requires_grad_()


def results(run, layer, x):
    """y, and the gradients of x and of every parameter that is trained."""
    y = run(x)
    d_y = torch.randn(y.numel(), generator=torch.Generator().manual_seed(1)).view(y.shape).to(y)
    inputs = {"x": x} | {name: p for name, p in layer.named_parameters() if p.requires_grad}
    gradients = torch.autograd.grad(y, list(inputs.values()), d_y)
    return {"y": y.detach()} | dict(zip(inputs, gradients, strict=True))


def assert_close(got, want, device):
    """As in tests/reference, bf16 gets twice the room in a tensor of a few values."""
    assert got.keys() == want.keys()
    for name, wanted in want.items():
        mine, wanted = got[name].double().cpu().flatten(), wanted.double().cpu().flatten()
        limit = 1e-4 if device == "cpu" else 0.05 if len(wanted) >= 16 else 0.1
        assert wanted.norm() > 0, name
        assert (mine - wanted).norm() <= limit * wanted.norm(), name


def assert_same(got, want):
    assert got.keys() == want.keys()
    for name in want:
        assert torch.equal(got[name], want[name]), name
