"""Every layout of a folder gives the same loss, and what no family can run is refused by name."""

import math
import shutil
import zipfile

import pytest

from tests.train.hub import model_files as files
from tests.train.hub.model_files import EMBEDDING, HEAD, edit_json

A_LOG = "backbone.layers.1.mixer.A_log"
ORIGINAL_CONFIG = {
    "d_model": 64,
    "n_layer": 2,
    "vocab_size": 257,
    "ssm_cfg": {},
    "rms_norm": True,
    "pad_vocab_size_multiple": 8,
}


class Folder:
    """A copy of the shared model, to change."""

    def __init__(self, pm, model, store):
        self.pm, self.store, self.path = pm, store, pm.folder / "model"
        shutil.copytree(model, self.path)
        self.config, self.weights = self.path / "config.json", self.path / "model.safetensors"
        self.tensors = files.read_safetensors(self.weights)

    def save(self, tensors):
        files.write_safetensors(self.weights, tensors)

    def make_original(self, **settings):
        for path in self.path.iterdir():
            path.unlink()
        files.write_json(self.config, ORIGINAL_CONFIG)
        tensors = dict(self.tensors)
        tensors["backbone.embedding.weight"] = tensors[HEAD] = tensors.pop(EMBEDDING)
        files.write_torch_file(self.path / "pytorch_model.bin", tensors, **settings)

    def loss(self, name=None, **settings):
        arguments = name or self.path, self.store, "--device", "cpu"
        return self.pm.json("eval", *arguments, **settings)["loss"]

    def refusal(self, name=None, store=None, **settings):
        arguments = name or self.path, store or self.store, "--device", "cpu"
        return self.pm.fails("eval", *arguments, **settings)


@pytest.fixture
def folder(pm, session_pm):
    return Folder(pm, *files.trained_model(session_pm))


def test_config_has_every_key_whose_default_could_mislead(folder):
    wanted = {
        "model_type": "mamba",
        "vocab_size": 264,
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "state_size": 16,
        "expand": 2,
        "intermediate_size": 128,
        "conv_kernel": 4,
        "time_step_rank": 4,
        "layer_norm_epsilon": 1e-5,
        "use_bias": False,
        "use_conv_bias": True,
        "hidden_act": "silu",
        "residual_in_fp32": True,
        "bos_token_id": 256,
        "eos_token_id": 256,
        "pad_token_id": 256,
        "tie_word_embeddings": True,
        "time_step_min": 0.001,
        "time_step_max": 0.1,
        "time_step_floor": 1e-4,
        "time_step_scale": 1.0,
        "time_step_init_scheme": "random",
        "initializer_range": 0.02,
        "rescale_prenorm_residual": False,  # true makes transformers change the loaded weights
        "transformers_version": "4.39.0",
    }
    config = files.read_json(folder.config)
    assert {key: config[key] for key in wanted} == wanted


@pytest.mark.parametrize("dtype", ["BF16", "F16"])
def test_16_bit_weights_equal_their_fp32_values(folder, dtype):
    pairs = {name: tensor.narrowed(dtype) for name, tensor in folder.tensors.items()}
    folder.save({name: pair[1] for name, pair in pairs.items()})
    wanted = folder.loss()
    folder.save({name: pair[0] for name, pair in pairs.items()})
    assert folder.loss() == wanted


def test_shards(folder):
    wanted = folder.loss()
    folder.weights.unlink()
    places = {name: f"part-{i % 3}.safetensors" for i, name in enumerate(folder.tensors)}
    for shard in set(places.values()):
        tensors = {name: folder.tensors[name] for name in places if places[name] == shard}
        files.write_safetensors(folder.path / shard, tensors)
    files.write_json(folder.path / "model.safetensors.index.json", {"weight_map": places})
    assert folder.loss() == wanted
    (folder.path / "part-1.safetensors").unlink()
    assert "part-1.safetensors: cannot open" in folder.refusal()


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name.removeprefix("backbone."),
        lambda name: "module._orig_mod." + name,
        lambda name: name.replace(EMBEDDING, HEAD),
    ],
    ids=["no head", "wrapped", "tied under the head's name"],
)
def test_other_names_for_the_same_tensors(folder, rename):
    wanted = folder.loss()
    folder.save({rename(name): tensor for name, tensor in folder.tensors.items()})
    assert folder.loss() == wanted


@pytest.mark.parametrize("tied", [False, True])
def test_a_head_of_its_own_is_used_whatever_the_config_says(folder, tied):
    embedding = folder.tensors[EMBEDDING]
    folder.save(folder.tensors | {HEAD: embedding.holding([0] * len(embedding.values()))})
    edit_json(folder.config, tie_word_embeddings=tied)
    assert folder.loss() == pytest.approx(math.log(264))


def test_an_original_folder_evaluates_and_trains(pm, folder):
    wanted = folder.loss()
    folder.make_original()
    assert folder.loss() == wanted
    tuned = files.train(pm, "run", folder.store, "--init", folder.path, "--steps", 1)
    assert folder.loss(tuned) == pytest.approx(wanted, rel=0.01)
    assert files.read_json(tuned / "config.json")["tie_word_embeddings"]


def test_zip64_sizes_and_offsets(folder, monkeypatch):
    wanted = folder.loss()
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    folder.make_original()
    assert folder.loss() == wanted


def test_a_call_in_a_pickle_is_not_made(pm, folder):
    call = files.pickled_call("os", "mkdir", str(pm.folder / "called"))
    folder.make_original(extra=files.pickled("hook") + call)
    assert '"hook" is not a tensor' in folder.refusal()
    assert not (pm.folder / "called").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strides": {A_LOG: (1, 128)}}, "A_log is not contiguous"),
        ({"compression": zipfile.ZIP_DEFLATED}, "compressed"),
        ({"extra": b"h\x07"}, "pickle is damaged"),
    ],
)
def test_torch_files_that_are_refused(folder, settings, message):
    folder.make_original(**settings)
    assert message in folder.refusal()


@pytest.mark.parametrize(
    ("original", "changes", "message"),
    [
        (
            False,
            {"model_type": "llama"},
            '"llama"; the types that can be loaded are: mamba, mamba2',
        ),
        (False, {"model_type": "mamba2"}, "state size is 16, and must be 64 or 128"),
        (False, {"state_size": 64}, '"state_size" is 64'),
        (False, {"use_bias": True}, '"use_bias" is true'),
        (False, {"hidden_act": "gelu"}, '"hidden_act" is "gelu"'),
        (False, {"hidden_size": "64"}, '"hidden_size" must be a whole number'),
        (False, {"layer_norm_epsilon": "1e-3"}, '"layer_norm_epsilon" must be a number'),
        (False, {"hidden_size": 96}, "has shape [264, 64]"),
        (False, {"num_hidden_layers": 1}, "holds backbone.layers.1."),
        (False, {"tie_word_embeddings": False}, "no tensor lm_head.weight"),
        (True, {"ssm_cfg": {"layer": "Mamba3"}}, '"Mamba3"'),
        (True, {"attn_layer_idx": [1]}, '"attn_layer_idx" is [1]'),
        (True, {"rms_norm": False}, '"rms_norm" is false'),
    ],
)
def test_other_architectures_are_refused_by_name(folder, original, changes, message):
    if original:
        folder.make_original()
    edit_json(folder.config, **changes)
    assert message in folder.refusal()


def test_damaged_weights_are_refused(folder):
    content = folder.weights.read_bytes()
    for damaged, message in [
        (content[:-1], "cut short"),
        (content[:100], "cut short"),
        (b"", "too short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (content.replace(b'"F32"', b'"I32"', 1), "stored as I32"),
        (content[:-4] + b"\0\0\xc0\x7f", "norm_f.weight has a value that is not finite"),
    ]:
        folder.weights.write_bytes(damaged)
        assert message in folder.refusal()
    folder.weights.unlink()
    assert "no weights" in folder.refusal()
    folder.config.unlink()
    assert "no config.json" in folder.refusal()


def test_another_tokenizer_of_the_same_size_is_refused(pm, folder):
    tokenizer = files.read_json(folder.path / "tokenizer.json")
    vocab = tokenizer["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    files.write_json(pm.folder / "swapped.json", tokenizer)
    store = files.make_store(pm, "other", ["ab"], ingest=["--tokenizer", "swapped.json"])
    for message in (
        folder.refusal(store=store),
        pm.fails("train", "-o", "run", "--device", "cpu", "--init", folder.path, store),
        pm.fails("generate", folder.path, "--tokenizer", "swapped.json"),
    ):
        assert "swapped.json" in message and "bytes" in message


def test_without_a_tokenizer_the_sizes_must_fit(pm, folder):
    (folder.path / "tokenizer.json").unlink()
    ids = files.make_store(pm, "ids", [{"input_ids": [1, 2]}], ingest=["--vocab-size", 265])
    assert "knows only 264" in folder.refusal(store=ids)
    folder.save(folder.tensors | {EMBEDDING: files.Tensor("F32", [2048, 64], bytes(2048 * 256))})
    edit_json(folder.config, vocab_size=2048)
    assert "has 257 tokens" in folder.refusal()


def test_a_name_is_found_in_the_local_cache(pm, folder):
    home = {"HF_HOME": pm.folder / "home", "HF_HUB_CACHE": "", "HUGGINGFACE_HUB_CACHE": ""}
    assert "hf download owner/small" in folder.refusal("owner/small", env=home)
    repository = pm.folder / "home/hub/models--owner--small"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text("abc123")
    (repository / "snapshots/abc123").mkdir(parents=True)
    for path in folder.path.iterdir():
        (repository / "snapshots/abc123" / path.name).symlink_to(path)
    wanted = folder.loss()
    assert folder.loss("owner/small", env=home) == wanted
    assert folder.loss("owner/small@abc123", env=home) == wanted
    assert "no such name" in folder.refusal("owner/small@v2", env=home)
