"""Finds the library and the commands that were installed with this package."""

import os
import sys
from pathlib import Path


def installed(name: str) -> Path:
    """`name` is such as bin/pm-eval or lib/libpackmamba.so.1, as make install lays them out."""
    chosen = os.environ.get("PACKMAMBA_PREFIX")
    # pip's prefix is above the package, unless that is a link or an editable install.
    prefixes = [Path(chosen)] if chosen else [*Path(__file__).resolve().parents, Path(sys.prefix)]
    in_wheel = name.replace("lib/", "libexec/packmamba/")
    for prefix in prefixes:
        for path in (prefix / in_wheel, prefix / name):
            if path.is_file():
                return path
    raise FileNotFoundError(
        f"found no {name} in {chosen or 'the folders above ' + __file__}. Install PackMamba with "
        "pip, or set PACKMAMBA_PREFIX to a build folder or to make install's PREFIX."
    )
