"""The parts of the peer benchmark that decide whether it is fair, and need no GPU."""

import json
import random
import sys

import pytest

from tests.train.hub import model_files as files
from tools.peers.train import batching, lora, precision, ratios
from tools.peers.train.batching import Batch


@pytest.fixture
def lengths():
    generator = random.Random(1)
    return [min(2048, max(57, int(generator.lognormvariate(6.2, 0.8)))) for _ in range(200)]


def tokens(step):
    return sum(batch.tokens for batch in step)


def test_dense_steps_are_cut_evenly_and_hold_no_padding():
    step = batching.dense([2048 * 10 - 5, 5], capacity=4 * 2048)
    assert step == [Batch(rows, 2048, rows * 2048) for rows in (3, 3, 4)]
    with pytest.raises(ValueError, match="multiple"):
        batching.dense([100], 2048)


def test_packed_steps_have_the_dense_shapes_and_every_boundary():
    step = batching.packed([100, 2048, 3000, 996], capacity=2 * 2048)
    assert step == [Batch(1, 2048, 2048, (0, 100)), Batch(2, 2048, 4096, (100, 3100))]


@pytest.mark.parametrize("capacity", [2048, 10240, 86016])
def test_every_document_is_in_one_batch_that_fits(lengths, capacity):
    for step in (batching.padded(lengths, capacity), batching.by_length(lengths, capacity, 4096)):
        assert sum(batch.rows for batch in step) == len(lengths)
        assert sum(batch.real_tokens for batch in step) == sum(lengths)
        assert all(batch.real_tokens <= batch.tokens <= capacity for batch in step)
        assert all(batch.length % 8 == 0 for batch in step)


def test_sorting_pads_little_even_with_room_for_more(lengths):
    assert tokens(batching.by_length(lengths, 86016, 6144)) < 1.12 * sum(lengths)
    assert tokens(batching.padded(lengths, 86016)) > 2.5 * sum(lengths)


def test_a_third_keeps_the_mean(lengths):
    assert 3 * sum(batching.every_third(lengths)) == pytest.approx(sum(lengths), rel=0.03)


def test_only_like_is_compared_with_like():
    dense = {"kind": "steps", "model": "130m", "mode": "dense", "micro_tokens": 4096}
    memory = {"kind": "memory", "model": "130m", "recompute": "none", "tokens_per_second": 1}
    scan = {"mix": "dense", "channels": 64}
    times = {"softplus": 0.25, "scan_forward": 0.75, "scan_backward": 2, "conv_forward": 50}
    operators = [{"name": name, "seconds": seconds} for name, seconds in times.items()]
    run = {
        "ours": [
            {"kind": "steps", "model": "130m", "tokens_per_second": 300},
            {"kind": "steps", "model": "1.4b", "tokens_per_second": 30},
            memory | {"micro_tokens": 4096, "peak_bytes": 5},
            memory | {"micro_tokens": 2048, "peak_bytes": 1},
            {"kind": "operators", "operators": operators} | scan,
            {"kind": "operators", "operators": operators} | scan | {"mix": "paper"},
        ],
        "peer": [
            dense | {"tokens_per_second": 100, "peak_bytes": 10},
            dense | {"model": "1.4b", "error": "out of memory"},
            {"kind": "scan", "forward_seconds": 3, "backward_seconds": 9} | scan,
        ],
    }
    found = ratios.all_ratios(run)
    assert {part: [row["ratio"] for row in rows] for part, rows in found.items()} == {
        "steps": [3],
        "scan": [4],
        "mixes": [1],
        "memory": [0.5],
    }
    assert "| 130m | dense, no boundaries | 300 | 100 | 3.00x |" in ratios.as_markdown(found)


def test_a_long_document_gives_no_ratio():
    steps = {"limit_bytes": 0, "trained_parameters": 7}
    document = steps | {"one_document": True, "tokens_per_second": 1}
    run = {
        "ours": [steps | {"tokens_per_second": 6}, document],
        "peer": [steps | {"tokens_per_second": 3}, document],
    }
    assert lora.ratios(run) == [{"limit_bytes": 0, "ratio": 2}]


def test_fp8_is_marked_as_against_the_peer_s_bf16():
    steps = {"kind": "steps", "model": "1.4b", "mode": "dense", "micro_tokens": 2048}
    ours = [steps | {"precision": "fp8", "tokens_per_second": 70}]
    found = ratios.all_ratios({"ours": ours, "peer": [steps | {"tokens_per_second": 28}]})
    assert "| 1.4b, our FP8 against its bf16 | dense" in ratios.as_markdown(found)


def test_precisions_are_compared_on_the_same_seeds():
    losses = [(0, "bf16", 1), (0, "fp8", 2), (1, "bf16", 3), (1, "fp8", 3), (2, "bf16", 90)]
    runs = [{"arch": "mamba", "seed": s, "precision": p, "val_loss": loss} for s, p, loss in losses]
    runs.append({"arch": "mamba", "seed": 2, "precision": "fp8", "error": "status 1"})
    expected = {"arch": "mamba", "seeds": [0, 1], "gap": 0.25, "bf16": 2, "fp8": 2.5}
    assert precision.gaps(runs) == [expected]


def test_precisions_can_be_trained_in_parts_but_not_with_two_recipes(pm, monkeypatch):
    store = files.make_store(pm, "text", files.sentences(20, seed=1), pack=["--val", 0.3])
    output = pm.folder / "precision.json"

    def compare(*options):
        line = ["precision", store, "-o", output, "--commands", pm.path("train").parent]
        line += "--device cpu --model tiny --archs mamba --seeds 0 --tokens 1".split()
        monkeypatch.setattr(sys, "argv", [*map(str, line), "--batch-tokens", "1", *options])
        assert precision.main() == 0
        return json.loads(output.read_text())["gaps"]

    assert compare("--precisions", "bf16") == []
    [both] = compare("--precisions", "fp8")
    assert 0 < abs(both["gap"]) < 0.05
    with pytest.raises(SystemExit, match="another store or recipe"):
        compare("--lr", "0.1")


@pytest.mark.parametrize("arch", ["mamba", "mamba2"])
def test_outliers_change_the_weights_and_not_the_model(pm, arch):
    safetensors = pytest.importorskip("safetensors.numpy")
    store = files.make_store(pm, "text", files.sentences(20, seed=1))
    pm(
        "train",
        "-o",
        "run",
        "--device",
        "cpu",
        "--model",
        "tiny",
        "--arch",
        arch,
        "--steps",
        2,
        store,
    )
    folders = pm.folder / "run/model", pm.folder / "large"
    precision.copy_with_outliers(*folders)
    norm = safetensors.load_file(folders[1] / "model.safetensors")["backbone.layers.1.norm.weight"]
    assert norm.max() > 900 * sorted(norm)[-2]
    before, after = (
        pm.json("eval", "--device", "cpu", folder, store)["loss"] for folder in folders
    )
    assert after == pytest.approx(before, rel=1e-5)
