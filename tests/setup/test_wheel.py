"""The wheel, made from the build that is under test, works wherever pip puts it."""

import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.setup.installed import COMMANDS, files_in, run_three_steps
from tests.support.commands import BIN, ROOT

pytest.importorskip("hatchling")

# What the manylinux tags promise that a machine has, as far as we use it.
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|stdc\+\+|gcc_s))\.so")

LIBRARIES_OF_A_LAYER = """
from packmamba._library import Layer

def mapped():
    return {line[line.index("/") :] for line in open("/proc/self/maps") if ".so" in line}

before = mapped()
Layer((1, 32, 64, 16, 2), None)
print(*mapped() - before, sep="", end="")
"""

BOTH_PASSES = """
import torch, packmamba.nn

x = torch.randn(2, 9, 64, requires_grad=True)
packmamba.nn.Mamba2(64)(x).sum().backward()
assert x.grad.isfinite().all() and x.grad.any()
print(packmamba.nn.__file__)
"""


def output_of(*line, **settings):
    return subprocess.check_output(line, text=True, **settings)


def pip(*arguments):
    output_of(sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", *arguments)


def assert_bundled(libraries, prefix):
    ours = [Path(path) for path in libraries if not SYSTEM_LIBRARY.match(Path(path).name)]
    assert {path.resolve().parent for path in ours} == {prefix / "libexec/packmamba"}, ours


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    line = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    output_of(*line, cwd=ROOT, env=os.environ | {"PACKMAMBA_BUILD": str(BIN.parent)})
    (path,) = folder.iterdir()
    return path


def test_its_name_has_the_commands_version_and_no_pythons(wheel, pm):
    version = pm("pack", "--version").stdout.split()[-1]
    assert wheel.name.startswith(f"packmamba-{version}-py3-none-manylinux_2_")


def test_a_virtual_environment_needs_nothing_else(wheel, tmp_path):
    prefix = tmp_path / "a venv"
    venv.create(prefix, symlinks=True)
    python, before = prefix / "bin/python", files_in(prefix)
    pip("--python", python, "install", "--no-index", wheel)

    run_three_steps(prefix, tmp_path)
    for command in COMMANDS:
        listing = output_of("ldd", prefix / "bin" / command, env={"PATH": os.defpath})
        assert_bundled(re.findall(r"=> (.*) \(0x", listing), prefix)
    libraries = output_of(python, "-Ic", LIBRARIES_OF_A_LAYER, env={"OMP_NUM_THREADS": "2"})
    assert "libopenblas" in libraries
    assert_bundled(libraries.splitlines(), prefix)
    without_torch = subprocess.run([python, "-Ic", "import packmamba.nn"], capture_output=True)
    assert b"pip install 'torch" in without_torch.stderr

    pip("--python", python, "uninstall", "-y", "packmamba")
    assert files_in(prefix) == before


def test_a_target_folder_gives_pytorch_the_layers(wheel, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    target = tmp_path / "a target"
    pip("install", "--no-index", "--target", target, wheel)
    run_three_steps(target, tmp_path)
    monkeypatch.delenv("PACKMAMBA_PREFIX", raising=False)
    assert output_of(sys.executable, "-c", BOTH_PASSES, cwd=target).startswith(str(target))
