"""C source to a shared library."""

import functools
import os
import platform
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from harness.errors import BadInput, Unavailable
from harness.rungs.rung import Rung, include_folders
from harness.system.build import cached_product, run_tool

# No -march=native: a rung gets only the instruction sets that its header names and that were detected.
FLAGS = ("-std=gnu11", "-O3", "-ffp-contract=fast", "-fopenmp", "-fPIC", "-shared")
LINKING = ("-Wl,--no-undefined", "-lm")

# Makes the linker look for the entry point, so that a rung without one is refused before anything is loaded.
CALLER = "int run(const void *, void *const *, int);\nvoid *gemm_ladder_entry = (void *)run;\n"


@functools.cache
def compiler() -> tuple[tuple[str, ...], str]:
    """The command, and its version line."""
    command = tuple(shlex.split(os.environ.get("CC") or "cc"))
    program = shutil.which(command[0])
    if not program:
        raise Unavailable(f"no C compiler: {command[0]!r} is not on the PATH (set CC)")
    if os.sep in command[0]:  # it will run in the rung's folder
        command = (str(Path(program).absolute()), *command[1:])
    return command, run_tool([*command, "--version"], command[0]).splitlines()[0]


def _build(source: str, included: Sequence[str], flags: Sequence[str], origin: Path) -> Path:
    command, version = compiler()

    def make(folder: Path) -> None:
        (folder / "caller.c").write_text(CALLER)
        search = [f"-iquote{each}" for each in include_folders()]
        files = ["-x", "c", "-", folder / "caller.c", "-o", folder / "rung.so"]
        run_tool([*command, *FLAGS, *flags, *search, *files, *LINKING], origin, source, origin.parent)

    return (
        cached_product("cpu", (source, included, FLAGS, flags, command, version, platform.machine()), make) / "rung.so"
    )


@functools.lru_cache(maxsize=64)
def _library(
    source: str, included: tuple[str, ...], targets: tuple[str, ...], defines: tuple[str, ...], origin: Path
) -> Path:
    try:
        _build(
            "#include <omp.h>\nint run(void) { return omp_get_max_threads(); }", (), targets, Path("a test of OpenMP")
        )
    except BadInput as error:
        raise Unavailable(f"the C compiler lacks OpenMP or an instruction set: {error}") from None
    try:
        return _build(source, included, (*targets, *defines), origin)
    except BadInput as error:
        if re.search(r"undefined (reference to|symbol:) \W?run\b", str(error)):
            raise BadInput(f"{origin}: defines no function `run`") from None
        raise


def build_library(rung: Rung, targets: tuple[str, ...], defines: tuple[str, ...]) -> Path:
    assert rung.path is not None
    return _library(rung.source, tuple(rung.included.values()), targets, defines, rung.path)
