"""What every kind of installation must be able to do."""

import subprocess

from tests.support.commands import BIN

COMMANDS = sorted(path.name for path in BIN.glob("pm-*"))


def files_in(folder):
    return sorted(
        str(path.relative_to(folder))
        for path in folder.rglob("*")
        if path.is_file() or path.is_symlink()
    )


def run_three_steps(prefix, folder):
    """With an empty environment, so with no compiler, Python or library path."""
    (folder / "text.jsonl").write_text('{"text": "one document"}\n')
    for name, *arguments in [
        "pm-ingest -o corpus.db text.jsonl".split(),
        "pm-pack -o packs.db corpus.db".split(),
        "pm-train -o run --model tiny --steps 2 --device cpu packs.db".split(),
    ]:
        line = [prefix / "bin" / name, *arguments]
        subprocess.run(line, cwd=folder, env={"OMP_NUM_THREADS": "2"}, check=True)
    assert (folder / "run/model/model.safetensors").exists()
