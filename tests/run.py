#!/usr/bin/env python3
"""Runs the built C test programs and the pytest files, several at a time, and counts the cases.

It needs no compiler: --build may name an unpacked `make dist-tests` tarball.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
PYTEST_NOTHING_SELECTED = 5
NEEDS_GPU = "needs a GPU"
NEEDS_DATA = "no data sets"


@dataclass
class Outcome:
    name: str
    broke: bool
    output: str
    cases: Counter
    skip_reasons: list
    passed_names: list = field(default_factory=list)
    seconds: float = 0


def summary(cases):
    return ", ".join(f"{cases[kind]} {kind}" for kind in ("passed", "failed", "skipped"))


def execute(command, timeout):
    """Returns the exit status and the output."""
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            status = process.wait(timeout)
        except OSError as error:
            return 1, str(error)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)  # pytest then stops its child, and says where
            time.sleep(2)
            process.kill()
            status = process.wait() or 1
            log.write(f"\ntimed out after {timeout} seconds\n".encode())
        log.seek(0)
        return status, log.read().decode(errors="replace")


def run_program(name, options):
    status, output = execute([options.build / name], options.timeout)
    started = len(re.findall(r"\[ RUN +\]", output))
    passed = len(re.findall(r"\[ +OK \]", output))
    skipped = sum(map(int, re.findall(r"\[ +SKIPPED \] (?:\S+: )?(\d+) test\(s\)", output)))
    cases = Counter(passed=passed, skipped=skipped, failed=started - passed - skipped)
    reasons = re.findall(f"^{NEEDS_GPU}$", output, re.M)
    reasons += ["no reason given"] * (skipped - len(reasons))
    return Outcome(name, status != 0 or started == 0, output, cases, reasons)


def kind_of(case):
    tags = {child.tag for child in case}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def run_pytest(name, options):
    with tempfile.TemporaryDirectory(prefix="packmamba-") as scratch:
        report = Path(scratch, "report.xml")
        command = [sys.executable, "-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider"]
        command += [f"--junitxml={report}", f"--basetemp={scratch}/tests", "-k", options.k, name]
        status, output = execute(command, options.timeout)
        found = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    reasons = [skip.get("message", "") for case in found for skip in case.iter("skipped")]
    names = [f"{name}::{case.get('name')}" for case in found if kind_of(case) == "passed"]
    broke = status not in (0, PYTEST_NOTHING_SELECTED)
    return Outcome(name, broke, output, Counter(map(kind_of, found)), reasons, names)


def fail_skips(outcome):
    """A machine may lack a GPU, and the data sets if PM_DATA=none says so, but nothing else."""
    excuses = (NEEDS_GPU, NEEDS_DATA) if os.environ.get("PM_DATA") == "none" else NEEDS_GPU
    for reason in outcome.skip_reasons:
        if not reason.startswith(excuses):
            outcome.cases.update(skipped=-1, failed=1)
            outcome.output += f"\nThis skip counts as a failure: {reason}"


def run_file(name, options):
    started = time.monotonic()
    outcome = (run_pytest if name.endswith(".py") else run_program)(name, options)
    if options.strict:
        fail_skips(outcome)
    if outcome.broke:
        outcome.cases["failed"] = max(outcome.cases["failed"], 1)
    outcome.seconds = time.monotonic() - started
    return outcome


def show(outcome, options):
    if outcome.cases["failed"] or options.verbose:
        print(outcome.output)
    verdict = "FAIL" if outcome.cases["failed"] else "ok  "
    print(verdict, outcome.name, f"({summary(outcome.cases)}; {outcome.seconds:.1f} s)")
    for name in outcome.passed_names:
        if any(word in name for word in options.name):
            print("       passed", name)
    sys.stdout.flush()


def find_files(options):
    scripts = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("tests/**/test_*.py"))
    programs = (options.build / "tests/programs.txt").read_text().split()
    # The emulated kernels' tests, listed last, are the slowest and so must start first.
    return [
        name
        for name in programs[::-1] + scripts
        if any(word in name for word in options.only or [""])
        and not any(word in name for word in options.without)
    ]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the files whose path holds one of these words")
    parser.add_argument("--without", action="append", default=[], help="leave such files out")
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default=ROOT / "build")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--timeout", type=int, default=1200, help="seconds for one file")
    parser.add_argument("-k", default="", help="select pytest cases, as pytest does")
    parser.add_argument("--need-cuda", action="store_true", help="fail rather than skip CUDA")
    parser.add_argument("--strict", action="store_true", help="fail any skip but for want of a GPU")
    parser.add_argument(
        "--name", action="append", default=[], help="list the passing pytest cases with this word"
    )
    parser.add_argument("--verbose", action="store_true", help="also show what passing files print")
    return parser.parse_args()


def main():
    options = parse_options()
    os.environ["PM_BIN"] = str(options.build / "bin")
    # Files run side by side, so each gets few threads, which must not spin while they wait.
    os.environ.setdefault("OMP_NUM_THREADS", "2")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    if options.need_cuda and subprocess.call([options.build / "tests/support/probe_cuda"]):
        return 1
    total = Counter()
    with ThreadPoolExecutor(options.jobs) as pool:
        try:
            runs = [pool.submit(run_file, name, options) for name in find_files(options)]
            for run in as_completed(runs):
                outcome = run.result()
                total.update(outcome.cases)
                show(outcome, options)
        finally:
            pool.shutdown(cancel_futures=True)
    print(summary(total))
    return 1 if total["failed"] or not total["passed"] + total["skipped"] else 0


if __name__ == "__main__":
    sys.exit(main())
