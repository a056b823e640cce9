"""What packmamba.nn computes."""

import itertools

import pytest

from tests.python.layers import (
    KINDS,
    SHAPES,
    assert_close,
    assert_same,
    new_layer,
    results,
    tokens,
    torch,
)

LENGTHS = [1, 2, 131, 3, 40]


def offsets_of(lengths, **where):
    return torch.tensor([0, *itertools.accumulate(lengths)], **where)


def mixer_like(layer):
    transformers = pytest.importorskip("transformers")
    from tests.train.hub.oracle import mended

    sizes = {
        "vocab_size": 8,
        "num_hidden_layers": 1,
        "hidden_size": layer.d_model,
        "state_size": layer.d_state,
        "conv_kernel": layer.d_conv,
        "expand": layer.expand,
        "use_conv_bias": layer.conv1d.bias is not None,
    }
    if hasattr(layer, "dt_rank"):
        config = transformers.MambaConfig(**sizes, time_step_rank=layer.dt_rank)
    else:
        heads = {"num_heads": layer.nheads, "head_dim": layer.headdim, "n_groups": layer.ngroups}
        config = transformers.Mamba2Config(
            **sizes, **heads, time_step_limit=layer.dt_limit, chunk_size=16
        )
    mixer = mended(transformers.AutoModel.from_config(config)).layers[0].mixer
    mixer.load_state_dict(layer.state_dict())
    return mixer


@pytest.mark.parametrize("name", SHAPES)
def test_output_and_gradients_are_those_of_transformers(name, device):
    layer = new_layer(name, device)
    mixer, x = mixer_like(layer), tokens(layer, 3, 70)
    want = results(mixer, mixer, x.detach().cpu().requires_grad_())
    assert_close(results(layer, layer, x), want, device)


@pytest.mark.parametrize("name", SHAPES)
def test_packed_is_each_sequence_alone(name, device):
    layer = new_layer(name, device)
    x, offsets = tokens(layer, 1, sum(LENGTHS)), offsets_of(LENGTHS)
    want = results(lambda x: torch.cat([layer(part) for part in x.split(LENGTHS, 1)], 1), layer, x)
    got = results(lambda x: layer(x, cu_seqlens=offsets), layer, x)
    assert_close(got, want, device)

    with_empty_ones = offsets_of([0, 1, 0, 0, *LENGTHS[1:], 0], dtype=torch.int32, device=device)
    assert_same(results(lambda x: layer(x[0], cu_seqlens=with_empty_ones)[None], layer, x), got)


@pytest.mark.parametrize("name", KINDS)
def test_a_neighbour_s_nan_changes_no_bit(name, device):
    layer = new_layer(name, device)
    x, offsets = tokens(layer, sum(LENGTHS)), offsets_of(LENGTHS)
    spoilt = x.detach().clone()
    spoilt[1:3] = spoilt[134:137] = torch.nan
    clean = ~spoilt[:, 0].isnan()
    want, got = (
        results(lambda x: layer(x, cu_seqlens=offsets), layer, values.requires_grad_())
        for values in (x, spoilt)
    )
    assert torch.equal(got["y"][clean], want["y"][clean])
    assert torch.equal(got["x"][clean], want["x"][clean])


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("pieces", [[140, 30], [1, 2, 1, 166]])
def test_pieces_with_the_state_passed_on_are_the_whole(name, pieces, device):
    layer = new_layer(name, device)
    x = tokens(layer, 2, sum(pieces))

    def in_pieces(x):
        state, outputs = None, []
        for piece in x.split(pieces, 1):
            y, state = layer(piece, state=state, return_state=True)
            outputs.append(y)
        return torch.cat(outputs, 1)

    want = results(layer, layer, x)
    assert_close(results(in_pieces, layer, x), want, device)
    with torch.inference_mode():
        assert_close({"y": in_pieces(x)}, {"y": want["y"]}, device)


@pytest.mark.parametrize("name", KINDS)
def test_a_pack_s_state_enters_its_first_sequence_and_leaves_its_last(name, device):
    layer = new_layer(name, device)
    x = tokens(layer, 30)

    def in_two_packs(x):
        first, state = layer(x[:12], cu_seqlens=offsets_of([10, 2]), return_state=True)
        return torch.cat([first, layer(x[12:], cu_seqlens=offsets_of([9, 9]), state=state)])

    want = results(lambda x: layer(x, cu_seqlens=offsets_of([10, 11, 9])), layer, x)
    assert_close(results(in_two_packs, layer, x), want, device)


@pytest.mark.parametrize("name", KINDS)
def test_seq_idx_gives_the_boundaries_too(name, device):
    layer = new_layer(name, device)
    x = tokens(layer, 2, 6)
    seq_idx = torch.tensor([[0, 0, 1, 1, 1, 2], [2, 2, 2, 2, 0, 0]], device=device)
    want = layer(x.flatten(0, 1), cu_seqlens=offsets_of([2, 3, 1, 4, 2]))
    assert torch.equal(layer(x, seq_idx=seq_idx), want.view(x.shape))
    first = layer(x[:1], cu_seqlens=offsets_of([2, 3, 1]))
    assert torch.equal(layer(x[:1], seq_idx=seq_idx[:1]), first)


@pytest.mark.parametrize("name", KINDS)
def test_frozen_weights_leave_the_other_gradients_as_they_were(name, device):
    layer = new_layer(name, device)
    x = tokens(layer, 2, 20)
    want = results(layer, layer, x)
    layer.in_proj.requires_grad_(False)
    layer.D.requires_grad_(False)
    del want["in_proj.weight"], want["D"]
    assert_same(results(layer, layer, x), want)


@pytest.mark.parametrize("name", KINDS)
def test_strided_and_unaligned_tensors_give_the_same_bits(name, device):
    layer = new_layer(name, device)
    x = tokens(layer, 2, 20)
    want = results(layer, layer, x)
    for parameter in layer.parameters():  # as in a flat buffer
        flat = torch.cat([parameter.new_zeros(1), parameter.detach().flatten()])
        parameter.data = flat[1:].view(parameter.shape)
    assert_same(results(lambda x: layer(x.mT.contiguous().mT), layer, x), want)


@pytest.mark.parametrize("name", KINDS)
def test_weights_start_as_published(name):
    from packmamba import nn

    layer = getattr(nn, SHAPES[name][0])(256, dt_min=0.01, dt_max=0.02)
    is_first = name == "mamba"
    steps = torch.nn.functional.softplus(layer.dt_proj.bias if is_first else layer.dt_bias)
    assert 0.01 <= steps.min() < steps.max() <= 0.02
    rates = layer.A_log.exp()
    assert 1 <= rates.min() < 8 < rates.max() <= 16.001
    assert layer.D.eq(1).all() and layer.A_log._no_weight_decay and layer.D._no_weight_decay
