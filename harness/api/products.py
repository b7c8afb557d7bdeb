"""Matrix products."""

import functools
import math
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from harness.api.arrays import DeviceArray, common_context, resident_of
from harness.api.calls import Operand, element, extra_operand, operand, precision_for, real, require_out, run
from harness.api.choosing import DeviceName, Parameters, RungName, chosen, request
from harness.ops import op_named
from harness.ops.gemm.problem import Gemm
from harness.ops.problem import Shape


class _Matrix(NamedTuple):
    shape: Shape
    element: str
    transposed: bool
    is_kept: bool = False  # it was put on the device to stay, and is not the result of a call


def _described(name: str, array: Operand) -> _Matrix:
    if isinstance(array, DeviceArray):
        memory, view = resident_of(array)
        return _Matrix(view.shape, view.element, view.is_transposed, not memory.allocation.reusable)
    by_columns = array.ndim > 1 and abs(array.strides[-2]) == array.itemsize != abs(array.strides[-1])
    return _Matrix(array.shape, element(name, array), by_columns and min(array.shape[-2:]) > 1)


@functools.lru_cache(maxsize=1024)
def _problem(
    a: _Matrix,
    b: _Matrix,
    alpha: float = 1.0,
    beta: float = 0.0,
    bias: bool = False,
    activation: str = "none",
    f16_sums: bool = False,
) -> Gemm:
    for name, matrix in (("a", a), ("b", b)):
        if len(matrix.shape) not in (2, 3):
            raise ValueError(f"{name} has the shape {matrix.shape}; it must be a matrix, or a 3-D batch of them")
    (m, k), (rows_b, n) = a.shape[-2:], b.shape[-2:]
    if k != rows_b:
        raise ValueError(f"cannot multiply {a.shape} by {b.shape}: a has {k} columns, and b has {rows_b} rows")
    count_a, count_b = (math.prod(x.shape[:-2]) for x in (a, b))
    if count_a != count_b and 1 not in (count_a, count_b):
        raise ValueError(f"a is a batch of {count_a}, and b of {count_b}; they must be equal, or one must be 1")
    batch = count_b if count_a == 1 else count_a
    layout = {"trans_a": a.transposed, "trans_b": b.transposed, "batch": batch, "shared_b": count_b == 1 != batch}
    epilogue = {
        "alpha": alpha,
        "beta": beta,
        "bias": bias,
        "activation": activation,
        "f16_sums": f16_sums,
        "constant_b": b.is_kept,
    }
    problem: Gemm = op_named(Gemm.op).create((m, n, k), precision_for(a=a.element, b=b.element), layout | epilogue)
    return problem


def activation_named(activation: str | None) -> str:
    if not isinstance(activation, str | None):
        raise TypeError(f"activation must be 'relu', 'gelu' or None, not {type(activation).__name__}")
    return "none" if activation is None else activation


def gemm(
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike | None = None,
    *,
    alpha: float = 1,
    beta: float = 0,
    rung: RungName = "auto",
    bias: ArrayLike | None = None,
    activation: str | None = "none",
    f16_sums: bool = False,
    device: DeviceName = None,
    out: Operand | None = None,
    parameters: Parameters = None,
) -> Any:
    """Returns `activation(alpha * a @ b + beta * c + bias)`. No argument but `out` is changed.

    `a` is [M, K] and `b` is [K, N]; either may be a 3-D batch, and may have any strides. `c` has the
    result's shape, and is not read when `beta` is 0. `bias` has N values; `activation` is none, relu or gelu.

    `rung` is a name, a path to a rung's file, or "auto". A named rung rounds its inputs to its own type if
    it does not take theirs; "auto" never loses precision. The result has the type of the sums: float64
    from float64, int32 from 8-bit integers, and otherwise float32. `f16_sums` lets float16
    inputs be summed in float16 on the way, which some cards do at twice the rate.

    With a DeviceArray among the arguments, the result is one. `out` takes the result in place of a new array, and
    may have another float type. `parameters` sets the rung's constants, as `--set` does.

    Raises TypeError for a wrong type, ValueError for a wrong shape or a rung that cannot run here, and
    RuntimeError if the device fails.
    """
    left, right = operand("a", a), operand("b", b)
    scalars = real("alpha", alpha), real("beta", beta)
    problem = _problem(
        _described("a", left),
        _described("b", right),
        *scalars,
        bias is not None,
        activation_named(activation),
        bool(f16_sums),
    )
    plane, precision = problem.shape[:2], problem.precision
    shape = (problem.batch, *plane) if 3 in (left.ndim, right.ndim) else plane
    if c is None and beta:
        raise ValueError("beta is not 0, so c is needed")
    old = None if c is None else extra_operand("c", c, (shape, plane), precision.is_integer)
    added = None if bias is None else extra_operand("bias", bias, (plane[1:],), precision.is_integer)
    require_out(out, (left, right, old, added), shape, precision.is_integer)
    context = common_context((left, right, old, added, out))
    narrow = out is not None and not beta and element("out", out) == precision.a != precision.sum
    _, plan = chosen(problem, request(rung, device, parameters, context), narrow)
    result_type = "s32" if precision.is_integer else plan.problem.precision.sum
    return run(plan, (left, right, old if problem.reads_output else None, added), shape, result_type, out, context)


def choose_rung(a: ArrayLike, b: ArrayLike, *, device: DeviceName = None) -> str:
    """The name of the rung that `gemm(a, b)` would use."""
    problem = _problem(_described("a", operand("a", a)), _described("b", operand("b", b)))
    return chosen(problem, request("auto", device, None, common_context((a, b))))[0].name
