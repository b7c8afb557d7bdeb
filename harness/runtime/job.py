"""What every way of running a kernel offers to the code that checks and times it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from harness.arrays.precision import Array

FLUSH_BYTES = 256 << 20  # moved to evict the operands: several times the largest GPU cache


@dataclass(frozen=True)
class Device:
    name: str
    kind: str  # gpu, software or cpu
    driver: str  # or the compiler, or the library
    threads: int = 0


@dataclass(frozen=True)
class Output:
    """The buffer that a kernel writes."""

    index: int
    is_read: bool  # then it needs its first values back before each timed run
    is_empty: bool  # then there is nothing to run


class Job(Protocol):
    """A kernel with its buffers in place."""

    def write(self, index: int, data: Array) -> None: ...

    def read(self, index: int) -> Array:
        """The buffer's bytes, valid until the next call."""

    def run(self) -> None:
        """Returns when the kernel has finished."""

    def time(self, repeats: int, samples: int, cold: bool = False) -> Sequence[float]:
        """Seconds per run in each sample.

        Before each sample, off the clock, an output that the kernel reads gets its first values back,
        and the caches are flushed if `cold`.
        """

    def resources(self) -> Mapping[str, int | str]:
        """Registers and the like, as far as the compiler tells; for a library, which kernels it ran."""

    def profile(self) -> Mapping[str, float]:
        """The seconds of each named step, for a job that has several."""


Loader = Callable[[Sequence[Array]], AbstractContextManager[Job]]  # takes the bytes of each buffer
