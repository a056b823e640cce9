"""PackDataset: its items against pm-store and pm-train, how they are shared, and its refusals."""

import json
import os
import pickle
import re
import subprocess
import sys
from itertools import pairwise

import pytest

from tests.formats.test_releases import RELEASES
from tests.pack.stores import CHAT, ingest, rows, texts
from tests.support.commands import ROOT
from tests.train.hub import model_files as files

torch = pytest.importorskip("torch")
pytest.importorskip("xxhash")

from packmamba import PackDataset  # noqa: E402
from packmamba.nn import Mamba  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402

EXPORTED = ("input_ids", "labels", "position_ids")
PATHS = os.pathsep.join([str(ROOT / "python"), *sys.path])


def mixed_store(pm, long="auto"):
    """With and without masks, and some documents longer than two packs."""
    answers = texts(3, 15, 90)
    records = [{"q": q, "a": a} for q, a in zip(texts(1, 15), answers, strict=True)]
    corpora = ingest(pm, records, *CHAT, name="masked"), ingest(pm, texts(2, 40, 110))
    pm("pack", "-o", "packs.db", "--length", 50, "--val", 0.3, "--long", long, *corpora)
    return pm.folder / "packs.db"


@pytest.fixture(scope="module")
def store(session_pm):
    return mixed_store(session_pm)


def listed(items):
    return [{key: item[key][0].tolist() for key in EXPORTED} for item in items]


def exported(pm, store, split="train"):
    pm("store", "export", store, "-o", "out.jsonl", "--force", "--split", split)
    return [json.loads(line) for line in (pm.folder / "out.jsonl").read_text().splitlines()]


def documents(items):
    return [
        (item["input_ids"][0, start:end].tolist(), item["labels"][0, start:end].tolist())
        for item in items
        for start, end in pairwise(item["cu_seqlens"].tolist())
    ]


def python(*arguments):
    line, env = [sys.executable, *map(str, arguments)], os.environ | {"PYTHONPATH": PATHS}
    return subprocess.check_output(line, env=env, text=True, timeout=300)


@pytest.mark.parametrize("long", ["auto", "carry", "split", "truncate"])
def test_items_are_the_lines_of_the_export(pm, long):
    store = mixed_store(pm, long)
    for split in ("train", "val"):
        data = PackDataset(store, split, shuffle=False)
        assert listed(data) == exported(pm, store, split)
        for item in data:
            starts = item["position_ids"][0] == 0
            assert item["cu_seqlens"].tolist() == [*starts.nonzero()[:, 0].tolist(), len(starts)]
            assert item["seq_idx"].tolist() == [(starts.cumsum(0) - 1).tolist()]
            assert [value.dtype for value in item.values()] == [torch.int64] * 3 + [torch.int32] * 2


@pytest.mark.parametrize("size", [65536, 65537, 1_000_000])
def test_every_token_width(pm, size):
    ids = [0, size - 1, 40000, 1]
    store = files.make_store(pm, "wide", [{"input_ids": ids}], ["--vocab-size", size])
    data = PackDataset(store)
    assert (documents(data), data.vocab_size) == ([(ids, [-100, *ids[1:]])], size)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_released_store_under_an_awkward_name(pm, release, monkeypatch):
    subprocess.run(["tar", "xf", release], cwd=pm.folder, check=True)
    want, name = exported(pm, "packs.db"), "-é 50%?#.db"
    (pm.folder / "packs.db").rename(pm.folder / name)
    monkeypatch.chdir(pm.folder)
    data = PackDataset(name, shuffle=False)
    monkeypatch.chdir("/")
    assert listed(data) == want


def test_our_layers_on_the_items_give_the_loss_of_pm_train(pm, store):
    load = pytest.importorskip("safetensors.torch").load_file
    shape = ("--layers", 1, "--width", 32)
    model = files.train(
        pm, "run", store, *shape, "--steps", 20, "--batch-tokens", 256, "--lr", 0.03
    )
    one_step = ("--init", model, "--steps", 1, "--batch-tokens", 10**6, "--device", "cpu")
    pm("train", "-o", "again", *one_step, store)
    [(trained,)] = rows(pm, "again/run.db", "SELECT loss FROM steps")
    scored = pm.json("eval", "--split", "train", "--device", "cpu", model, store)

    weights = {k.removeprefix("backbone."): v for k, v in load(model / "model.safetensors").items()}
    mixer, table, total, count = Mamba(32), weights["embeddings.weight"], 0.0, 0
    mixer.load_state_dict({key: weights[f"layers.0.mixer.{key}"] for key in mixer.state_dict()})
    for item in PackDataset(store, packs_per_batch=5):
        x = table[item["input_ids"]]
        normed = torch.rms_norm(x, [32], weights["layers.0.norm.weight"], 1e-5)
        x = x + mixer(normed, cu_seqlens=item["cu_seqlens"])
        logits = torch.rms_norm(x, [32], weights["norm_f.weight"], 1e-5)[0, :-1] @ table.T
        targets = item["labels"][0, 1:]
        total += torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
        count += int((targets != -100).sum())
    assert count == scored["tokens"]
    assert [total / count] * 2 == pytest.approx([trained, scored["loss"]], rel=1e-5)


def test_transformers_takes_an_item_as_its_documents(store):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=257, num_hidden_layers=1, **sizes)
    model = transformers.LlamaForCausalLM(config)
    item = next(iter(PackDataset(store, packs_per_batch=4)))
    alone = [model(torch.tensor([ids])).logits for ids, _ in documents([item])]
    packed = model(**item, use_cache=False)
    torch.testing.assert_close(packed.logits, torch.cat(alone, 1))
    assert packed.loss.isfinite()


def test_the_seed_and_the_epoch_decide_the_order(store):
    def order(seed, *place):
        data = PackDataset(store, seed=seed)
        data.set_epoch(*place)
        items = listed(data)
        assert len(items) == len(data)
        return [str(item) for item in items]

    orders = [order(0, 0), order(0, 1), order(1, 0)]
    assert len(set(map(tuple, orders))) == 3
    assert sorted(orders[0]) == sorted(orders[1]) == sorted(orders[2])
    assert order(0, 1) == orders[1]
    assert order(0, 1, 7) == orders[1][7:]


@pytest.mark.parametrize(("ranks", "packs"), [(1, 7), (2, 1), (3, 4), (7, 1), (60, 2)])
def test_ranks_get_as_many_items_and_each_document_once(store, ranks, packs):
    shares = [
        PackDataset(store, packs_per_batch=packs, rank=rank, world_size=ranks)
        for rank in range(ranks)
    ]
    whole, filler = PackDataset(store), ([0, 0], [-100, -100])
    assert {len(list(share)) for share in shares} == {len(shares[0])}
    found = [document for share in shares for document in documents(share)]
    assert sorted(d for d in found if d != filler) == sorted(documents(whole))
    assert found.count(filler) == max(0, ranks - (len(whole) % (ranks * packs) or ranks))


def test_the_rank_comes_from_the_job(store, monkeypatch, tmp_path):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert listed(PackDataset(store)) == listed(PackDataset(store, rank=2, world_size=3))
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=1, world_size=4)
    try:
        assert listed(PackDataset(store)) == listed(PackDataset(store, rank=1, world_size=4))
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_persistent_workers_change_nothing(store, method):
    data = PackDataset(store, packs_per_batch=2, rank=1, world_size=2)
    reading = iter(data)
    next(reading)  # the store is open when the workers start
    loader = DataLoader(
        data, None, num_workers=2, multiprocessing_context=method, persistent_workers=True
    )
    for place in [(0,), (1, 3), (2,)]:
        data.set_epoch(*place)
        assert listed(loader) == listed(data) == listed(pickle.loads(pickle.dumps(data)))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("PRAGMA user_version = 77", "format 77.*newer PackMamba"),
        ("DELETE FROM meta WHERE key = 'finished'", "unfinished.*again"),
        ("UPDATE pack_tokens SET tokens = zeroblob(length(tokens)) WHERE pack_id = 3", "pack 3 f"),
        ("UPDATE pack_tokens SET tokens = 'text' WHERE pack_id = 3", "pack 3 fails"),
        ("UPDATE pack_tokens SET mask = NULL", "fails its checksum.*pm-pack --force"),
        ("UPDATE segments SET carried = 0", "fails its checksum"),
        ("UPDATE segments SET length = 0.5 WHERE pack_id = 3", "pack 3 fails"),
        ("DELETE FROM pack_tokens WHERE pack_id = 3", "pack 3 is missing"),
        ("DELETE FROM packs WHERE id = 1", "do not add up"),
        ("UPDATE packs SET chain_id = 0 WHERE id > 9", "do not add up"),
        ("UPDATE splits SET packs = packs - 1 WHERE split = 'train'", "do not add up"),
        ("DROP TABLE pack_tokens", "damaged"),
    ],
)
def test_a_bad_store_is_refused(pm, store, change, words):
    (pm.folder / "bad.db").write_bytes(store.read_bytes())
    rows(pm, "bad.db", change)
    with pytest.raises(RuntimeError, match=f"bad.db: .*{words}"):
        list(PackDataset(pm.folder / "bad.db"))


def test_other_files_are_refused(pm, store):
    files.make_store(pm, "plain", ["some text"])
    (pm.folder / "cut.db").write_bytes(store.read_bytes()[:-5000])
    quoted = store.read_bytes().replace(b"TABLE segments (", b'TABLE segments "')
    (pm.folder / "quoted.db").write_bytes(quoted)  # its message has many lines
    for name, split, words in [
        ("plain-corpus.db", "train", "corpus store.*pm-pack makes one"),
        ("plain.jsonl", "train", "not a PackMamba store"),
        ("absent.db", "train", "No such file"),
        ("cut.db", "train", "damaged"),
        ("quoted.db", "train", "damaged"),
        ("plain.db", "val", "no val split.*--val"),
    ]:
        with pytest.raises(RuntimeError, match=f"{name}: .*{words}"):
            list(PackDataset(pm.folder / name, split))
    data = PackDataset(pm.folder / "plain.db")
    (pm.folder / "plain.db").write_bytes(store.read_bytes())
    with pytest.raises(RuntimeError, match="replaced"):
        list(data)


@pytest.mark.parametrize(
    "wrong",
    [
        {"split": "test"},
        {"packs_per_batch": 0},
        {"seed": -1},
        {"rank": 1},
        {"rank": 2, "world_size": 2},
        {"world_size": 2.0, "rank": 0},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(store, wrong):
    with pytest.raises(ValueError, match=f"^{next(iter(wrong))}="):
        PackDataset(store, **wrong)


def test_the_package_alone_imports_no_pytorch():
    assert python("-c", "import sys, packmamba; print('torch' in sys.modules)") == "False\n"


def test_the_example_learns_in_pytorch(pm):
    store = files.make_store(pm, "words", files.sentences(150, seed=1), pack=["--length", 128])
    said = python(ROOT / "examples/train_in_pytorch.py", store, 2)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", said)]
    assert losses[-1] < 0.4 * losses[0]
