"""Our declarations of MPI, NCCL and the CUDA driver, compiled against those libraries' headers."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import ROOT

# Two types are passed alike if both are pointers, or both integers or structs of one size.
PRELUDE = """
#include <type_traits>
template <class A, class B> constexpr bool alike() {
    constexpr auto is_number = [](auto *type) {
        using T = std::remove_pointer_t<decltype(type)>;
        return std::is_integral_v<T> || std::is_enum_v<T>;
    };
    if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>) {
        using ToA = std::remove_cv_t<std::remove_pointer_t<A>>;
        using ToB = std::remove_cv_t<std::remove_pointer_t<B>>;
        if constexpr (std::is_same_v<ToA, int> || std::is_pointer_v<ToA>) return alike<ToA, ToB>();
        return true;
    } else {
        return sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B> &&
               is_number((A *)0) == is_number((B *)0);
    }
}
template <class R, class... A, class S, class... B>
constexpr bool same_call(R (*)(A...), S (*)(B...)) {
    return (alike<R, S>() && ... && alike<A, B>());
}
#undef OMPI_PREDEFINED_GLOBAL // its casts are not allowed in a constant
#define OMPI_PREDEFINED_GLOBAL(type, global) &global
extern "C" {
#include "train/ranks/nccl.h"
#include "train/ranks/open_mpi.h"
}
"""

TABLES = {"mpi": "pm_mpi", "nccl": "pm_nccl", "driver": "pm_cuda_driver"}

MPI_HANDLES = {
    "world": "MPI_COMM_WORLD",
    "errors_return": "MPI_ERRORS_RETURN",
    "no_info": "MPI_INFO_NULL",
    "sum": "MPI_SUM",
    "max": "MPI_MAX",
    "byte_type": "MPI_BYTE",
    "int64_type": "MPI_INT64_T",
    "float_type": "MPI_FLOAT",
    "double_type": "MPI_DOUBLE",
}


def loaded_symbols(source):
    """(symbol, table, member) for all that the file looks up."""
    text = (ROOT / "train/ranks" / source).read_text()
    found = re.findall(r'\{"(\w+)", \(void \*\)&(\w+)->(\w+)\}', text)
    assert len(found) == text.count("(void *)&") > 20
    return found


def constants(header, prefix):
    return set(re.findall(rf"\b({prefix}\w+) =", (ROOT / "train/ranks" / header).read_text()))


def call_check(symbol, table, member):
    return f"same_call({TABLES[table]}{{}}.{member}, decltype(&{symbol}){{}})"


def compile_checks(folder, includes, checks, flags):
    lines = [f"#include <{name}>" for name in includes]
    lines += [PRELUDE, *(f'static_assert({check}, "{check}");' for check in checks)]
    (folder / "checks.cc").write_text("\n".join(lines))
    line = ["c++", "-std=c++17", "-fsyntax-only", f"-I{ROOT}", *flags, folder / "checks.cc"]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def mpi_include_folder():
    roots = [ROOT / "build/deps/include", Path("/usr/include")]
    roots += map(Path, filter(None, os.environ.get("CPATH", "").split(":")))
    patterns = ("mpi.h", "openmpi/mpi.h", "*/openmpi/mpi.h")
    found = [path for root in roots for pattern in patterns for path in root.glob(pattern)]
    return found[0].parent if found else pytest.skip("Open MPI's mpi.h is not installed")


def test_open_mpi(tmp_path):
    checks = [f"{name} == {name[3:]}" for name in constants("open_mpi.h", "PM_MPI_")]
    assert len(checks) >= 3
    for symbol, table, member in loaded_symbols("open_mpi.c"):
        if member in MPI_HANDLES:
            checks.append(f"(void *){MPI_HANDLES[member]} == (void *)&{symbol}")
        else:
            checks.append(call_check(symbol, table, member))
    in_place = [
        re.search(r"define \w*MPI_IN_PLACE +\(\(void \*\) ?(\d+)\)", header.read_text())[1]
        for header in (ROOT / "train/ranks/open_mpi.h", mpi_include_folder() / "mpi.h")
    ]
    assert in_place[0] == in_place[1]
    checks += ["MPI_MAX_ERROR_STRING <= 256"]
    flags = ["-DOMPI_SKIP_MPICXX", f"-I{mpi_include_folder()}"]
    compile_checks(tmp_path, ["mpi.h"], checks, flags)


NCCL_CONSTANTS = {
    "PM_NCCL_SUM": "ncclSum",
    "PM_NCCL_FLOAT32": "ncclFloat32",
    "PM_NCCL_FLOAT64": "ncclFloat64",
    "PM_NCCL_IN_PROGRESS": "ncclInProgress",
}


def test_nccl_and_the_cuda_driver(tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("needs a GPU machine's headers: there is no nvcc")
    plan = ["nvcc", "--dryrun", "-E", "-x", "cu", "/dev/null"]
    toolkit = re.search(r"TOP=(.*)", subprocess.run(plan, capture_output=True, text=True).stderr)[1]
    if not any(Path(folder, "include/nccl.h").exists() for folder in (toolkit, "/usr")):
        pytest.skip("needs a GPU machine's headers: there is no nccl.h")
    checks = [call_check(*found) for found in loaded_symbols("nccl.c")]
    checks += [f"+{ours} == +{NCCL_CONSTANTS[ours]}" for ours in constants("nccl.h", "PM_NCCL_")]
    checks += [f"+{name} == +{name[3:]}" for name in constants("nccl.h", "PM_CU_")]
    checks += ["ncclSuccess == 0 && CUDA_SUCCESS == 0 && sizeof(CUuuid) == 16"]
    compile_checks(tmp_path, ["cuda.h", "nccl.h"], checks, [f"-I{toolkit}/include"])
