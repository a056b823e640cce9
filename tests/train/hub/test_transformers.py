"""What we compute and save, against transformers in fp32 on the CPU."""

import functools
import logging
import math
import sqlite3
import subprocess
import warnings
from array import array
from contextlib import closing

import pytest

from tests.support.commands import TEST_BIN
from tests.train.hub import model_files as files
from tests.train.hub import oracle

torch, transformers = oracle.torch, oracle.transformers
load_file = pytest.importorskip("safetensors.torch").load_file
load = oracle.load


def logits_of(model, documents):
    """Each document has a row of its own, so no state passes between them."""
    rows = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, documents)), batch_first=True)
    logits = model(rows, use_cache=False).logits
    return [row[: len(document)] for row, document in zip(logits, documents, strict=True)]


def next_tokens(document):
    return [*document[1:], -1]


def losses_of(logits, targets):
    flat = torch.tensor([target for document in targets for target in document])
    losses = torch.nn.functional.cross_entropy(
        torch.cat(logits), flat, ignore_index=-1, reduction="none"
    )
    return losses, losses.sum() / (flat >= 0).sum()


def mean_loss(model, documents):
    return losses_of(logits_of(model, documents), map(next_tokens, documents))[1]


def relative_error(got, want):
    return ((got - want).norm() / want.norm()).item()


def read_floats(path):
    return torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.float32)


@pytest.fixture(scope="module")
def ours(session_pm):
    return files.trained_model(session_pm)


@functools.cache
def theirs(pm, name):
    """The folder of a model that transformers made and trained."""
    model = oracle.new_model(name)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for step in range(25):
        optimizer.zero_grad()
        mean_loss(model, [list(text.encode()) for text in files.sentences(4, step, 3)]).backward()
        optimizer.step()
    model.save_pretrained(pm.folder / f"their {name}")
    return pm.folder / f"their {name}"


@pytest.fixture(params=["our mamba", "our mamba2", *oracle.SHAPES])
def folder(request, session_pm):
    if request.param in oracle.SHAPES:
        return theirs(session_pm, request.param)
    return files.trained_model(session_pm, request.param.removeprefix("our "))[0]


def test_logits_and_every_gradient(pm, folder, device, record_property):
    text = " ".join(files.sentences(40, seed=2)).encode()
    documents = [list(text[n : 2 * n]) for n in (1, 2, 3, 4, 31, 65, 130)]
    targets = [next_tokens(document) for document in documents]
    targets[-1][10:40] = [-1] * 30
    numbers = [n for ids, to in zip(documents, targets, strict=True) for n in (len(ids), *ids, *to)]
    (pm.folder / "documents").write_bytes(array("i", numbers).tobytes())
    probe = TEST_BIN / "train/hub/probe_model"
    subprocess.run([probe, folder, device, pm.folder / "documents", pm.folder], check=True)

    model = load(folder)
    logits = [logits_of(model, [document])[0] for document in documents]
    losses, loss = losses_of(logits, targets)
    loss.backward()
    stored = load_file(pm.folder / "gradients.safetensors")  # Nemotron's class renames its body
    gradients = {k.replace("backbone", model.base_model_prefix): g for k, g in stored.items()}
    assert gradients.keys() == dict(model.named_parameters()).keys()
    errors = {name: relative_error(gradients[name], p.grad) for name, p in model.named_parameters()}
    errors["logits"] = relative_error(
        read_floats(pm.folder / "logits"), torch.cat(logits).flatten()
    )
    errors["losses"] = relative_error(read_floats(pm.folder / "losses"), losses)
    record_property("logits_error", errors["logits"])
    record_property("worst_error", max(errors.values()))
    # One rounding to bf16 errs by up to 2^-8, and a gradient has passed through dozens.
    forward, backward = (1e-5, 1e-4) if device == "cpu" else (2**-6, 2**-4)
    assert errors["logits"] <= forward and errors["losses"] <= forward
    # Over one value a head it does not average out: transformers' own autocast errs by 8% there.
    few = {name for name, tensor in gradients.items() if device == "cuda" and tensor.numel() < 16}
    allowed = {name: 2 * backward if name in few else backward for name in errors}
    assert {name: error for name, error in errors.items() if not error <= allowed[name]} == {}


def test_eval_gives_the_same_loss(pm, folder, device, record_property):
    store = files.make_store(pm, "held-out", files.sentences(30, seed=3))
    documents = files.stored_documents(pm, store)
    with torch.no_grad():
        logits = logits_of(load(folder), documents)
    losses, loss = losses_of(logits, map(next_tokens, documents))
    result = pm.json("eval", folder, store, "--device", device)
    tolerance = 1e-5 if device == "cpu" else 5e-3
    record_property("loss_error", abs(result["loss"] / loss.item() - 1))
    assert result["loss"] == pytest.approx(loss.item(), rel=tolerance)

    targets = torch.tensor([target for ids in documents for target in next_tokens(ids)])
    hits = (torch.cat(logits).argmax(dim=1) == targets).sum().item()
    assert result["accuracy"] == pytest.approx(hits / result["tokens"], abs=4 * tolerance)
    positions = torch.cat([torch.arange(1, len(ids) + 1) for ids in documents])
    for part in result["by_position"]:
        inside = (targets >= 0) & (positions >= part["first"]) & (positions <= part["last"])
        assert part["tokens"] == inside.sum()
        assert part["loss"] == pytest.approx(losses[inside].mean().item(), rel=4 * tolerance)


def test_greedy_generation_gives_the_same_tokens(pm, folder, device):
    prompt = list(b"the river runs pa")
    options = "--tokenizer", "bytes", "--max-tokens", 40, "--device", device
    tokens = pm.json("generate", folder, "--prompt", bytes(prompt).decode(), *options)["tokens"]
    model = load(folder)
    if device == "cpu":
        row = torch.tensor([prompt])
        # Its steps from a cache ignore `time_step_limit`.
        cached = getattr(model.config, "time_step_limit", [0])[0] == 0
        settings = {"attention_mask": torch.ones_like(row), "use_cache": cached}
        wanted = model.generate(row, max_new_tokens=40, **settings)
        assert prompt + tokens == wanted[0].tolist()
    # In bf16, either of two logits that differ by less than their rounding may win.
    logits = logits_of(model, [prompt + tokens])[0][len(prompt) - 1 : -1]
    behind = logits.max(dim=1).values - logits[range(len(tokens)), tokens]
    assert len(tokens) > 3 and behind.max() <= 2**-7 * logits.abs().max()


@pytest.mark.parametrize("layout", ["bf16 shards", "fp16", "original"])
def test_files_that_torch_wrote(pm, ours, layout):
    model, store = load(ours[0]), ours[1]
    folder = pm.folder / "model"
    if layout == "original":
        folder.mkdir()
        state = model.state_dict()
        state["backbone.embedding.weight"] = state.pop(files.EMBEDDING)
        torch.save(state, folder / "pytorch_model.bin")
        config = {"d_model": 64, "n_layer": 2, "vocab_size": 257, "ssm_cfg": {}}
        files.write_json(folder / "config.json", config)
    elif layout == "fp16":
        model.half().save_pretrained(folder)
    else:
        model.bfloat16().save_pretrained(folder, max_shard_size="50KB")
        assert len(list(folder.glob("*.safetensors"))) > 2
    with torch.no_grad():
        wanted = mean_loss(model.float(), files.stored_documents(pm, store)).item()
    assert pm.json("eval", folder, store, "--device", "cpu")["loss"] == pytest.approx(wanted, 1e-5)


@pytest.fixture
def load_quietly(request, caplog):
    """Loads a folder's model and tokenizer, and fails on any warning."""
    logger = logging.getLogger("transformers")
    logger.addHandler(caplog.handler)
    request.addfinalizer(lambda: logger.removeHandler(caplog.handler))

    def load_both(folder):
        caplog.clear()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            model, loading = transformers.AutoModelForCausalLM.from_pretrained(
                folder, output_loading_info=True
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        assert [str(warning.message) for warning in caught] + caplog.messages == []
        assert not any(loading.values())
        assert [type(model).__name__] == model.config.architectures
        return model, tokenizer

    return load_both


@pytest.mark.parametrize("tokenizer", ["bytes", "gpt-neox", "phi-3", "qwen3"])
def test_what_we_save_loads_with_no_warning(pm, request, tokenizer, load_quietly):
    if tokenizer != "bytes":
        tokenizer = request.getfixturevalue("data") / "tokenizers" / tokenizer
    text = "The café's  river,\n   runs 1234 m."
    store = files.make_store(pm, "text", [text], ingest=["--tokenizer", tokenizer])
    folder = files.train(pm, "run", store, "--layers", 1, "--width", 32, "--steps", 1)
    model, loaded = load_quietly(folder)
    assert isinstance(model, transformers.MambaForCausalLM)
    assert loaded.eos_token_id == model.generation_config.eos_token_id
    assert [loaded.encode(text) + [loaded.eos_token_id]] == files.stored_documents(pm, store)


@pytest.mark.parametrize("start", ["--init", "--config"])
@pytest.mark.parametrize("name", oracle.SHAPES)
def test_their_shapes_are_trained_and_saved(pm, session_pm, name, start, load_quietly):
    source = theirs(session_pm, name)
    store = files.make_store(pm, "text", files.sentences(8, seed=5))
    folder = files.train(pm, "run", store, start, source, "--steps", 2, "--lr", 1e-3)
    model = oracle.mended(load_quietly(folder)[0])
    assert type(model) is type(load(source))
    for key, value in (oracle.COMMON | oracle.SHAPES[name]).items():
        if key not in ("chunk_size", "expand"):
            saved = getattr(model.config, key)
            assert (tuple(saved) if isinstance(value, tuple) else saved) == value, key
    with torch.no_grad():
        wanted = mean_loss(model, files.stored_documents(pm, store)).item()
    assert pm.json("eval", folder, store, "--device", "cpu")["loss"] == pytest.approx(wanted, 1e-5)


STEPS, WARMUP, PEAK_RATE, FINAL_RATE = 200, 20, 3e-3, 1e-5


@functools.cache
def pytorch_losses(start, batches):
    """The published recipe, written with PyTorch's own optimizer and clipping."""
    model = load(start).train()
    named = list(model.named_parameters())
    decayed = [p for name, p in named if name.endswith(("_proj.weight", "conv1d.weight"))]
    others = [p for _, p in named if all(p is not q for q in decayed)]
    groups = [{"params": decayed, "weight_decay": 0.1}, {"params": others, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), eps=1e-8)
    losses = []
    for step, documents in enumerate(batches, 1):
        left = (1 + math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP))) / 2
        rate = FINAL_RATE + left * (PEAK_RATE - FINAL_RATE)
        for group in optimizer.param_groups:
            group["lr"] = PEAK_RATE * step / WARMUP if step < WARMUP else rate
        optimizer.zero_grad()
        loss = mean_loss(model, documents)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses, model.state_dict()


def query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


@pytest.fixture(scope="module", params=["mamba", "mamba2"])
def small_task(session_pm, request):
    """A start, a store, and its packs by size: all differ, so a step's size names its pack."""
    text = " ".join(files.sentences(200, seed=4)).replace("é", "e")
    sizes = [size for size in range(24, 32) for _ in range(4)] + [31]
    texts = [text[40 * i :][:size] for i, size in enumerate(sizes)]
    arch = request.param
    store = files.make_store(session_pm, f"small-{arch}", texts, pack=["--length", 96])
    ids = [row[0] for row in query(store, "SELECT id FROM documents ORDER BY id")]
    documents = dict(zip(ids, files.stored_documents(session_pm, store), strict=True))
    rows = query(
        store,
        "SELECT tokens, group_concat(document_id) FROM packs "
        "JOIN segments ON pack_id = packs.id GROUP BY packs.id",
    )
    packs = {n: tuple(tuple(documents[int(i)]) for i in inside.split(",")) for n, inside in rows}
    assert len(packs) == len(rows) == 11
    shape = "--arch", arch, "--layers", 2, "--width", 32
    start = files.train(session_pm, f"start-{arch}", store, *shape, "--steps", 1)
    if arch == "mamba2":  # transformers pads every document to a whole chunk
        files.edit_json(start / "config.json", chunk_size=8)
    return start, store, packs


def test_200_steps_follow_pytorch_adamw(pm, small_task, device, record_property):
    start, store, packs = small_task
    recipe = "--steps", STEPS, "--batch-tokens", 1, "--lr", PEAK_RATE
    trained = files.train(pm, "run", store, "--init", start, *recipe, device=device)
    steps = query(pm.folder / "run/run.db", "SELECT tokens, loss FROM steps ORDER BY step")
    wanted, weights = pytorch_losses(start, tuple(packs[tokens] for tokens, _ in steps))
    assert len(steps) == STEPS and wanted[-1] < wanted[0] / 3
    errors = [abs(loss / want - 1) for (_, loss), want in zip(steps, wanted, strict=True)]
    record_property("worst_loss_error", max(errors))
    assert all(error <= (1e-4 if device == "cpu" else 1e-2) for error in errors)
    if device == "cpu":  # close enough to show weight decay on the wrong tensors
        for name, tensor in load_file(trained / "model.safetensors").items():
            assert relative_error(tensor, weights[name]) <= 1e-3, name
