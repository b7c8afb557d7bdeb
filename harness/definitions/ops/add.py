"""C = A + B, for vectors."""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from harness.definitions.layout import Layout
from harness.definitions.parallel import over_slices
from harness.definitions.precision import Array, Precision, float_limits
from harness.definitions.problem import Comparison, Problem, ceil_div, random_values
from harness.errors import Unavailable

LIMIT = 1.0  # one rounding, which Vulkan allows to go either way
SLICE = 1 << 18


@dataclass(frozen=True)
class Add(Problem):
    op: ClassVar[str] = "add"
    axes: ClassVar[tuple[str, ...]] = ("N",)
    output: ClassVar[int] = 2
    bindings: ClassVar[int] = 3
    metric: ClassVar[str] = "gbps"
    default_sizes: ClassVar[Mapping[str, Sequence[str]]] = {
        "gpu": [f"2^{power}" for power in range(10, 29, 2)],
        "software": [f"2^{power}" for power in range(10, 23, 4)],
    }

    @classmethod
    def suite(cls, name: str, precision: Precision, edges: Sequence[Iterable[int]]) -> list[Self]:
        sizes = {*range(35), 65537, 1000003, *(n for t in edges[0] for n in (t - 1, t, t + 1, 2 * t + 1))}
        return [*(cls((size,), precision) for size in sorted(sizes)), cls((100003,), precision, max_groups=7)]

    def validate(self) -> None:
        if self.precision.is_integer:
            raise Unavailable("add takes floating-point types")

    def lay_out(self) -> tuple[Layout, ...]:
        return tuple(Layout(name, self.precision.a, 1, 1, self.shape[0]) for name in "ABC")

    @property
    def flops(self) -> int:
        return self.shape[0]

    def grid(self, tile: Sequence[int]) -> tuple[int, int, int]:
        return ceil_div(self.shape[0], math.prod(tile)), 1, 1

    def push_constants(self) -> bytes:
        return struct.pack("I", *self.shape)

    def c_arguments(self) -> bytes:
        return struct.pack("q", *self.shape)

    def sample(self, index: int, random: np.random.Generator) -> Array | None:
        return None if index == self.output else random_values(self.layouts[index], random)

    def compare(self, given: Sequence[Array], got: Array, exhaustive: bool) -> Comparison:
        eps, smallest = float_limits(got.dtype)
        bad = np.zeros(got.shape, bool)

        def expected(part: slice) -> Array:
            values: Array = given[0][0, 0, part].astype(np.float64) + given[1][0, 0, part].astype(np.float64)
            return values

        def judge(part: slice) -> float:
            value = expected(part)
            with np.errstate(all="ignore"):
                error = np.abs(got[0, 0, part].astype(np.float64) - value)
                error /= eps * np.abs(value) + smallest
            bad[0, 0, part] = ~(error <= LIMIT)
            return float(np.nan_to_num(error.max(), nan=math.inf))

        worst = max(over_slices(judge, self.shape[0], SLICE), default=0.0)
        if worst <= LIMIT:
            return Comparison(worst, LIMIT)
        first = int(bad.argmax())
        return Comparison(worst, LIMIT, bad, expected(slice(first, first + 1)).item())


OP = Add
