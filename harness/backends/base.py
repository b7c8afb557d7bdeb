"""The seam between workflows and backends."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from harness.definitions.precision import Array
from harness.definitions.problem import Problem

FLUSH_BYTES = 256 << 20  # moved to evict the operands: several times the largest GPU cache


@dataclass(frozen=True)
class Device:
    name: str
    kind: str  # gpu, software or cpu
    driver: str  # or the compiler, or the library
    threads: int = 0


class Job(Protocol):
    """A kernel with its buffers in place."""

    def write(self, index: int, data: Array) -> None: ...

    def read(self, index: int) -> Array:
        """The buffer's bytes, valid until the next call."""

    def run(self) -> None: ...

    def time(self, repeats: int, samples: int, cold: bool = False) -> Sequence[float]:
        """Seconds per run in each sample.

        Before each sample, off the clock, an output that the kernel reads gets its first values back,
        and the caches are flushed if `cold`.
        """

    def resources(self) -> Mapping[str, int | str]:
        """Registers and the like, as far as the compiler tells; for a library, which kernels it ran."""


class Loader(Protocol):
    def __call__(self, buffers: Sequence[Array]) -> AbstractContextManager[Job]: ...


@dataclass(frozen=True)
class Plan:
    """A rung made ready for one problem on one device. Nothing is allocated until `load`."""

    problem: Problem
    device: Device
    code: str  # a digest of all that decides what is run
    load: Loader
    parameters: Mapping[str, int] = field(default_factory=dict)
    tiles: Sequence[Sequence[int]] = ()  # block sizes along each axis, for the edges suite
    caveat: str = ""  # added to a wrong verdict
    tuned: bool = False
    prepare: Callable[[], object] = lambda: None  # compiles ahead of `load`; safe from any thread
    profile: Callable[[Any], Mapping[str, float]] = lambda job: {}  # the seconds of a loaded job's parts


def tiles_from(names: Mapping[str, int], problem: Problem) -> list[list[int]]:
    """By the naming convention: BM, WM, TM and CM are blocks along M, and TILE is one along every axis."""
    return [
        [names[name] for name in (*(level + axis for level in "BWTC"), "TILE") if 0 < names.get(name, 0) <= 4096]
        for axis in problem.axes
    ]
