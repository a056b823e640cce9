"""Finds the library and the commands that were installed with this package."""

import os
from pathlib import Path


def installed(name: str) -> Path:
    """`name` is such as bin/pm-eval. pip puts bin/ and lib/ in a folder above the package."""
    chosen = os.environ.get("PACKMAMBA_PREFIX")
    for prefix in [Path(chosen)] if chosen else Path(__file__).resolve().parents:
        if (prefix / name).is_file():
            return prefix / name
    raise FileNotFoundError(
        f"found no {name} in {chosen or 'the folders above ' + __file__}. Install PackMamba with "
        "pip, or set PACKMAMBA_PREFIX to a build folder or to make install's PREFIX."
    )
