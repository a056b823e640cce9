"""The checks that guard everything else must themselves be able to fail."""

import shutil
import subprocess
import sys

import pytest

from tests.support.commands import ROOT

CMOCKA_PASS = "echo '[ RUN      ] a'; echo '[       OK ] a'"
CMOCKA_SKIP = "echo '[ RUN      ] b'; echo '[  SKIPPED ] b'; echo '[  SKIPPED ] 1 test(s), listed'"


def run(*command, **settings):
    return subprocess.run(command, capture_output=True, text=True, check=False, **settings)


@pytest.mark.parametrize(
    ("script", "closing_line"),
    [
        (f"{CMOCKA_PASS}; {CMOCKA_SKIP}", "1 passed, 0 failed, 1 skipped"),
        (f"{CMOCKA_PASS}; echo '[ RUN      ] c'; kill -SEGV $$", "1 passed, 1 failed, 0 skipped"),
        (f"{CMOCKA_PASS}; exit 99", "1 passed, 1 failed, 0 skipped"),
        ("true", "0 passed, 1 failed, 0 skipped"),
    ],
)
def test_the_runner_counts_crashes_and_silence_as_failures(tmp_path, script, closing_line):
    check_closing_line(run_made_up_program(tmp_path, script), closing_line)


@pytest.mark.parametrize(
    ("script", "closing_line"),
    [
        (f"{CMOCKA_PASS}; {CMOCKA_SKIP}", "1 passed, 1 failed, 0 skipped"),
        (f"{CMOCKA_PASS}; echo needs a GPU; {CMOCKA_SKIP}", "1 passed, 0 failed, 1 skipped"),
    ],
)
def test_a_strict_run_lets_a_program_skip_only_for_a_gpu(tmp_path, script, closing_line):
    check_closing_line(run_made_up_program(tmp_path, script, "--strict"), closing_line)


@pytest.mark.parametrize(
    ("source", "data", "fails"),
    [
        ("def test_a(): pytest.skip('needs a GPU: no driver')", "", False),
        ("def test_a(): pytest.skip('no mpirun')", "", True),
        ("pytest.importorskip('absent_package')", "", True),
        ("def test_a(): pytest.skip('no data sets')", "absent", True),
        ("def test_a(): pytest.skip('no data sets')", "none", False),
    ],
)
def test_a_strict_run_lets_pytest_skip_only_for_a_gpu(tmp_path, monkeypatch, source, data, fails):
    monkeypatch.setenv("PM_DATA", data)
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/programs.txt").touch()
    (tmp_path / "tests/test_made_up.py").write_text(f"import pytest\n{source}\n")
    runner = shutil.copy(ROOT / "tests/run.py", tmp_path / "tests")
    result = run(sys.executable, runner, "--build", tmp_path, "--strict")
    check_closing_line(result, f"0 passed, {int(fails)} failed, {int(not fails)} skipped")


def run_made_up_program(tmp_path, script, *options):
    program = tmp_path / "tests/made_up"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    (tmp_path / "tests/programs.txt").write_text("tests/made_up\n")
    return run(sys.executable, ROOT / "tests/run.py", "--build", tmp_path, *options, "made_up")


def check_closing_line(result, closing_line):
    assert result.stdout.splitlines()[-1] == closing_line
    assert (result.returncode == 0) == ("0 failed" in closing_line)


@pytest.mark.parametrize(
    ("file", "include", "allowed"),
    [
        ("train/a.c", '"kernels/kernels.h"', True),
        ("pack/a.c", '"kernels/kernels.h"', False),
        ("common/a.h", '"schema/corpus.h"', False),
        ("train/a.c", '"../ingest/a.h"', False),
        ("library/a.c", '"train/engine/engine.h"', False),
        ("tools/a.c", "<sqlite3.h>", False),
        ("train/a.c", "<cuda_runtime.h>", False),
    ],
)
def test_the_include_rule(tmp_path, file, include, allowed):
    result = check_sources(tmp_path, {file: f"#include {include}"})
    assert (result.returncode, file in result.stderr) == ((0, False) if allowed else (1, True))


@pytest.mark.parametrize(
    ("includes", "allowed"),
    [
        ("a/x>b/y b/x>c/y a/z>c/y", True),
        ("x>a/y a/x>y", True),
        ("a/x>b/y b/x>a/y", False),
        ("a/x>b/y b/x>c/y c/x>a/y", False),
        ("a/deep/x>b/y b/x>a/y", False),
        ("a/b/x>a/c/y a/c/x>a/b/y", False),
    ],
)
def test_folders_may_not_include_each_other_in_a_circle(tmp_path, includes, allowed):
    pairs = (pair.split(">") for pair in includes.split())
    result = check_sources(tmp_path, {f"train/{a}.c": f'#include "train/{b}.h"' for a, b in pairs})
    assert (result.returncode, "circle" in result.stderr) == (int(not allowed), not allowed)


@pytest.mark.parametrize(
    ("second", "allowed"),
    [
        ("typedef enum { PM_A } pm_thing;", False),
        ("typedef struct {\n    int a;\n} pm_thing;", False),
        ("typedef bool pm_thing(void *context);", False),
        ("struct pm_thing {\n};", False),
        ("typedef struct pm_thing pm_thing;", True),
        ("typedef int pm_other;", True),
    ],
)
def test_a_type_name_has_one_meaning(tmp_path, second, allowed):
    first = "typedef struct {\n    int b;\n} pm_thing;"
    result = check_sources(tmp_path, {"pack/a.h": first, "train/a.h": second})
    assert (result.returncode, "pm_thing" in result.stderr) == (int(not allowed), not allowed)


def check_sources(root, files):
    for folder in ("common", "schema", "ingest", "pack", "kernels", "train", "library", "tools"):
        (root / folder).mkdir()
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return run(ROOT / "tools/setup/check-includes.sh", cwd=root)


def test_set_up_names_what_is_missing(tmp_path):
    setup = shutil.copytree(ROOT / "tools/setup", tmp_path / "setup")
    (setup / "dependencies.txt").write_text(
        "build program:bash bash bash\nbuild header:absent.h libabsent-dev absent\n"
    )
    result = run(setup / "dependencies.sh", tmp_path / "deps", "--check", "build")
    assert result.returncode == 1
    assert "missing: libabsent-dev. Run make setup" in result.stderr
