"""What make install lays out works by itself, and make uninstall takes back just that."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

from tests.setup.installed import COMMANDS, files_in, run_three_steps
from tests.support.commands import BIN, ROOT

PROGRAM = """
#include <packmamba.h>
#include <stdio.h>

int main(void) {
    const packmamba_shape shape = {1, 32, 64, 16, 2, 0, 0, 0, 0, 0};
    packmamba_error error;
    packmamba_sizes sizes;
    packmamba_layer *layer = packmamba_open_cpu(&shape, &error);
    if (!layer || !packmamba_sizes_for(layer, 8, &sizes, &error)) return puts(error.message), 1;
    printf("%d\\n", (int)sizes.state_floats);
    packmamba_close(layer);
    return packmamba_version() != PACKMAMBA_VERSION;
}
"""


def package(action, build, prefix):
    script = ROOT / "tools/setup/package.sh"
    subprocess.run([script, action, build, prefix], cwd=ROOT, check=True)


def test_install_run_and_uninstall(tmp_path):
    build, prefix = tmp_path / "a build", tmp_path / "a prefix"
    shutil.copytree(BIN, build / "bin")
    (build / "lib").symlink_to(BIN.parent / "lib")
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/pm-other").write_text("someone else's")
    package("install", build, prefix)
    package("install", build, prefix)
    shutil.rmtree(build)

    run_three_steps(prefix, tmp_path)
    assert files_in(prefix / "share/man/man1") == [f"{name}.1" for name in COMMANDS]
    pages = list((prefix / "share/doc/packmamba").rglob("*.md"))
    assert len(pages) > 10
    for page in pages:
        for link in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page} links to {link}"

    package("uninstall", build, prefix)
    assert files_in(prefix) == ["bin/pm-other"]


@pytest.mark.parametrize("compiler", ["cc -x c -std=c99", "c++ -x c++ -std=c++11"])
def test_a_program_links_through_pkg_config_after_a_move(pm, tmp_path, compiler):
    for tool in ("pkg-config", compiler.split()[0]):
        if not shutil.which(tool):
            pytest.skip(f"no {tool}")
    build, prefix = tmp_path / "build", tmp_path / "moved here"
    build.mkdir()
    for folder in ("bin", "lib"):
        (build / folder).symlink_to(BIN.parent / folder)
    package("install", build, tmp_path / "prefix")
    (tmp_path / "prefix").rename(prefix)

    def pkg_config(*options):
        env = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
        line = ["pkg-config", *options, "packmamba"]
        return shlex.split(subprocess.check_output(line, env=env, text=True))

    assert pkg_config("--modversion") == pm("pack", "--version").stdout.split()[-1:]
    line = [*compiler.split(), "-Wall", "-Wextra", "-pedantic", "-Werror", "-"]
    line += [*pkg_config("--cflags", "--libs"), f"-Wl,-rpath,{prefix}/lib"]
    subprocess.run(line, input=PROGRAM, text=True, cwd=tmp_path, check=True)
    assert int(subprocess.check_output([tmp_path / "a.out"], env={})) == 64 * (3 + 16)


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
