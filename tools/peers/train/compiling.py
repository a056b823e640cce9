"""Compiles and autotunes the peer's Triton kernels ahead of time, on all cores.

Left alone, Triton compiles hundreds of candidates one after another, which takes far longer than
the comparison. So each piece of work first runs dry: a kernel that is not loaded is noted, not
launched, and what the work computes is rubbish. Triton still picks every tuning itself. This
reaches into Triton 3.6.
"""

import contextlib
import gc
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import triton
from triton.runtime import Autotuner, JITFunction, driver
from triton.runtime.cache import triton_key

Works = Iterable[Callable[[], object]]
Kernel = tuple[Any, Any, Any]  # the source, target and options of one compilation

_forked_kernels: list[Kernel] = []  # they cannot be pickled


def autotuners() -> dict[str, Autotuner]:
    found = (item for item in gc.get_objects() if type(item) is Autotuner)
    return {f"{tuner.base_fn.__module__}.{tuner.base_fn.__name__}": tuner for tuner in found}


class DryRun:
    def __init__(self) -> None:
        self.kernels: dict[tuple[int, str], Kernel] = {}
        self.in_tuning = False

    def note(
        self, function: JITFunction, key: str, signature: Any, device: int, *rest: Any
    ) -> None:
        constants, options, attributes, _ = rest
        target = function.device_caches[device][2]
        source = function.ASTSource(function, signature, constants, attributes)
        self.kernels[id(function), key] = source, target, options

    @contextlib.contextmanager
    def patched(self, on_miss: Callable[..., Any], bench: Callable[..., Any]) -> Iterator[None]:
        """`on_miss` stands in for compiling a kernel, and `bench` for timing a candidate."""

        def flagged_bench(tuner: Autotuner, *arguments: Any, **settings: Any) -> Any:
            self.in_tuning = True
            try:
                return bench(tuner, *arguments, **settings)
            finally:
                self.in_tuning = False

        with (
            mock.patch.object(JITFunction, "_do_compile", on_miss),
            mock.patch.object(Autotuner, "_bench", flagged_bench),
        ):
            yield


def kernels_to_tune(works: Works) -> list[Kernel]:
    """Every candidate that autotuning would time."""
    dry = DryRun()

    def on_miss(*arguments: Any) -> None:
        if dry.in_tuning:
            dry.note(*arguments)

    def pretend(tuner: Autotuner, *arguments: Any, config: Any, **settings: Any) -> list[float]:
        tuner.fn.run(*arguments, **settings | config.all_kwargs())
        return [0.0]

    known = [(tuner, dict(tuner.cache)) for tuner in autotuners().values()]
    try:
        with dry.patched(on_miss, pretend):
            for work in works:
                work()
    finally:
        for tuner, choices in known:
            tuner.cache = choices
    return list(dry.kernels.values())


def tune(works: Works) -> list[Kernel]:
    """Autotunes, which needs the GPU to itself. Gives the winners that other shapes still need."""
    dry, really_compile = DryRun(), JITFunction._do_compile

    def on_miss(*arguments: Any) -> Any:
        if dry.in_tuning:
            return really_compile(*arguments)
        dry.note(*arguments)
        return None

    with dry.patched(on_miss, Autotuner._bench):
        for work in works:
            work()
    return list(dry.kernels.values())


def compile_one(index: int) -> None:
    """Into Triton's cache on disk. A failure is left for Triton to meet again."""
    source, target, options = _forked_kernels[index]
    with contextlib.suppress(Exception):
        kernel = triton.compile(source, target=target, options=options.__dict__)
        driver.active.launcher_cls(source, kernel.metadata)


def compile_all(kernels: list[Kernel]) -> None:
    if not kernels:
        return
    started = time.monotonic()
    triton_key()  # a hash of all Triton, which each worker would otherwise take again
    _forked_kernels[:] = sorted(kernels, key=lambda kernel: kernel[2].num_warps)  # slowest first
    workers = min(len(os.sched_getaffinity(0)), len(kernels))
    gc.collect()  # a forked worker may not free what belongs to CUDA
    with (
        contextlib.suppress(BrokenExecutor),
        ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), os.nice, (19,)) as pool,
    ):
        list(pool.map(compile_one, range(len(kernels))))
    print(f"compiled {len(kernels)} kernels in {time.monotonic() - started:.0f}s", file=sys.stderr)


def prepare(works: list[Callable[[], object]]) -> None:
    compile_all(kernels_to_tune(works))
    compile_all(tune(works))


def save_tunings(path: Path) -> None:
    chosen = {
        name: [[key, tuner.configs.index(config)] for key, config in tuner.cache.items()]
        for name, tuner in autotuners().items()
    }
    path.write_text(json.dumps(chosen))


def load_tunings(path: Path) -> None:
    """For the same peer on the same GPU. The file need not exist yet."""
    chosen = json.loads(path.read_text()) if path.exists() else {}
    for name, tuner in autotuners().items():
        tuner.cache |= {tuple(key): tuner.configs[index] for key, index in chosen.get(name, [])}
