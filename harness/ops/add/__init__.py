"""C = A + B, for vectors."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from harness.arrays.layout import Layout, ceil_div
from harness.arrays.precision import Array, Precision, float_limits
from harness.errors import Unavailable
from harness.ops.op import Cases, Edges, Op
from harness.ops.oracle import Comparison, Oracle
from harness.ops.problem import Problem, interface_for
from harness.runtime.interface import Interface
from harness.system.parallel import over_slices

LIMIT = 1.0  # one rounding, which Vulkan allows to go either way
SLICE = 1 << 18


@dataclass(frozen=True)
class Add(Problem):
    op: ClassVar[str] = "add"
    axes: ClassVar[tuple[str, ...]] = ("N",)
    output: ClassVar[int] = 2

    def validate(self) -> None:
        if self.precision.is_integer:
            raise Unavailable("add takes floating-point types")

    def lay_out(self) -> tuple[Layout, ...]:
        return tuple(Layout(name, self.precision.a, 1, 1, self.shape[0]) for name in "ABC")

    @property
    def flops(self) -> int:
        return self.shape[0]


def _interface(problem: Add) -> Interface:
    (size,) = problem.shape
    return interface_for(
        problem,
        bindings=3,
        push=struct.pack("I", size),
        c_arguments=struct.pack("q", size),
        grid=lambda tile: (ceil_div(size, math.prod(tile)), 1, 1),
    )


class AddOracle(Oracle[Add]):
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

        worst = max(over_slices(judge, self.problem.shape[0], SLICE), default=0.0)
        if worst <= LIMIT:
            return Comparison(worst, LIMIT)
        first = int(bad.argmax())
        return Comparison(worst, LIMIT, bad, expected(slice(first, first + 1)).item())


def _edge_cases(precision: Precision, edges: Edges) -> Cases:
    sizes = {*range(35), 65537, 1000003, *(n for t in edges[0] for n in (t - 1, t, t + 1, 2 * t + 1))}
    yield from (((size,), {}) for size in sorted(sizes))
    yield (100003,), {"max_groups": 7}


OP = Op(
    Add,
    _interface,
    AddOracle,
    default_sizes={
        "gpu": [f"2^{power}" for power in range(10, 29, 2)],
        "software": [f"2^{power}" for power in range(10, 23, 4)],
    },
    check_suites={"edges": _edge_cases},
    is_bandwidth=lambda options: True,
)
