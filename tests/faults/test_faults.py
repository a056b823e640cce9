"""Makes each allocation, read, write, sync and rename of each command fail, and kills commands.

Every time there must be a clear message or the right result, earlier outputs must stay whole, and
running the command again must end as an unbroken run does. PM_FAULTS says which calls are tried:
"all"; "sites", which keeps of the allocations the first and the last from each call stack; or by
default a seeded "sample" of those.
"""

import os
import random
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.faults.stages import STAGES, Stage, content_of, contents_of, files_in, write_inputs
from tests.support.commands import INJECTOR, Commands

EXTENT = os.environ.get("PM_FAULTS", "sample")
SAMPLE = 3
RANDOM_KILLS = 2 if EXTENT == "sample" else 30
KINDS = ["allocation", "read", "write", "sync", "rename", "full", "kill"]
PRELOADED = INJECTOR | {"OMP_NUM_THREADS": 1}  # so that the count of calls stays the same
DURATION = re.compile(r"[\d.]+s\b")
# OpenBLAS's AVX-512 kernels and json-c do not check every malloc of their own. A run must survive
# their crash as it does a kill. The injector prints its frame, the signal's, then the culprit's.
LIBRARY_CRASH = re.compile(
    r"inject\.so.*\n(.*libc\.so.*\n)+.*(libjson-c|libopenblas.*\(sgemm_small_kernel)"
)
SO_FAR = ("run.db", "run.json", "best/")  # these rightly hold the run so far


@dataclass
class Unbroken:
    stage: Stage
    start: Path
    before: dict
    after: dict
    stdout: str
    seconds: float


@pytest.fixture(scope="module")
def pm(tmp_path_factory):
    """One folder for every run, since a report names the folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("temporary")))  # for what kills leave
        yield Commands(tmp_path_factory.mktemp("work"))


@pytest.fixture(scope="module")
def unbroken(pm, tmp_path_factory):
    folder, runs = pm.folder, {}
    write_inputs(folder)
    for stage in STAGES:
        if stage.own_file:
            (folder / stage.own_file).write_text("mine")
        start = shutil.copytree(folder, tmp_path_factory.mktemp("start") / stage.name)
        started = time.monotonic()
        stdout = pm(*stage.line.split(), env=PRELOADED).stdout
        seconds = time.monotonic() - started
        before, after = contents_of(start), contents_of(folder)
        assert not stage.own_file or stage.own_file in after
        runs[stage.name] = Unbroken(stage, start, before, after, stdout, seconds)
    return runs


@pytest.fixture(scope="module")
def tally(request):
    counts = Counter()
    yield counts
    with request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print("\ntried:", ", ".join(f"{count} {kind}" for kind, count in counts.items()))


def start_afresh(pm, run):
    shutil.rmtree(pm.folder)
    shutil.copytree(run.start, pm.folder)


def run_with_fault(pm, run, fault, **env):
    start_afresh(pm, run)
    env |= PRELOADED | {"PM_FAULT": fault}
    return pm(*run.stage.line.split(), status=None, env=env, timeout=60)


def check_nothing_is_half_done(pm, run):
    folder, files = pm.folder, files_in(pm.folder)
    # --force empties the old best/ in place, weights first. Whatever has weights must still load.
    best = "best/model.safetensors" if run.stage.name == "start-over" else "best"
    if run.stage.output.endswith("/") and (folder / run.stage.output / best).exists():
        pm("generate", "--device", "cpu", "--max-tokens", 1, f"{run.stage.output}best")
    for name in run.before.keys() | run.after.keys():
        if name.removeprefix(run.stage.output).startswith(SO_FAR):
            continue
        if name in files:
            assert content_of(files[name]) in (run.before.get(name), run.after.get(name)), name
        elif name in run.before and not (
            run.stage.name == "start-over" and name != run.stage.own_file
        ):
            output = run.stage.output
            assert name.startswith(output) and any(folder.glob(f"{output}checkpoints/*")), name


def printed_alike(run, stdout):
    return run.stage.output or DURATION.sub("", stdout) == DURATION.sub("", run.stdout)


def check_finished(folder, run, stdout):
    contents = contents_of(folder)
    names = contents.keys() | run.after.keys()
    assert sorted(name for name in names if contents.get(name) != run.after.get(name)) == []
    assert printed_alike(run, stdout)


def check_recovery(pm, run):
    check_nothing_is_half_done(pm, run)
    check_finished(pm.folder, run, pm(*run.stage.line.split(), env=PRELOADED).stdout)


def bytes_in(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def check_fault(pm, run, kind, call):
    result = run_with_fault(pm, run, f"{kind}:{call}")
    allowed = (0, -signal.SIGKILL) if kind == "kill" else (0, 1)
    stack = re.sub(r"pm-\w+: .*\n", "", result.stderr)  # another thread may print in between
    if kind == "allocation" and LIBRARY_CRASH.search(stack):
        allowed = (-signal.SIGSEGV,)
    assert result.returncode in allowed, f"status {result.returncode}: {result.stderr}"
    if result.returncode == 1:
        assert ": " in (result.stderr.splitlines() or [""])[-1], "no message"
    if result.returncode == 0:
        assert printed_alike(run, result.stdout), "wrong output"
        assert run.after.keys() <= files_in(pm.folder).keys(), "success without the output"
    claims_output = result.returncode == 0 and run.stage.output
    # From an untouched folder, the next run would be the unbroken one.
    if claims_output or bytes_in(pm.folder) != bytes_in(run.start):
        check_recovery(pm, run)


def choose_calls(stacks, kind, seed):
    calls = range(1, len(stacks) + 1)
    if kind == "allocation" and EXTENT != "all":
        first, last = ({stacks[n - 1]: n for n in order} for order in (reversed(calls), calls))
        calls = sorted({*first.values(), *last.values()})
    if EXTENT == "sample":
        return random.Random(seed).sample(calls, min(SAMPLE, len(calls)))
    return calls


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("stage", [stage.name for stage in STAGES])
def test_a_call_fails(pm, tmp_path_factory, unbroken, tally, stage, kind):
    run, calls_file = unbroken[stage], tmp_path_factory.mktemp("calls") / "stacks"
    result = run_with_fault(pm, run, f"{kind}:0", PM_FAULT_CALLS=calls_file)
    check_finished(pm.folder, run, result.stdout)
    calls = choose_calls(calls_file.read_text().split(), kind, seed=stage + kind)
    assert bool(calls) == (bool(run.stage.output) or kind in ("allocation", "read"))
    failures = []
    for call in calls:
        tally[kind] += 1
        try:
            check_fault(pm, run, kind, call)
        except (AssertionError, subprocess.TimeoutExpired) as failure:
            failures.append(f"PM_FAULT={kind}:{call} pm-{run.stage.line}: {str(failure)[:1500]}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=lambda stop: stop.name)
@pytest.mark.parametrize("stage", [stage.name for stage in STAGES if stage.output])
def test_a_signal_comes_at_any_moment(pm, unbroken, tally, stage, stop):
    run, moments = unbroken[stage], random.Random(stage)
    for _ in range(RANDOM_KILLS):
        start_afresh(pm, run)
        process = pm.start(*run.stage.line.split(), env=PRELOADED)
        time.sleep(moments.uniform(0, run.seconds))
        process.send_signal(stop)
        message = process.communicate(timeout=60)[1]
        assert process.returncode in (0, -stop, 128 + stop), message
        tally[f"random {stop.name}"] += process.returncode != 0
        check_recovery(pm, run)
