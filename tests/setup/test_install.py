"""What make install lays out works by itself, and make uninstall takes back just that."""

import re
import shutil
import subprocess

import pytest

from tests.support.commands import BIN, ROOT

COMMANDS = sorted(path.name for path in BIN.glob("pm-*"))


def package(action, build, prefix):
    script = ROOT / "tools/setup/package.sh"
    subprocess.run([script, action, build, prefix], cwd=ROOT, check=True)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_install_run_and_uninstall(tmp_path):
    build, prefix = tmp_path / "a build", tmp_path / "a prefix"
    shutil.copytree(BIN, build / "bin")
    (build / "lib").symlink_to(BIN.parent / "lib")
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/pm-other").write_text("someone else's")
    package("install", build, prefix)
    package("install", build, prefix)
    shutil.rmtree(build)

    (tmp_path / "text.jsonl").write_text('{"text": "one document"}\n')
    for name, *arguments in [
        "pm-ingest -o corpus.db text.jsonl".split(),
        "pm-pack -o packs.db corpus.db".split(),
        "pm-train -o run --model tiny --steps 2 --device cpu packs.db".split(),
    ]:
        subprocess.run([prefix / "bin" / name, *arguments], cwd=tmp_path, check=True)
    assert (tmp_path / "run/model/model.safetensors").exists()
    assert files_in(prefix / "share/man/man1") == [f"{name}.1" for name in COMMANDS]
    pages = list((prefix / "share/doc/packmamba").rglob("*.md"))
    assert len(pages) > 10
    for page in pages:
        for link in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page} links to {link}"

    package("uninstall", build, prefix)
    assert files_in(prefix) == ["bin/pm-other"]


@pytest.mark.parametrize(
    ("before", "word", "offered"), [("", "--stra", "--strategy"), ("--long", "c", "carry")]
)
def test_bash_completes_names_and_choices(pm, before, word, offered):
    script = pm("pack", "--help=bash").stdout
    script += f"_pm-pack pm-pack '{word}' '{before}'; echo \"${{COMPREPLY[@]}}\""
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == [offered]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_keeps_the_conventions(pm, command):
    name = command.removeprefix("pm-")
    assert "\nExample:\n" in pm(name, "--help").stdout
    assert pm(name, "--version").stdout.startswith(f"{command} (PackMamba) ")
    assert pm(name, "--help=man").stdout.startswith(f".TH {command} 1")
    assert "--no-such-option" in pm.fails(name, "--no-such-option", status=2)
    with open("/dev/full", "w") as full:
        assert "standard output" in pm.fails(name, "--help", stdout=full)


@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_needs_cuda_or_mpi_to_start(command):
    libraries = subprocess.check_output(["ldd", BIN / command], text=True)
    assert not any(f"lib{name}" in libraries for name in ("cuda", "cublas", "nccl", "mpi"))


@pytest.mark.parametrize("command", ["pm-ingest", "pm-pack", "pm-store"])
def test_data_commands_hold_no_cuda(command):
    assert b".nv_fatbin" not in (BIN / command).read_bytes()
