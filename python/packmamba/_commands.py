"""Runs the commands that were installed with this package."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from typing import Any

from ._files import installed


def run(
    command: str, *arguments: object, echo: bool = False, env: Mapping[str, str] | None = None
) -> Any:
    """Returns the --json summary, or raises the command's message. `echo` shows its progress."""
    line = [str(installed(f"bin/{command}")), "--json", *map(str, arguments)]
    with tempfile.TemporaryFile() as summary:
        said = []
        with subprocess.Popen(
            line, stdin=subprocess.DEVNULL, stdout=summary, stderr=subprocess.PIPE, env=env
        ) as process:
            for message in process.stderr or ():
                said.append(message.decode(errors="replace"))
                if echo:
                    sys.stderr.write(said[-1])
        if process.returncode < 0:
            said.append(f"{command}: ended by signal {-process.returncode}")
        if process.returncode != 0:
            starts = [at for at, text in enumerate(said) if text.startswith(f"{command}: ")]
            raise RuntimeError("".join(said[max(starts, default=0) :]).strip())
        summary.seek(0)
        return json.load(summary)
