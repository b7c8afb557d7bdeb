"""RMS norm: each of M rows of N is scaled to a mean square of one, and then multiplied by the gains."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from harness.arrays.layout import Layout
from harness.arrays.precision import Array, conversion_macros
from harness.ops import norm
from harness.ops.op import Op
from harness.ops.oracle import Comparison, Oracle, judge_cells, rounding_unit
from harness.ops.problem import interface_for
from harness.runtime.interface import Interface


@dataclass(frozen=True)
class RmsNorm(norm.Norm):
    op: ClassVar[str] = "rms_norm"

    def lay_out(self) -> tuple[Layout, ...]:
        return super().lay_out()[:3]

    @property
    def flops(self) -> int:
        return super().flops // 2


def _interface(problem: RmsNorm) -> Interface:
    source, target = problem.layouts[:2]
    push = struct.pack("4If", *problem.shape, source.pitch, target.pitch, problem.epsilon)
    return interface_for(problem, bindings=3, push=push, macros=conversion_macros(source.element, target.element))


class RmsNormOracle(Oracle[RmsNorm]):
    def compare(self, given: Sequence[Array], got: Array, exhaustive: bool) -> Comparison:
        if not got.size:
            return Comparison(0, norm.LIMIT)
        rows = given[0].astype(np.float64)
        exact = rows / np.sqrt((rows * rows).mean(axis=2, keepdims=True) + self.problem.epsilon) * given[2]
        unit = norm.SUM_WEIGHT * 2.0**-23 * np.abs(exact) + rounding_unit(exact, got.dtype)
        return judge_cells(got, exact, unit, norm.LIMIT)


OP = Op(
    RmsNorm,
    _interface,
    RmsNormOracle,
    default_sizes=norm.OP.default_sizes,
    check_suites=norm.OP.check_suites,
    is_bandwidth=lambda options: True,
)
