"""The layers under PyTorch's other machinery."""

import copy
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.python.layers import KINDS, assert_close, assert_same, new_layer, results, tokens, torch
from tests.support.commands import ROOT


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_changes_the_output_s_type_and_not_the_gradients(name, dtype, device):
    layer = new_layer(name, device)
    x = tokens(layer, 2, 20)
    want = results(layer, layer, x)
    with torch.autocast(device, dtype):
        got = results(layer, layer, x)
    assert got["y"].dtype == dtype and got["in_proj.weight"].dtype == torch.float32
    assert_close(got, want, "cuda")

    layer, x = layer.to(dtype), x.detach().to(dtype).requires_grad_()
    got = results(layer, layer, x)
    assert {tensor.dtype for tensor in got.values()} == {dtype}
    assert_close(got, want, "cuda")


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_bits(name, reentrant, device):
    from torch.utils.checkpoint import checkpoint

    plain = new_layer(name, device)
    checked, x = copy.deepcopy(plain), tokens(plain, 2, 20)
    plain(plain(x)).square().sum().backward()
    checkpoint(lambda x: checked(checked(x)), x, use_reentrant=reentrant).square().sum().backward()
    assert_same(gradients_of(checked), gradients_of(plain))


def gradients_of(layer):
    return {name: parameter.grad for name, parameter in layer.named_parameters()}


@pytest.mark.parametrize("name", KINDS)
def test_backward_may_run_twice(name, device):
    layer = new_layer(name, device)
    x = tokens(layer, 2, 20)
    loss = layer(x).square().sum()
    first, second = (torch.autograd.grad(loss, x, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)


@pytest.mark.parametrize("name", ["mamba, narrow", "mamba2"])
def test_compile_makes_one_graph_for_all_lengths(name, device):
    torch.compiler.reset()
    layer = new_layer(name, device)

    def run(x, offsets):
        y, state = layer(x, cu_seqlens=offsets, return_state=True)
        return layer(y[None], state=state)[0]

    # Inductor takes a minute on a CPU, and adds nothing that is ours.
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(run, backend=backend, fullgraph=True, dynamic=True)
    for stance, offsets in [("default", [0, 5, 140]), ("fail_on_recompile", [0, 9, 20, 301])]:
        x, offsets = tokens(layer, offsets[-1]), torch.tensor(offsets)
        with torch.compiler.set_stance(stance):
            got = results(lambda x, at=offsets: compiled(x, at), layer, x)
        assert_close(got, results(lambda x, at=offsets: run(x, at), layer, x), device)


def train_as_rank(rank, name, device, folder, x):
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/meeting", world_size=2, rank=rank
    )
    layer = new_layer(name, device)
    parallel = torch.nn.parallel.DistributedDataParallel(layer)
    for _ in range(2):  # the second step has other buckets
        layer.zero_grad()
        parallel(x[rank : rank + 1].to(device)).square().mean().backward()
    torch.save(gradients_of(layer), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_ddp_averages_two_ranks(device, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    layer = new_layer("mamba2", device)
    x = tokens(layer, 2, 20).detach()
    torch.multiprocessing.spawn(train_as_rank, ("mamba2", device, tmp_path, x.cpu()), nprocs=2)
    layer(x).square().mean().backward()
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), gradients_of(layer), device)


@pytest.mark.parametrize("name", KINDS)
def test_threads_and_copies_give_the_same_bits(name, device):
    layer = new_layer(name, device)
    inputs = [tokens(layer, 2, length) for length in range(10, 400, 33)]
    want = [results(layer, layer, x) for x in inputs]
    copied = pickle.loads(pickle.dumps(layer))
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda x: results(copied, copied, x), inputs))
    for mine, wanted in zip(got, want, strict=True):
        assert_same(mine, wanted)


@pytest.mark.parametrize("name", KINDS)
def test_work_is_queued_on_the_current_stream(name, cuda):
    layer = new_layer(name, cuda)
    x = tokens(layer, 2, 20)
    want, late = layer(x), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        layer(late)  # opening waits for the GPU
        torch.cuda._sleep(10**8)
        got = layer(late.copy_(x.detach())).cpu()
    assert torch.equal(got, want.cpu())


def test_a_parametrized_weight_is_honoured():
    layer = new_layer("mamba")
    x = tokens(layer, 2, 20)
    want = layer(x).detach()
    torch.nn.utils.parametrizations.weight_norm(layer.out_proj)
    with torch.no_grad():
        layer.out_proj.parametrizations.weight.original0 *= 2
    assert_close({"y": layer(x)}, {"y": 2 * want}, "cpu")


def test_the_manual_s_example():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/pytorch.md").read_text(), re.DOTALL)
    exec(code, names := {})
    pieces = torch.cat([names["first"], names["rest"]], 1)
    assert_close({"y": pieces}, {"y": names["layer"](names["x"][None])}, "cpu")


def test_the_program_s_own_openblas_keeps_its_threads():
    script = """if True:
        import ctypes, torch
        from packmamba.nn import Mamba
        blas = ctypes.CDLL("libopenblas.so.0")
        before = blas.openblas_get_num_threads(), torch.get_num_threads()
        Mamba(16)(torch.randn(2, 64, 16)).sum().backward()
        assert (blas.openblas_get_num_threads(), torch.get_num_threads()) == before
    """
    paths = os.pathsep.join(sys.path)
    settings = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], env=settings, check=True)
