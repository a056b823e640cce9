"""Models and stores for tests, and weights files written without the product's code."""

import json
import random
import struct
import zipfile
from dataclasses import dataclass, replace

EMBEDDING, HEAD = "backbone.embeddings.weight", "lm_head.weight"
WORDS = "the river runs past an old mill, and stones turn slowly in café light."


def sentences(count, seed, most_words=12):
    rng = random.Random(seed)
    return [
        " ".join(rng.choices(WORDS.split(), k=rng.randint(1, most_words))) for _ in range(count)
    ]


def make_store(pm, name, records, ingest=(), pack=()):
    """Ingests and packs `records`, which are texts or dictionaries. Returns the store's path."""
    source, corpus, store = (pm.folder / f"{name}{end}" for end in (".jsonl", "-corpus.db", ".db"))
    records = [{"text": record} if isinstance(record, str) else record for record in records]
    source.write_text("".join(json.dumps(record) + "\n" for record in records))
    pm("ingest", "-o", corpus, *ingest, source)
    pm("pack", "-o", store, *pack, corpus)
    return store


def train(pm, name, store, *options, device="cpu"):
    """Returns the model's folder."""
    pm("train", "-o", name, "--device", device, *options, store)
    return pm.folder / name / "model"


def trained_model(pm, arch="mamba"):
    """A small model of bytes, and its store, made once in `pm`'s folder."""
    model, store = pm.folder / f"shared-{arch}/model", pm.folder / "shared.db"
    if not store.exists():
        make_store(pm, "shared", sentences(120, seed=1), pack=["--length", 256])
    if not model.exists():
        recipe = ["--steps", 80, "--batch-tokens", 256, "--lr", 1e-2]
        train(pm, model.parent.name, store, "--arch", arch, "--model", "tiny", *recipe)
        if arch == "mamba2":  # transformers pads every document to a whole chunk
            edit_json(model / "config.json", chunk_size=16)
    return model, store


def stored_documents(pm, store):
    return [json.loads(line)["tokens"] for line in pm("store", "dump", store).stdout.splitlines()]


def read_json(path):
    return json.loads(path.read_text())


def write_json(path, value):
    path.write_text(json.dumps(value))


def edit_json(path, **changes):
    write_json(path, read_json(path) | changes)


@dataclass
class Tensor:
    dtype: str
    shape: list
    data: bytes

    def values(self):
        assert self.dtype == "F32"
        return struct.unpack(f"<{len(self.data) // 4}f", self.data)

    def holding(self, values):
        return replace(self, data=struct.pack(f"<{len(values)}f", *values))

    def narrowed(self, dtype):
        """The tensor in 16 bits, and the same values in fp32."""
        values = self.values()
        if dtype == "F16":
            halves = struct.pack(f"<{len(values)}e", *values)
            wide = self.holding(struct.unpack(f"<{len(values)}e", halves))
        else:
            pairs = [self.data[i + 2 : i + 4] for i in range(0, len(self.data), 4)]
            halves, wide = b"".join(pairs), replace(self, data=b"".join(b"\0\0" + p for p in pairs))
        return Tensor(dtype, self.shape, halves), wide


def read_safetensors(path):
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    head, data = json.loads(content[8:start]), content[start:]
    del head["__metadata__"]
    return {
        name: Tensor(entry["dtype"], entry["shape"], data[slice(*entry["data_offsets"])])
        for name, entry in head.items()
    }


def write_safetensors(path, tensors):
    head, data = {"__metadata__": {"format": "pt"}}, b""
    for name, tensor in sorted(tensors.items()):
        span = [len(data), len(data) + len(tensor.data)]
        head[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": span}
        data += tensor.data
    text = json.dumps(head).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def pickled(value):
    """Pickle opcodes for a string, an integer or a tuple; bytes are opcodes already."""
    if isinstance(value, str):
        return b"X" + struct.pack("<I", len(value)) + value.encode()
    if isinstance(value, int):
        return b"J" + struct.pack("<i", value)
    return b"(" + b"".join(map(pickled, value)) + b"t" if isinstance(value, tuple) else value


def pickled_call(module, name, *arguments):
    return f"c{module}\n{name}\n".encode() + pickled(arguments) + b"R"


def write_torch_file(path, tensors, extra=b"", strides=None, compression=zipfile.ZIP_STORED):
    """As torch.save does, with every tensor a view into one fp32 storage."""
    storage, entries = b"", b""
    identity = pickled(("storage", b"ctorch\nFloatStorage\n", "0", "cpu", 0)) + b"Q"
    for name, tensor in tensors.items():
        steps = [1]
        for size in tensor.shape[:0:-1]:
            steps.insert(0, steps[0] * size)
        view = len(storage) // 4, tuple(tensor.shape), (strides or {}).get(name, tuple(steps))
        entries += pickled(name) + pickled_call(
            "torch._utils", "_rebuild_tensor_v2", identity, *view
        )
        storage += tensor.data
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02}(" + entries + extra + b"u.")
        archive.writestr("archive/data/0", storage)
