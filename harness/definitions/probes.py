"""The problems that harness/probes/ solve. They work on small whole numbers, so each result is exact."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from harness.definitions.layout import Layout
from harness.definitions.precision import Array
from harness.definitions.problem import Comparison, Problem

THREADS = 256
CEILING = "ceiling"
BANDWIDTHS = ("global_memory", "shared_memory", "exchange")


@dataclass(frozen=True)
class Probe(Problem):
    op: ClassVar[str] = CEILING
    axes: ClassVar[tuple[str, ...]] = ("GROUPS", "TURNS")
    output: ClassVar[int] = 1
    bindings: ClassVar[int] = 2

    unit: str = ""  # the shader's name
    cm: int = 0  # the matrix shape
    cn: int = 0
    ck: int = 0
    width: int = 0  # of the vectors that are exchanged

    def validate(self) -> None:
        """Only the harness makes probes."""

    def lay_out(self) -> tuple[Layout, ...]:
        groups, turns = self.shape
        given = {
            "multiply_add": THREADS,
            "exchange": THREADS,
            "matrix": (4 * self.cm + 2 * self.cn) * self.ck,
            "global_memory": groups * turns * THREADS * 4,
            "shared_memory": 4096,
        }[self.unit]
        each = 4 * self.cm * self.cn or THREADS
        return Layout("given", self.precision.a, 1, 1, given), Layout("result", self.precision.sum, 1, groups, each)

    @property
    def flops(self) -> int:
        each = {"multiply_add": THREADS * 8 * 64, "matrix": 4 * 8 * self.cm * self.cn * self.ck}.get(self.unit, 0)
        return 2 * each * self.shape[0] * self.shape[1]

    @property
    def traffic(self) -> int:
        each = {"shared_memory": 8 * 16, "exchange": 3 * 2 * self.width * self.precision.input_bytes}.get(self.unit)
        return self.shape[0] * self.shape[1] * THREADS * each if each else super().traffic

    def push_constants(self) -> bytes:
        return struct.pack("I", self.shape[1])

    def sample(self, index: int, random: np.random.Generator) -> Array | None:
        if index == self.output:
            return None
        values = random.integers(-2, 3, self.layouts[0].cols, np.int8)
        values[0] = 1
        return values

    def _expected(self, given: Array) -> Array:
        groups, turns = self.shape
        sums: Array
        if self.unit == "multiply_add":
            sums = sum(range(8)) + 8 * 64 * turns * given.astype(np.float64)
        elif self.unit == "matrix":
            a, b = np.split(given.astype(np.float64), [4 * self.cm * self.ck])
            product = a.reshape(4, self.cm, self.ck).sum(axis=0) @ b.reshape(2, self.ck, self.cn).sum(axis=0)
            sums = np.tile(turns * product.ravel(), 4)
        elif self.unit == "exchange":
            threads = np.arange(THREADS)
            sums = 2 * sum(range(self.width + 1)) * given.astype(np.float64) + self.width
            for apart in (1, 2, 3) * turns:
                sums = sums[threads ^ apart] + 2 * self.width * (threads % 4 // apart)
        elif self.unit == "global_memory":
            sums = given.reshape(groups, turns, THREADS, 4).sum(axis=1).sum(axis=2)
        else:
            first = (np.arange(THREADS)[:, None] + 32 * np.arange(turns)) % 512
            sums = given.reshape(-1, 4).sum(axis=1)[first[..., None] + 64 * np.arange(8)].sum(axis=(1, 2))
        return sums

    def compare(self, given: Sequence[Array], got: Array, exhaustive: bool) -> Comparison:
        expected = np.broadcast_to(self._expected(given[0].ravel()), got.shape)
        bad = got != expected
        return Comparison(np.inf, 0, bad, float(expected[bad][0])) if bad.any() else Comparison(0, 0)
