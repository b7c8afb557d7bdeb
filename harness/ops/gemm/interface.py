"""What a gemm kernel is told."""

import struct
from collections.abc import Sequence

import numpy as np

from harness.arrays.layout import ceil_div
from harness.arrays.precision import dtype_of
from harness.errors import BadInput
from harness.ops.gemm.problem import ACTIVATIONS, Gemm
from harness.ops.problem import interface_for
from harness.runtime.interface import Grid, Interface


def interface(problem: Gemm) -> Interface:
    (m, n, _), (a, b, c) = problem.shape, problem.layouts[:3]

    def grid(tile: Sequence[int]) -> Grid:
        if len(tile) != 2:
            raise BadInput("a gemm rung's tile has two entries: the rows and the columns of C")
        return ceil_div(n, tile[1]), ceil_div(m, tile[0]), problem.batch

    sizes = (m, n, problem.depth)
    scalars = np.array(problem.scalars, dtype_of(problem.precision.sum)).tobytes()
    return interface_for(
        problem,
        bindings=4,
        sizes={"K": problem.depth, "BATCH": problem.batch},
        options=dict(zip(("alpha", "beta"), problem.scalars, strict=True)),
        facts={"BATCH_B": b.batch},
        push=struct.pack("9I", *sizes, a.pitch, b.pitch, c.pitch, a.stride, b.stride, c.stride) + scalars,
        c_arguments=struct.pack("12q2d", *sizes, problem.batch, *a.steps, *b.steps, *c.steps[:2], *problem.scalars),
        switches={
            "TRANS_A": problem.trans_a,
            "TRANS_B": problem.trans_b,
            "BIAS": problem.bias,
            "ACTIVATION": ACTIVATIONS.index(problem.activation),
            "NARROW": problem.narrow,
            "F16_SUMS": problem.f16_sums,
        },
        macros=("SUMS_f16",) if problem.f16_sums else (),
        constant_b=problem.constant_b,
        grid=grid,
        depth=problem.depth,
        variant=tuple(f"{x.name}^T" for x in (a, b) if x.transposed),
        epilogue=problem.epilogue,
    )
