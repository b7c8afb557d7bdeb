"""C source to a loaded library."""

import functools
import os
import platform
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cffi

from harness.definitions.build import cached_product, run_tool
from harness.errors import BadInput, Unavailable

# No -march=native: a rung gets only the instruction sets that its header names and that were detected.
FLAGS = ("-std=gnu11", "-O3", "-ffp-contract=fast", "-fopenmp", "-fPIC", "-shared")
LINKING = ("-Wl,--no-undefined", "-lm")

ffi = cffi.FFI()
ffi.cdef("int run(const void *problem, void *const *buffers, int threads);")


@functools.cache
def compiler() -> tuple[tuple[str, ...], str]:
    """The command, and its version line."""
    command = tuple(shlex.split(os.environ.get("CC") or "cc"))
    if not shutil.which(command[0]):
        raise Unavailable(f"no C compiler: {command[0]!r} is not on the PATH (set CC)")
    return command, run_tool([*command, "--version"], command[0]).splitlines()[0]


def _build(source: str, flags: Sequence[str], origin: object) -> Path:
    command, version = compiler()

    def make(folder: Path) -> None:
        run_tool([*command, *FLAGS, *flags, "-x", "c", "-", "-o", folder / "rung.so", *LINKING], origin, source)

    return cached_product("cpu", (source, FLAGS, flags, command, version, platform.machine()), make) / "rung.so"


@functools.lru_cache(maxsize=64)
def build(source: str, targets: tuple[str, ...], defines: tuple[str, ...], origin: object) -> Path:
    try:
        _build("#include <omp.h>\nint run(void) { return omp_get_max_threads(); }", targets, compiler()[1])
    except BadInput as error:
        raise Unavailable(f"the C compiler lacks OpenMP or an instruction set: {error}") from None
    return _build(source, (*targets, *defines), origin)


@functools.cache
def entry_point(library: Path, origin: object) -> Any:
    """The library's `run`. The cache keeps the library loaded, since OpenMP's threads outlive a call."""
    loaded: Any = ffi.dlopen(str(library))
    if not hasattr(loaded, "run"):
        raise BadInput(f"{origin}: defines no function `run`")
    return loaded
