"""pm-bench simulate and costs. Simulated times are the cost model's, so they can be asserted."""

import json

import pytest

from tests.train.run.runs import make_store, sentences

ONLY_TOKENS = {
    "model": "tiny",
    "micro_tokens": 4096,
    "costs": {
        "step_seconds": 0,
        "micro_batch_seconds": 0,
        "token_seconds": 0.001,
        "long_token_seconds": 0,
        "replay_token_seconds": 0,
        "spread_token_seconds": 0,
        "long_share": 1,
    },
}


def simulate(pm, *arguments):
    summary = pm.json("bench", "simulate", *arguments)
    assert summary["simulated"] is True
    return summary["results"]


def test_a_long_tail_is_levelled(pm):
    for row in simulate(pm, "--gpus", "8,64", "--steps", 10):
        assert row["slowest_over_mean"] < 1.03
        assert row["step_seconds"] <= row["fixed_group_seconds"] <= row["whole_documents_seconds"]
    assert row["whole_documents_seconds"] > 1.5 * row["step_seconds"]
    assert "Simulated, not measured" in pm("bench", "simulate", "--gpus", 2, "--steps", 1).stdout


def test_even_work_takes_its_share_of_the_time(pm):
    (pm.folder / "costs.json").write_text(json.dumps(ONLY_TOKENS))
    line = ("--costs", "costs.json", "--mix", "dense", "--batch-tokens", "64K", "--latency", 0)
    for row in simulate(pm, *line, "--gpus", "1,4,8"):
        for key in ("step", "static_packing", "whole_documents", "fixed_group"):
            assert row[f"{key}_seconds"] == pytest.approx(65.536 / row["gpus"], rel=1e-4)


def test_a_store_and_measured_costs_can_be_simulated(pm, device):
    costs = pm.json("bench", "costs", "--model", "tiny", "--micro-tokens", 8, "--device", device)
    assert {step["held_out"] for step in costs["steps"]} == {True, False}
    assert costs["costs"]["spread_token_seconds"] > 0
    costs["costs"]["token_seconds"] += 1e-9  # at this size, noise may hide the tokens' cost
    (pm.folder / "costs.json").write_text(json.dumps(costs))
    store = make_store(pm, "texts", sentences(1, 40))
    line = ("--costs", "costs.json", "--store", store, "--batch-tokens", 200, "--steps", 2)
    [row] = simulate(pm, *line, "--gpus", 2)
    assert 200 <= row["step_tokens"] < 296


def test_costs_are_measured_and_read_for_a_configuration(pm, device):
    shape = {"model_type": "mamba2", "hidden_size": 32, "num_hidden_layers": 1, "n_groups": 1}
    (pm.folder / "shape.json").write_text(json.dumps(shape | {"vocab_size": 64}))
    model = "--config", "shape.json", "--micro-tokens", 8
    costs = pm.json("bench", "costs", *model, "--device", device)
    assert costs["arch"] == "mamba2" and costs["costs"]["spread_token_seconds"] > 0
    costs["costs"]["token_seconds"] += 1e-9
    (pm.folder / "costs.json").write_text(json.dumps(costs))
    line = "--costs", "costs.json", "--batch-tokens", 200, "--steps", 1, "--gpus", 2
    assert pm.json("bench", "simulate", *line)["parameters"] == costs["parameters"]


@pytest.mark.parametrize(
    ("change", "key"),
    [({"model": "9b"}, "model"), ({"micro_tokens": 0}, "micro_tokens"), ({"costs": []}, "step")],
)
def test_a_bad_costs_file_is_refused(pm, change, key):
    (pm.folder / "costs.json").write_text(json.dumps(ONLY_TOKENS | change))
    assert f'costs.json: "{key}' in pm.fails("bench", "simulate", "--costs", "costs.json")
