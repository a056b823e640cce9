"""pm-bench counts the right work. How long that takes is not for tests."""

import json
import sqlite3
import statistics

import pytest

from tests.train.run.runs import make_store, sentences

SMALL = ["--model", "tiny", "--vocab-size", 256, "--batch-tokens", 1500, "--steps", 2]


def lengths(pm, *arguments):
    return json.loads(pm("bench", "lengths", *arguments).stdout)["steps"]


def by_name(result):
    return {row["name"]: row for row in result["operators"]}


def test_the_paper_mix_has_the_published_lengths(pm):
    steps = lengths(pm, "--batch-tokens", "1M", "--steps", 8)
    assert [sum(step) for step in steps] == [1 << 20] * 8
    whole = [length for step in steps for length in step[:-1]]
    assert (min(whole), max(whole)) == (57, 2048)
    assert statistics.mean(whole) == pytest.approx(646, rel=0.02)
    assert steps == lengths(pm, "--batch-tokens", "1M", "--steps", 8)
    assert steps != lengths(pm, "--batch-tokens", "1M", "--steps", 8, "--seed", 1)


def test_each_mode_counts_real_tokens(pm, device):
    steps = lengths(pm, "--mix", "chat", "--batch-tokens", 1500, "--steps", 2)
    modes = ["--mix", "chat", "--mode", "packed,padded,single", "--no-breakdown"]
    packed, padded, single = pm.json("bench", *SMALL, *modes, "--device", device)["results"]
    assert (packed["tokens"], packed["padded_tokens"], packed["steps"]) == (3000, 3000, 2)
    batches = [step[at : at + 16] for step in steps for at in range(0, len(step), 16)]
    assert padded["tokens"] == 3000
    assert padded["padded_tokens"] == sum(len(batch) * max(batch) for batch in batches)
    first = (steps[0] + steps[1])[:16]
    assert (single["tokens"], single["steps"]) == (sum(first), len(first))
    for result in (packed, padded, single):
        assert result["tokens_per_second"] == pytest.approx(result["tokens"] / result["seconds"])
        assert result["loss"] == pytest.approx(5.55, abs=0.2)
        assert result["peak_bytes"] > 0 and result["operators"] == []


def test_the_breakdown_adds_up(pm, device):
    settings = ["--recompute", "none,layer", "--device", device]
    kept, recomputed = pm.json("bench", *SMALL, *settings)["results"]
    assert sum(row["share"] for row in kept["operators"]) == pytest.approx(1)
    assert sum(row["flops"] for row in kept["operators"]) == kept["model_flops"] / 2
    assert by_name(kept)["in_proj"]["flops"] == 2 * 2 * 1500 * 64 * 256
    assert by_name(recomputed)["scan_forward"]["calls"] > by_name(kept)["scan_forward"]["calls"]
    assert recomputed["model_flops"] == kept["model_flops"]


def test_both_commands_give_mfu_against_the_data_sheet(pm, device):
    report = pm.json("bench", *SMALL, "--vocab-size", 264, "--no-breakdown", "--device", device)
    store = make_store(pm, "texts", sentences(1, 40))
    recipe = "--model", "tiny", "--steps", 3, "--save", "none", "--device", device
    summary = pm.json("train", "-o", "run", *recipe, store)
    [trial], peak = report["results"], report["data_sheet_flops_per_second"]
    assert peak is None or device == "cuda"
    assert peak is not None or "H100 80GB" not in report["device"]
    for result in (trial, summary):
        flops = result["tokens_per_second"] * trial["model_flops"] / trial["tokens"]
        assert result["data_sheet_mfu"] == (peak and pytest.approx(flops / peak))


def test_a_longer_document_takes_no_more_device_memory(pm, device):
    settings = ["--document-tokens", "512,2K", "--micro-tokens", 256, "--device", device]
    short, long = pm.json("bench", *SMALL, *settings, "--no-breakdown")["results"]
    assert (short["tokens"], long["tokens"], long["longest_document"]) == (1024, 4096, 2048)
    assert long["planned_bytes"] == pytest.approx(short["planned_bytes"], rel=0.05)
    assert long["planned_host_bytes"] > short["planned_host_bytes"] > 0


def test_a_store_gives_the_steps_that_training_takes(pm, tmp_path):
    texts = [json.dumps({"text": "x" * (7 + index * 37 % 300)}) for index in range(60)]
    (tmp_path / "text.jsonl").write_text("\n".join(texts))
    pm("ingest", "-o", "corpus.db", "text.jsonl")
    pm("pack", "-o", "packs.db", "--length", 333, "corpus.db")
    run = ["--model", "tiny", "--device", "cpu"]
    steps = ["--batch-tokens", 900, "--steps", 3, "--seed", 5]
    pm("train", "-o", "run", *run, *steps, "packs.db")
    rows = sqlite3.connect(tmp_path / "run/run.db").execute("SELECT tokens FROM steps")
    trained = [tokens for (tokens,) in rows]
    assert [sum(step) for step in lengths(pm, "--store", "packs.db", *steps)] == trained
    (result,) = pm.json("bench", "--store", "packs.db", *run, *steps)["results"]
    assert (result["tokens"], result["vocab_size"]) == (sum(trained), 264)
    assert "corpus.db" in pm.fails("bench", "--store", "corpus.db", *run)


def test_operators_alone(pm, device):
    shape = ["--channels", 64, "--tokens", 2100, "--repeats", 2]
    results = pm.json("bench", "operators", *shape, "--device", device)["results"]
    assert [result["mix"] for result in results] == ["dense", "paper", "document"]
    rows = by_name(results[0])
    assert {row["calls"] for row in rows.values()} == {1} and len(rows) == 7
    assert rows["conv_forward"]["bytes"] == 2 * 2100 * 64 * (4 if device == "cpu" else 2)


def test_mamba2_has_its_own_operators(pm, device):
    shape = ["--channels", 64, "--tokens", 300, "--repeats", 1, "--device", device]
    alone = pm.json("bench", "operators", "--arch", "mamba2", *shape)["results"]
    assert [result["mix"] for result in alone] == ["dense", "paper", "document", "chat"]
    (pm.folder / "shape.json").write_text(
        '{"model_type": "mamba2", "hidden_size": 32, "num_hidden_layers": 1, "n_groups": 1}'
    )
    workload = ["--batch-tokens", 64, "--steps", 1, "--device", device]
    [step] = pm.json("bench", "--config", "shape.json", *workload)["results"]
    assert (step["arch"], step["width"], step["vocab_size"]) == ("mamba2", 32, 32768)
    for result in (alone[0], step):
        assert {"ssd_forward", "ssd_backward", "gated_norm_backward"} <= by_name(result).keys()


def test_one_that_does_not_fit_spares_the_others(pm):
    sizes = ["--model", "2.8b,tiny", "--memory-limit", "1G", "--device", "cpu"]
    done = pm("bench", *SMALL, *sizes, "--json", status=1)
    large, small = json.loads(done.stdout)["results"]
    assert "out of memory" in large["error"] and small["tokens"] == 3000
    assert "1 of 2 measurements failed" in done.stderr


def test_the_text_report(pm):
    report = pm("bench", *SMALL, "--device", "cpu").stdout
    assert "tiny, paper, packed:" in report and "scan_backward" in report


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["--model", "tiny,13m"], "130m"),
        (["--mode", "packed,"], "--mode"),
        (["--document-tokens", "0"], "--document-tokens"),
        (["--micro-tokens", ",".join(["1"] * 33)], "at most 32"),
        (["--layers", 2], "--width"),
        (["operators", "--channels", 100], "multiples of 64"),
        (["operator"], "operator"),
    ],
)
def test_wrong_usage(pm, arguments, words):
    assert words in pm.fails("bench", *arguments, status=2)


def test_lora_and_bf16_moments_reach_the_engine(pm, device):
    def trial(*options):
        shape = ["--layers", 2, "--width", 64, "--vocab-size", 256, "--batch-tokens", 300]
        return pm.json("bench", *shape, "--steps", 1, "--device", device, *options)["results"][0]

    whole, halved = trial(), trial("--moments", "bf16")
    saved = whole["planned_bytes"] - halved["planned_bytes"]
    assert saved == pytest.approx(4 * whole["trained_parameters"], rel=0.2)
    adapted = trial("--lora", 4, "--lora-targets", "in_proj")
    assert adapted["trained_parameters"] == 2 * 4 * (64 + 256)
    assert adapted["model_flops"] < 0.75 * whole["model_flops"]
    assert "needs --lora" in pm.fails("bench", "--lora-targets", "in_proj", status=2)
