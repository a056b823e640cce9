"""--lora and --moments from the outside: what is saved, resumed, branched and refused."""

import json
import shutil
import signal

import pytest

from tests.support.launcher import OnRanks
from tests.train.run import runs

RECIPE = ("--batch-tokens", 100, "--lr", 1e-2, "--epsilon", 1e-4)
ADAPTER = "adapter_model.safetensors"


@pytest.fixture(scope="module")
def store(session_pm):
    return runs.make_store(session_pm, "tuning", runs.sentences(1, 60), pack=("--val", 0.1))


@pytest.fixture(scope="module")
def base(session_pm):
    other = runs.make_store(session_pm, "pretraining", runs.sentences(2, 60))
    session_pm("train", "-o", "base", *runs.ON_CPU, "--steps", 10, other)
    return session_pm.folder / "base/model"


def line(base, store, *more, output="run", device="cpu", steps=6):
    start = ("-o", output, "--init", base, "--lora", 4, "--device", device)
    return ("train", *start, *RECIPE, "--steps", steps, *more, store)


def loss(pm, model, store, device="cpu"):
    return pm.json("eval", "--device", device, model, store)["loss"]


def test_only_the_targets_change_and_every_folder_is_the_same_model(pm, base, store, device):
    summary = pm.json(*line(base, store, device=device, steps=12))
    run = pm.folder / "run"
    before, after = runs.tensors(base), runs.tensors(run / "model")
    changed = {name.split(".")[-2] for name in before if before[name] != after[name]}
    assert changed == {"in_proj", "out_proj"} and before.keys() == after.keys()
    assert summary["trained_parameters"] == 2 * 4 * ((32 + 128) + (64 + 32))

    last = runs.checkpoint(run, 12)
    assert not list(last.glob("model*")) and not list((run / "best").glob("model*"))
    moments = runs.tensor_places((last / "optimizer/variance.safetensors").read_bytes())
    assert moments.keys() == runs.tensor_places((last / ADAPTER).read_bytes()).keys()
    merged = loss(pm, run / "model", store, device)
    assert merged == loss(pm, run / "adapter", store, device) == loss(pm, last, store, device)
    assert merged == pytest.approx(summary["val_loss"], rel=1e-5 if device == "cpu" else 2e-3)
    assert merged < loss(pm, base, store, device) - 0.05
    assert pm.json(*line(base, store, device=device, steps=12))["up_to_date"]


@pytest.mark.parametrize("options", [("--lora", 4), ("--moments", "bf16")], ids=str)
def test_a_killed_run_resumes_to_the_same_bits(pm, base, store, device, options):
    common = ("--init", base, *options, *RECIPE, "--device", device, "--save-every", 4)
    common += ("--steps", 60, "--log-every", 1, store)
    pm("train", "-o", "whole", *common)
    process = pm.start("train", "-o", "broken", *common)
    runs.wait_for_words(process, "saved broken/checkpoints")
    process.send_signal(signal.SIGKILL)
    process.communicate()
    for later in runs.checkpoints(pm.folder / "broken")[1:]:
        shutil.rmtree(runs.checkpoint(pm.folder / "broken", later))
    pm("train", "-o", "broken", *common)
    assert runs.outcome(pm.folder / "broken") == runs.outcome(pm.folder / "whole")


def test_other_ranks_go_on_from_a_checkpoint_with_every_bit_of_it(pm, base, store):
    """Sums round by the number of ranks. A step at rate 0 writes again what they have loaded."""
    constant = ("--schedule", "constant", "--warmup", 0)
    pm(*line(base, store, *constant, steps=3))
    saved = runs.checkpoint(pm.folder / "run", 3)
    still = ("--lr", 0, "--min-lr", 0)
    for ranks in (2, 3):
        name = f"on-{ranks}"
        shutil.copytree(pm.folder / "run", pm.folder / name)
        OnRanks(pm, ranks)(*line(base, store, *constant, output=name))
    pm(*line(base, store, *constant))
    want = runs.tensors(pm.folder / "run/model")
    for ranks in (2, 3):
        for name, got in runs.tensors(pm.folder / f"on-{ranks}/model").items():
            assert list(got) == pytest.approx(list(want[name]), abs=2e-5)

    OnRanks(pm, 3)("train", "-o", "still", "--from", saved, *still, "--steps", 4, store)
    again = runs.checkpoint(pm.folder / "still", 4)
    assert (again / ADAPTER).read_bytes() == (saved / ADAPTER).read_bytes()


def test_a_branch_with_nothing_changed_ends_with_its_parents_bits(pm, base, store):
    pm(*line(base, store, "--save-every", 3, "--lora-targets", "all", "--moments", "bf16"))
    parent = runs.checkpoint(pm.folder / "run", 3)
    branch = ("train", "-o", "branch", "--device", "cpu", "--from", parent)
    pm(*branch, store)
    for folder in ("model", "adapter"):
        assert runs.digests(pm.folder / "branch" / folder) == runs.digests(
            pm.folder / "run" / folder
        )
    assert "keeps its adapters" in pm.fails(*branch, "--force", "--lora", 8, store)


def test_a_base_that_has_changed_is_refused(pm, base, store):
    own = shutil.copytree(base, pm.folder / "own")
    pm(*line(own, store))
    runs.flip_bit(own / "model.safetensors", -4)
    assert "another run" in pm.fails(*line(own, store, steps=8))
    parent = runs.checkpoint(pm.folder / "run", 6)
    assert "has changed" in pm.fails("train", "-o", "b", "--from", parent, "--steps", 8, store)
    shutil.rmtree(own)
    assert "its base model" in pm.fails("eval", "run/adapter", store)


def test_an_adapter_can_be_the_base_of_another(pm, base, store):
    pm(*line(base, store))
    pm(*line("run/adapter", store, output="second"))
    pm(*line("run/model", store, output="from-merged"))
    assert runs.tensors(pm.folder / "second/model") == runs.tensors(pm.folder / "from-merged/model")
    assert loss(pm, "second/adapter", store) == loss(pm, "second/model", store)
    assert "write over" in pm.fails(*line("second/adapter", store, "--force"))


def test_force_removes_its_own_adapter_and_no_other(pm, base, store):
    pm(*line(base, store))
    (pm.folder / "run/adapter/README.md").write_text("mine")
    pm("train", "-o", "run", *runs.ON_CPU, "--steps", 1, "--force", store)
    assert [path.name for path in (pm.folder / "run/adapter").iterdir()] == ["README.md"]
    (pm.folder / "run/adapter/adapter_config.json").write_text("{}")
    assert "did not write" in pm.fails(*line(base, store, "--force"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--lora", 4), "needs --init"),
        (("--lora-alpha", 4), "need --lora"),
        (("--init", "BASE", "--lora", 4, "--lora-targets", "in_proj,q_proj"), "x_proj,dt_proj"),
        (("--init", "BASE", "--lora", 4, "--lora-targets", "conv1d"), '"conv1d"'),
    ],
)
def test_wrong_usage(pm, base, store, options, message):
    options = [base if word == "BASE" else word for word in options]
    assert message in pm.fails("train", "-o", "run", *options, store, status=2)


@pytest.fixture(scope="module")
def adapter(session_pm, base, store):
    session_pm(*line(base, store, output="adapted", steps=2))
    return session_pm.folder / "adapted/adapter"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"use_dora": True}, '"use_dora"'),
        ({"peft_type": "IA3"}, "IA3"),
        ({"rank_pattern": {"in_proj": 2}}, '"rank_pattern"'),
        ({"alpha_pattern": {"in_proj": 2}}, '"alpha_pattern"'),
        ({"modules_to_save": ["lm_head"]}, '"modules_to_save"'),
        ({"bias": "all"}, '"bias"'),
        ({"init_lora_weights": "pissa"}, '"init_lora_weights"'),
        ({"next_years_config": {"on": 1}}, '"next_years_config"'),
        ({"r": 8}, "not of shape [8, 32]"),
        ({"r": "4"}, '"r" must be'),
        ({"base_model_name_or_path": None}, "names no base"),
        ({"base_model_name_or_path": "copy"}, "its own base"),
    ],
)
def test_other_kinds_of_adapter_are_refused_by_name(pm, adapter, store, changes, message):
    config = shutil.copytree(adapter, pm.folder / "copy") / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    assert message in pm.fails("eval", "--device", "cpu", "copy", store)


def test_a_tensor_that_adapts_nothing_is_refused(pm, adapter, store):
    weights = shutil.copytree(adapter, pm.folder / "copy") / ADAPTER
    weights.write_bytes(
        weights.read_bytes().replace(b"1.mixer.in_proj.lora_B", b"7.mixer.in_proj.lora_B")
    )
    assert "no half of a LoRA pair" in pm.fails("eval", "--device", "cpu", "copy", store)


def test_an_adapter_beside_the_weights_is_applied(pm, base, adapter, store):
    both = shutil.copytree(base, pm.folder / "both")
    for name in (ADAPTER, "adapter_config.json"):
        shutil.copy(adapter / name, both)
    assert loss(pm, both, store) == loss(pm, adapter, store) != loss(pm, base, store)
