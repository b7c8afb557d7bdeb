"""Layer norm: each of M rows of N is centred, scaled to a variance of one, then multiplied and shifted."""

import itertools
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from harness.arrays.layout import Layout, ceil_div
from harness.arrays.precision import FLOATS, Array, Precision, conversion_macros
from harness.errors import BadInput, require_known
from harness.ops.op import Cases, Edges, Op
from harness.ops.oracle import Comparison, Oracle, judge_cells, rounding_unit
from harness.ops.problem import Problem, interface_for
from harness.runtime.interface import Interface

NORM_EPSILON = 1e-5
LIMIT = 1.0
SUM_WEIGHT = 16  # eps, as gemm allows a sum


@dataclass(frozen=True)
class Norm(Problem):
    op: ClassVar[str] = "norm"
    axes: ClassVar[tuple[str, ...]] = ("M", "N")
    output: ClassVar[int] = 1

    epsilon: float = NORM_EPSILON
    target_type: str = ""  # the input's if not given

    def validate(self) -> None:
        if not float(np.finfo(np.float32).tiny) <= self.epsilon <= float(np.finfo(np.float32).max):
            raise BadInput(f"epsilon is {self.epsilon}; it must be positive and finite in f32")
        require_known("target type", [self.target_type or self.precision.a], FLOATS)

    def lay_out(self) -> tuple[Layout, ...]:
        m, n = self.shape
        return (
            Layout("X", self.precision.a, 1, m, n),
            Layout("Y", self.target_type or self.precision.a, 1, m, n),
            Layout("gain", "f32", 1, 1, n),
            Layout("shift", "f32", 1, 1, n),
        )

    @property
    def flops(self) -> int:
        return 8 * math.prod(self.shape)


def _interface(problem: Norm) -> Interface:
    source, target = problem.layouts[:2]
    return interface_for(
        problem,
        bindings=4,
        push=struct.pack("4If", *problem.shape, source.pitch, target.pitch, problem.epsilon),
        macros=conversion_macros(source.element, target.element),
        depth=ceil_div(problem.shape[1], 128),
    )


def normalised(rows: Array, weights: Array, epsilon: float) -> Array:
    """`weights` holds the gains, then the shifts."""
    centred = rows - rows.mean(axis=-1, keepdims=True)
    result: Array = centred / np.sqrt(centred.var(axis=-1, keepdims=True) + epsilon) * weights[0] + weights[1]
    return result


class NormOracle(Oracle[Norm]):
    def compare(self, given: Sequence[Array], got: Array, exhaustive: bool) -> Comparison:
        """The mean is off by a few eps of the row's values, and that counts in units of its deviation."""
        if not got.size:
            return Comparison(0, LIMIT)
        rows, weights = given[0].astype(np.float64), np.concatenate(given[2:]).astype(np.float64)
        exact = normalised(rows, weights, self.problem.epsilon)
        deviation = np.sqrt(rows.var(axis=2, keepdims=True) + self.problem.epsilon)
        gain, shift = np.abs(weights)
        size = (np.abs(rows) + np.abs(rows).mean(axis=2, keepdims=True)) / deviation * gain + shift
        return judge_cells(got, exact, SUM_WEIGHT * 2.0**-23 * size + rounding_unit(exact, got.dtype), LIMIT)


def _edge_cases(precision: Precision, edges: Edges) -> Cases:
    for n, target in itertools.product((0, 1, 2, 3, 4, 5, 511, 512, 513, 4099), ("", "f32", "f16")):
        yield (3, n), {"target_type": target}
    yield (0, 5), {}
    yield (5, 9), {"max_groups": 2, "epsilon": 0.5}


OP = Op(
    Norm,
    _interface,
    NormOracle,
    default_sizes={"gpu": ["2048x4096", "8192"], "software": ["256"]},
    check_suites={"edges": _edge_cases},
    is_bandwidth=lambda options: True,
)
