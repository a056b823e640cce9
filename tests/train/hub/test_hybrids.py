"""Granite 4.0-H and Nemotron-H: their published shapes, whole documents, and what is refused."""

import json
import re

import pytest

from tests.train.hub import model_files as files
from tests.train.hub.test_architectures import train, with_config


def granite(width, layers, attention, heads, key_heads, mamba_heads, mlp):
    return {
        "model_type": "granitemoehybrid",
        "vocab_size": 100352,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "layer_types": ["attention" if i in attention else "mamba" for i in range(layers)],
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "mamba_n_heads": mamba_heads,
        "mamba_d_state": 128,
        "shared_intermediate_size": mlp,
        "num_local_experts": 0,
        "position_embedding_type": "nope",
        "tie_word_embeddings": True,
    }


def nemotron(pattern, **sizes):
    return {
        "model_type": "nemotron_h",
        "vocab_size": 131072,
        "hybrid_override_pattern": pattern,
    } | sizes


GRANITE_1B = granite(1536, 40, (5, 15, 25, 35), 12, 4, 48, 4096)
NANO = {"hidden_size": 3136, "mamba_num_heads": 96, "mamba_head_dim": 80}
NANO |= {"num_attention_heads": 40, "intermediate_size": 12544}
NANO_LAYERS = "M-M-M-MM-M-M*-M-M*-M-M-M*-M-M-MM*-MMM-M-M-"
PUBLISHED = {
    "granite-4.0-h-350m": (granite(768, 32, (10, 13, 17, 27), 12, 4, 48, 2048), 340_332_224),
    "granite-4.0-h-1b": (GRANITE_1B, 1_461_538_368),
    "granite-4.0-h-micro": (granite(2048, 40, (5, 15, 25, 35), 32, 8, 64, 8192), 3_191_396_096),
    "Nemotron-H-8B": (nemotron("M-M-M-M*-" + "M-M-M-M-M*-" * 3 + "M-" * 5), 8_100_852_736),
    "Nemotron-3-Nano-4B": (nemotron(NANO_LAYERS, **NANO), 3_973_556_832),
}
GRANITE = granite(64, 2, (1,), 1, 1, 2, 64) | {"vocab_size": 264}
NEMOTRON = nemotron("M*-", hidden_size=32, vocab_size=264, intermediate_size=64)
NEMOTRON |= {"mamba_num_heads": 1, "n_groups": 1, "num_attention_heads": 8}


@pytest.fixture(scope="module")
def store(session_pm):
    return files.make_store(session_pm, "hybrids", files.sentences(6, seed=1))


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_configurations_have_their_parameters(pm, name):
    config, parameters = PUBLISHED[name]
    workload = "--gpus", 1, "--steps", 1, "--batch-tokens", 64
    result = pm.json("bench", "simulate", *with_config(pm, config), *workload)
    assert result["parameters"] == parameters


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (GRANITE | {"num_local_experts": 64}, "mixture of experts"),
        (GRANITE | {"num_local_experts": "0"}, "as the whole number 0"),
        (NEMOTRON | {"hybrid_override_pattern": "ME*"}, "mixture of experts"),
        (NEMOTRON | {"layers_block_type": ["mamba", "moe"]}, "mixture of experts"),
        (NEMOTRON | {"hybrid_override_pattern": "Mx"}, 'a layer of type "x"'),
        (NEMOTRON | {"hybrid_override_pattern": 3}, "lists any layer"),
        (NEMOTRON | {"hybrid_override_pattern": "M" * 300}, "list of blocks is 300"),
        (NEMOTRON | {"num_key_value_heads": 3}, "must divide its 8 attention heads"),
        (NEMOTRON | {"mlp_hidden_act": "silu"}, '"mlp_hidden_act" is "silu"'),
        (NEMOTRON | {"notes": "x" * 20000}, "over 16 KB"),
        (GRANITE | {"position_embedding_type": "rope"}, '"position_embedding_type" is "rope"'),
        (GRANITE | {"layer_types": ["mamba"]}, "must list the 2 layers"),
        (GRANITE | {"layer_types": ["mamba", "mlp"]}, 'a layer of type "mlp"'),
        (GRANITE | {"layer_types": ["mamba", None]}, 'a layer of type "null"'),
        (GRANITE | {"num_attention_heads": 2}, "head size is 32, and must be 64 or 128"),
        (GRANITE | {"mamba_d_head": 16}, "which is not 2 heads of 16"),
        (GRANITE | {"residual_multiplier": 0}, '"residual_multiplier" must be'),
        (GRANITE | {"attention_bias": True}, '"attention_bias" is true'),
        (GRANITE | {"model_type": "bamba"}, 'the model is a "bamba"'),
    ],
)
def test_configurations_that_cannot_be_honoured_are_refused(pm, store, config, message):
    said = pm.fails(*train(store, *with_config(pm, config)))
    assert message in said and "shape.json" in said
    assert not (pm.folder / "run").exists()


@pytest.mark.parametrize("end_token", [256, 7])
@pytest.mark.parametrize("config", [GRANITE, NEMOTRON], ids=["granite", "nemotron"])
def test_a_saved_model_keeps_its_source_config(pm, store, config, end_token):
    config = config | {"max_position_embeddings": 1 << 20, "rope_theta": 0.1}
    changing = {"eos_token_id": end_token, "pad_token_id": 3, "dtype": "bfloat16", "auto_map": {}}
    pm(*train(store, *with_config(pm, config | changing)))
    saved = json.loads((pm.folder / "run/model/config.json").read_text())
    assert {key: saved[key] for key in config} == config
    assert (saved["eos_token_id"], saved["pad_token_id"]) == (256, 3 if end_token == 256 else 256)
    assert saved["torch_dtype"] == "float32" and not {"dtype", "auto_map"} & saved.keys()


def test_another_multiplier_is_another_run(pm, store):
    pm(*train(store, *with_config(pm, GRANITE)))
    assert "shape" in pm.fails(*train(store, *with_config(pm, GRANITE | {"logits_scaling": 2})))
    assert pm.json(*train(store, *with_config(pm, GRANITE), "--steps", 2))["resumed_from"] == 1


def test_a_document_that_cannot_fit_is_refused_with_a_length_that_does(pm):
    store = files.make_store(pm, "long", ["ab " * 4000], pack=["--long", "carry"])
    line = *with_config(pm, GRANITE), "--memory-limit", "24M"
    said = pm.fails(*train(store, *line))
    assert "12,001 tokens" in said and not (pm.folder / "run").exists()
    assert "Raise --micro-tokens" in pm.fails(*train(store, *line, "--micro-tokens", 64), status=2)
    longest = int(re.search(r"--length (\d+) --long split", said)[1])
    over = files.make_store(pm, "over", ["ab " * 4000], pack=["--length", longest + 256])
    assert f"--length {longest} " in pm.fails(*train(over, *line))
    split = files.make_store(pm, "split", ["ab " * 4000], pack=["--length", longest])
    assert pm.json(*train(split, *line, "--batch-tokens", 1))["micro_tokens"] == longest


def test_ranks_are_balanced_by_time_and_nothing_is_spread(pm):
    workload = "--gpus", 64, "--steps", 2, "--batch-tokens", "16M", "--micro-tokens", "64K"
    [row] = pm.json("bench", "simulate", *with_config(pm, GRANITE_1B), *workload)["results"]
    assert row["spread_documents"] == 0 and row["slowest_over_mean"] < 1.03
    assert row["by_tokens_seconds"] > 1.01 * row["step_seconds"]


def test_pm_bench_takes_a_hybrid(pm, device):
    line = *with_config(pm, GRANITE), "--device", device
    fit = pm.json("bench", "costs", *line, "--micro-tokens", 128)
    assert fit["costs"]["replay_token_seconds"] == 0
    for step in fit["steps"]:
        parts = [fit["costs"][f"{term}_seconds"] * n for term, n in step["amounts"].items()]
        assert sum(parts) == pytest.approx(step["predicted_seconds"])
    three_documents = [step for step in fit["steps"] if step["mix"] == "document"][2]
    assert three_documents["amounts"]["pair"] == 3 * 128 * 129 / 2
    shape = "--attention", "2,1,64", "--tokens", 100, "--repeats", 2, "--device", device
    document = pm.json("bench", "operators", *shape)["results"][-1]
    product = 2 * 128 * 100 * 101 / 2
    flops = {row["name"]: row["flops"] for row in document["operators"]}
    assert flops == {"attention_forward": 2 * product, "attention_backward": 5 * product}
    assert document["repeats_its_bits"]
