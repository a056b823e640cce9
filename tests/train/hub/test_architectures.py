"""Choosing an architecture: --arch, --config, and the formats in which Mamba-2 is published."""

import math

import pytest

from tests.train.hub import model_files as files

SMALL = {"vocab_size": 272, "hidden_size": 64, "num_hidden_layers": 1}
GROUPED = SMALL | {"model_type": "mamba2", "num_heads": 2, "n_groups": 2}
ORIGINAL = {"d_model": 64, "n_layer": 1, "vocab_size": 257, "pad_vocab_size_multiple": 16}
CODESTRAL = {"model_type": "mamba2", "norm_before_gate": True, "time_step_limit": [0.0, math.inf]}
MISTRAL = {"model_type": "mamba", "dim": 4096, "n_layers": 64, "n_groups": 8, "vocab_size": 32768}
FALCON = {"model_type": "falcon_mamba", "hidden_size": 4096, "num_hidden_layers": 64, "expand": 16}


@pytest.fixture(scope="module")
def store(session_pm):
    return files.make_store(session_pm, "architectures", files.sentences(6, seed=1))


@pytest.fixture(scope="module")
def grouped(session_pm, store):
    files.write_json(session_pm.folder / "grouped.json", GROUPED)
    return files.train(session_pm, "grouped", store, "--config", "grouped.json", "--steps", 3)


def with_config(pm, config):
    files.write_json(pm.folder / "shape.json", config)
    return "--config", "shape.json"


def train(store, *options):
    return "train", "-o", "run", "--device", "cpu", "--steps", 1, *options, store


@pytest.mark.parametrize("layout", ["original", "mistral", "Infinity", "__float__"])
def test_every_format_of_mamba2_gives_the_same_loss(pm, grouped, store, layout):
    folder = pm.folder / "model"
    folder.mkdir()
    tensors = files.read_safetensors(grouped / "model.safetensors")
    original = {name.replace("embeddings", "embedding"): t for name, t in tensors.items()}
    if layout == "original":
        mixer = {"layer": "Mamba2", "ngroups": 2}
        files.write_json(
            folder / "config.json", ORIGINAL | {"ssm_cfg": mixer, "tie_embeddings": False}
        )
        files.write_torch_file(folder / "pytorch_model.bin", original)
    elif layout == "mistral":
        sizes = {
            "dim": 64,
            "n_layers": 1,
            "n_groups": 2,
            "vocab_size": 272,
            "tie_embeddings": False,
        }
        files.write_json(folder / "params.json", MISTRAL | sizes)
        prefixed = {f"model.{name}": tensor for name, tensor in original.items()}
        files.write_safetensors(folder / "consolidated.safetensors", prefixed)
    else:
        most = math.inf if layout == "Infinity" else {"__float__": "Infinity"}
        files.write_json(
            folder / "config.json", CODESTRAL | GROUPED | {"time_step_limit": [0, most]}
        )
        files.write_safetensors(folder / "model.safetensors", tensors)
    losses = [pm.json("eval", at, store, "--device", "cpu")["loss"] for at in (folder, grouped)]
    assert losses[0] == losses[1]


# pm-bench simulate needs no memory for the model.
@pytest.mark.parametrize(
    ("config", "parameters"),
    [
        (CODESTRAL, 7_285_403_648),
        (MISTRAL | {"tie_embeddings": False}, 7_285_403_648),
        (
            FALCON | {"intermediate_size": 8192, "vocab_size": 65024, "tie_word_embeddings": False},
            7_272_665_088,
        ),
        (
            ORIGINAL
            | {"d_model": 768, "n_layer": 24, "vocab_size": 50277, "ssm_cfg": {"layer": "Mamba2"}},
            128_989_632,
        ),
        ({"d_model": 768, "n_layer": 24}, 129_135_360),
    ],
)
def test_published_configurations_have_their_parameters(pm, config, parameters):
    workload = "--gpus", 1, "--steps", 1, "--batch-tokens", 64
    assert (
        pm.json("bench", "simulate", *with_config(pm, config), *workload)["parameters"]
        == parameters
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (GROUPED | {"num_heads": 3}, "128, which is not 3 heads of 64"),
        (GROUPED | {"num_heads": 16, "head_dim": 8}, "head size is 8"),
        (GROUPED | {"n_groups": 8}, "number of groups is 8, and must divide its 2 heads"),
        (GROUPED | {"state_size": 256}, "must be 64 or 128"),
        (GROUPED | {"time_step_limit": [1, 0.5]}, '"time_step_limit" must be two rising numbers'),
        (GROUPED | {"time_step_limit": [0, None]}, '"time_step_limit" must be two rising numbers'),
        (GROUPED | {"use_bias": True}, '"use_bias" is true'),
        (GROUPED | {"vocab_size": 200}, '"vocab_size" is 200, but the tokenizer has 257'),
        (SMALL | {"model_type": "mamba", "expand": "4"}, '"expand" must be a number'),
        (SMALL | {"model_type": "mamba", "time_step_rank": "four"}, '"time_step_rank" must be'),
        *(
            (ORIGINAL | {"ssm_cfg": {"layer": "Mamba2", key: value}}, f'"{key}" is')
            for key, value in {
                "d_ssm": 64,
                "D_has_hdim": True,
                "rmsnorm": False,
                "norm_before_gate": True,
            }.items()
        ),
    ],
)
def test_configurations_that_cannot_be_honoured_are_refused(pm, store, config, message):
    said = pm.fails(*train(store, *with_config(pm, config)))
    assert message in said and "shape.json" in said
    assert not (pm.folder / "run").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "1.3b"], "Give --arch mamba2"),
        (["--arch", "mamba2", "--init", "model"], "Leave out --arch"),
        (["--arch", "mamba2", "--config", "model"], "Leave out --arch"),
        (["--config", "model", "--init", "model"], "only one"),
    ],
)
def test_options_that_contradict_each_other_are_refused(pm, store, options, message):
    assert message in pm.fails(*train(store, *options), status=2)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (SMALL | {"model_type": "mamba"}, SMALL | {"model_type": "falcon_mamba"}),
        (SMALL | {"model_type": "mamba"}, SMALL | {"model_type": "mamba", "time_step_rank": 8}),
        (GROUPED, SMALL | {"model_type": "mamba"}),
        (GROUPED | {"state_size": 64}, GROUPED | {"n_groups": 1}),  # the same tensors
        (GROUPED, GROUPED | {"time_step_limit": [0.01, 1]}),
    ],
)
def test_another_shape_is_another_run(pm, store, first, second):
    assert pm.json(*train(store, *with_config(pm, first)))["arch"] == first["model_type"]
    assert "shape" in pm.fails(*train(store, *with_config(pm, second)))
    assert pm.json(*train(store, *with_config(pm, first), "--steps", 2))["resumed_from"] == 1
