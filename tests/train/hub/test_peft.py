"""Our adapters in PEFT and PEFT's in ours, for every family."""

import functools
import json

import pytest

from tests.train.hub import model_files as files
from tests.train.hub import oracle
from tests.train.hub.test_transformers import mean_loss
from tests.train.run.runs import column

torch = oracle.torch
peft = pytest.importorskip("peft")

FAMILIES = list({shape["model_type"]: name for name, shape in oracle.SHAPES.items()}.values())


@functools.cache
def base_of(pm, name):
    model = oracle.new_model(name)
    with torch.no_grad():
        model.get_input_embeddings().weight.mul_(3)
    model.save_pretrained(pm.folder / f"base {name}")
    return pm.folder / f"base {name}"


@pytest.fixture(params=FAMILIES)
def base(request, session_pm):
    return base_of(session_pm, request.param)


@pytest.fixture(scope="module")
def store(session_pm):
    return files.make_store(session_pm, "adapting", files.sentences(4, 3, 2))


def adapted(base, adapter, **settings):
    return peft.PeftModel.from_pretrained(oracle.load(base), adapter, **settings)


def logits(model, ids):
    with torch.no_grad():
        return model(input_ids=torch.tensor([ids]), use_cache=False).logits


def test_fifty_steps_follow_peft_which_loads_the_result(pm, base, store, device):
    line = ("--init", base, "--lora", 4, "--lora-alpha", 6, "--lora-targets", "in_proj")
    line += ("--batch-tokens", 10**6, "--schedule", "constant", "--warmup", 0, "--device", device)
    pm("train", "-o", "start", *line, "--steps", 1, "--lr", 0, "--min-lr", 0, store)
    said = pm("train", "-o", "run", *line, "--steps", 50, "--lr", 1e-2, store).stderr
    assert "PEFT will" not in said

    model = adapted(base, pm.folder / "start/adapter", is_trainable=True)
    documents = files.stored_documents(pm, store)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-2, (0.9, 0.95), weight_decay=0.1)
    theirs = []
    for _ in range(50):
        optimizer.zero_grad()
        loss = mean_loss(model, documents)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        theirs.append(loss.item())
    ours = column(pm.folder / "run", "loss")
    assert theirs[-1] < 0.9 * theirs[0]
    assert ours == pytest.approx(theirs, rel=1e-3 if device == "cpu" else 3e-2)

    loaded = logits(adapted(base, pm.folder / "run/adapter"), documents[0])
    merged = logits(oracle.load(pm.folder / "run/model"), documents[0])
    torch.testing.assert_close(loaded, merged, rtol=0, atol=1e-4 * merged.abs().max().item())


def test_the_note_says_what_peft_does_with_the_default_targets(pm, base, store):
    line = ("--init", base, "--lora", 2, "--steps", 1, "--device", "cpu")
    said = pm("train", "-o", "run", *line, store).stderr
    assert "--lora-targets in_proj" in said
    if "PEFT will refuse" in said:
        with pytest.raises(ValueError, match="out_proj"):
            adapted(base, pm.folder / "run/adapter")
    else:
        adapted(base, pm.folder / "run/adapter")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_rslora": True, "layers_to_transform": [0], "layers_pattern": "layers"},
        {"trainable_token_indices": [101, 32]},
    ],
    ids=["plain", "rsLoRA on one layer", "trainable tokens"],
)
def test_we_load_an_adapter_of_peft(pm, base, store, settings):
    torch.manual_seed(1)
    config = peft.LoraConfig(r=3, lora_alpha=5, target_modules=["in_proj"], **settings)
    model = peft.get_peft_model(oracle.load(base), config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.normal_(0, 0.3)
        want = mean_loss(model, files.stored_documents(pm, store)).item()
    model.save_pretrained(pm.folder / "theirs", save_embedding_layers=False)
    assert pm.json("eval", "--device", "cpu", "theirs", store)["loss"] == pytest.approx(want, 1e-5)
    assert pm.json("eval", "--device", "cpu", base, store)["loss"] != pytest.approx(want, 1e-3)
    model.merge_and_unload().save_pretrained(pm.folder / "merged")
    line = (
        "generate",
        "--device",
        "cpu",
        "--temperature",
        0,
        "--max-tokens",
        8,
        "--prompt-ids",
        97,
    )
    assert pm(*line, "theirs").stdout == pm(*line, "merged").stdout


@pytest.mark.parametrize("name", FAMILIES[:3:2], ids=["untied", "tied"])
def test_added_tokens_are_trained_and_peft_takes_them(pm, session_pm, name):
    base = base_of(session_pm, name)
    tokens = [f"<new{number}>" for number in range(6)]
    (pm.folder / "in.txt").write_text("a<new5>b<new5>")
    adding = [word for token in tokens for word in ("--add-token", token)]
    pm("ingest", "-o", "corpus.db", *adding, "--special-tokens", "parse", "in.txt")
    pm("pack", "-o", "packs.db", "corpus.db")
    line = ("--init", base, "--lora", 2, "--lora-targets", "in_proj", "--device", "cpu")
    pm("train", "-o", "run", *line, "--steps", 20, "--lr", 3e-2, "packs.db")

    [ids] = files.stored_documents(pm, "packs.db")
    merged = oracle.load(pm.folder / "run/model")
    assert logits(merged, ids)[0, 0].argmax() == ids[1] == 262
    grown = oracle.load(base)
    rows = json.loads((pm.folder / "run/model/config.json").read_text())["vocab_size"]
    grown.resize_token_embeddings(rows, mean_resizing=False)
    loaded = peft.PeftModel.from_pretrained(grown, pm.folder / "run/adapter")
    torch.testing.assert_close(logits(loaded, ids), logits(merged, ids), rtol=1e-4, atol=1e-4)
    scores = [pm.json("eval", f"run/{part}", "packs.db")["loss"] for part in ("adapter", "model")]
    assert scores[0] == scores[1]
