"""Has hatchling put the commands and the libraries into the wheel.

It compiles them, unless PACKMAMBA_BUILD names a build folder to take as it is.
"""

import os
import platform
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def platform_tag() -> str:
    """All else is bundled, so the wheel runs on any distribution that is as new as this one."""
    library, version = platform.libc_ver()
    system = "manylinux_{}_{}".format(*version.split(".")) if library == "glibc" else "linux"
    return f"{system}_{platform.machine()}"


class Binaries(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build = os.environ.get("PACKMAMBA_BUILD")
        if not build:
            build = "build"
            subprocess.run(["make", "release", f"BUILD={build}"], cwd=self.root, check=True)
        self.folder = tempfile.TemporaryDirectory(prefix="packmamba-")
        stage = Path(self.folder.name)
        subprocess.run(["tools/setup/package.sh", "wheel", build, stage], cwd=self.root, check=True)
        build_data.update(
            tag=f"py3-none-{platform_tag()}",
            pure_python=False,
            shared_scripts={str(path): path.name for path in sorted(stage.glob("bin/*"))},
            shared_data={str(stage / name): name for name in ("libexec", "share")},
        )

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
