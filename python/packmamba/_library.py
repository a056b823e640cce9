"""packmamba.h through ctypes. It knows addresses and sizes, and nothing of torch."""

import ctypes
import functools
import threading
import weakref
from collections.abc import Sequence
from ctypes import POINTER, byref, c_bool, c_char, c_char_p, c_double, c_int, c_int64, c_void_p
from typing import Any, NamedTuple

from ._files import installed

MOST_TENSORS = 12
ALIGNMENT = 16
Addresses = c_void_p * MOST_TENSORS


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class _Error(ctypes.Structure):
    _fields_ = [("bad_argument", c_bool), ("message", c_char * 1024)]


class _Shape(ctypes.Structure):
    _fields_ = [
        *_fields(c_int64, "generation width channels states dt_rank head_size groups"),
        *_fields(c_double, "epsilon least_dt most_dt"),
    ]


class _Tensor(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("shape", c_int64 * 3), ("is_matrix", c_bool)]


class Sizes(ctypes.Structure):
    _fields_ = _fields(
        c_int64, "saved_bytes inference_scratch_bytes training_scratch_bytes state_floats"
    )


class Call(ctypes.Structure):
    _fields_ = [
        *_fields(c_int64, "tokens sequences"),
        ("offsets", c_void_p),
        ("weights", Addresses),
        *_fields(c_void_p, "x state saved scratch"),
    ]


class Gradients(ctypes.Structure):
    _fields_ = [*_fields(c_void_p, "y next_state x state"), ("weights", Addresses)]


@functools.cache
def _load() -> ctypes.CDLL:
    library = ctypes.CDLL(str(installed("lib/libpackmamba.so.1")))
    error = POINTER(_Error)
    for name, result, *arguments in [
        ("open_cpu", c_void_p, POINTER(_Shape), error),
        ("open_cuda", c_void_p, POINTER(_Shape), c_void_p, error),
        ("close", None, c_void_p),
        ("tensors", c_int, c_void_p, POINTER(_Tensor)),
        ("sizes_for", c_bool, c_void_p, c_int64, POINTER(Sizes), error),
        ("forward", c_bool, c_void_p, POINTER(Call), c_void_p, c_void_p, error),
        ("backward", c_bool, c_void_p, POINTER(Call), POINTER(Gradients), error),
    ]:
        function = getattr(library, f"packmamba_{name}")
        function.restype, function.argtypes = result, arguments
    return library


def _call(name: str, *arguments: object) -> int:
    error = _Error()
    result: int = getattr(_load(), f"packmamba_{name}")(*arguments, byref(error))
    if not result:
        raise (ValueError if error.bad_argument else RuntimeError)(error.message.decode())
    return result


def _sizes_for(handle: int, tokens: int) -> Sizes:
    sizes = Sizes()
    _call("sizes_for", handle, tokens, sizes)
    return sizes


class Weight(NamedTuple):
    name: str
    shape: tuple[int, ...]
    is_matrix: bool


class Layer:
    """On the CPU, or with a stream on the current GPU. `shape` has packmamba_shape's members."""

    def __init__(self, shape: Sequence[float], stream: int | None) -> None:
        self._handle = (
            _call("open_cpu", _Shape(*shape))
            if stream is None
            else _call("open_cuda", _Shape(*shape), stream)
        )
        # At exit, CUDA may be gone already.
        closing: Any = weakref.finalize(self, _load().packmamba_close, self._handle)
        closing.atexit = False
        self._lock = threading.Lock()
        self.sizes = functools.lru_cache(functools.partial(_sizes_for, self._handle))
        tensors = (_Tensor * MOST_TENSORS)()
        count = _load().packmamba_tensors(self._handle, tensors)
        self.weights = [
            Weight(tensor.name.decode(), tuple(filter(None, tensor.shape)), tensor.is_matrix)
            for tensor in tensors[:count]
        ]

    def forward(self, call: Call, y: int, next_state: int | None) -> None:
        with self._lock:
            _call("forward", self._handle, call, y, next_state)

    def backward(self, call: Call, gradients: Gradients) -> None:
        with self._lock:
            _call("backward", self._handle, call, gradients)
