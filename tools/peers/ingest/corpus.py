"""Builds the benchmark's corpus: 50 MB of dictionaries and manuals from Debian 12's packages.

Usage: corpus.py corpus.jsonl.xz   (needs apt-get and dpkg-deb, but installs nothing)
"""

import gzip
import json
import lzma
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

DOCUMENT_BYTES = 4096

# The package, its text files, and how many megabytes of them are taken.
SOURCES = [
    ("dict-gcide", "*.dict.dz", 12),
    ("dict-wn", "*.dict.dz", 6),
    ("dict-foldoc", "*.dict.dz", 4),
    ("linux-doc-6.1", "*.rst.gz", 12),
    ("python3.11-doc", "*.rst.txt", 9),
    ("perl-doc", "*.pod", 7),
]


def unpack(package: str, folder: Path) -> Path:
    subprocess.run(["apt-get", "-qq", "download", package], cwd=folder, check=True)
    archive = next(folder.glob(f"{package}_*.deb"))
    subprocess.run(["dpkg-deb", "-x", archive, folder / package], check=True)
    return folder / package


def documents(root: Path, pattern: str) -> Iterator[str]:
    """Cuts each file at the first line's end after DOCUMENT_BYTES."""
    for path in sorted(root.rglob(pattern)):
        if path.is_symlink():
            continue
        content = path.read_bytes()
        if path.suffix in (".gz", ".dz"):
            content = gzip.decompress(content)
        start = 0
        while start < len(content):
            end = content.find(b"\n", start + DOCUMENT_BYTES) + 1 or len(content)
            yield content[start:end].decode(errors="ignore")
            start = end


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder, lzma.open(sys.argv[1], "wb") as output:
        for package, pattern, megabytes in SOURCES:
            taken = 0
            for text in documents(unpack(package, Path(folder)), pattern):
                output.write(json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n")
                taken += len(text.encode())
                if taken >= megabytes * 1e6:
                    break
            print(f"{package}: {taken / 1e6:.1f} MB", file=sys.stderr)


if __name__ == "__main__":
    main()
