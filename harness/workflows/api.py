"""NumPy in, a new array out."""

import logging
import numbers
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from harness.backends.base import Plan
from harness.backends.machine import Machine
from harness.definitions.ops.add import Add
from harness.definitions.ops.attention import MASK_AXES, Attention
from harness.definitions.ops.gemm import Gemm
from harness.definitions.precision import NUMPY_NAMES, PRECISIONS, Array, Precision, dtype_of
from harness.definitions.problem import Problem
from harness.definitions.rungs import Rung
from harness.definitions.store import read_rows
from harness.workflows import frames
from harness.workflows.choice import choose, is_auto

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("harness")

RungName = str | os.PathLike[str]
FLOATS = ("f16", "bf16", "f32", "f64")


def _element(name: str, array: Array) -> str:
    for element, numpy_name in NUMPY_NAMES.items():
        if array.dtype.name == numpy_name:
            return element
    raise TypeError(f"{name} has the type {array.dtype}; use float16, bfloat16, float32, float64, or 8-bit integers")


def _precision(**arrays: Array) -> Precision:
    """The narrowest that holds all the arrays."""
    elements = [_element(name, array) for name, array in arrays.items()]
    for each in PRECISIONS.values():
        if [each.a, *[each.b] * (len(elements) - 1)] == elements:
            return each
    if set(elements) <= set(FLOATS):
        return PRECISIONS["f64" if "f64" in elements else "f32"]
    given = " and ".join(f"{name} is {array.dtype}" for name, array in arrays.items())
    raise TypeError(f"{given}; use floats throughout, or uint8 or int8 with int8")


def _real(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    return float(value)


def _choose(problem: Problem, rung: RungName, device: int | str | None) -> tuple[Rung, Plan]:
    if not isinstance(rung, str | os.PathLike):
        raise TypeError(f"rung must be a name or a path, not {type(rung).__name__}")
    chosen, plan = choose(problem, os.fspath(rung), Machine(None if device is None else str(device)))
    log.info("%s on %s%s: %s", chosen.name, plan.device.name, ", tuned" * plan.tuned, plan.parameters)
    return chosen, plan


def execute(plan: Plan, values: Sequence[Array | None]) -> Array:
    problem = plan.problem
    buffers = [
        layout.pack(each, output=index == problem.output)
        for index, (layout, each) in enumerate(zip(problem.layouts, values, strict=False))
    ]
    with plan.load(buffers) as job:
        job.run()
        return problem.layouts[problem.output].view(job.read(problem.output)).copy()


def _is_transposed(matrix: Array) -> bool:
    return min(matrix.shape[-2:]) > 1 and abs(matrix.strides[-2]) == matrix.itemsize != abs(matrix.strides[-1])


def _gemm_problem(a: Array, b: Array, **options: Any) -> Gemm:
    for name, array in (("a", a), ("b", b)):
        _element(name, array)
        if array.ndim not in (2, 3):
            raise ValueError(f"{name} has the shape {array.shape}; it must be a matrix, or a 3-D batch of them")
    (m, k), (rows_b, n) = a.shape[-2:], b.shape[-2:]
    if k != rows_b:
        raise ValueError(f"cannot multiply {a.shape} by {b.shape}: a has {k} columns, and b has {rows_b} rows")
    count_a, count_b = (len(x) if x.ndim == 3 else 1 for x in (a, b))
    if count_a != count_b and 1 not in (count_a, count_b):
        raise ValueError(f"a is a batch of {count_a}, and b of {count_b}; they must be equal, or one must be 1")
    batch = count_b if count_a == 1 else count_a
    options |= {"trans_a": _is_transposed(a), "trans_b": _is_transposed(b), "batch": batch}
    return Gemm.create((m, n, k), _precision(a=a, b=b), options | {"shared_b": count_b == 1 != batch})


def _addend(name: str, values: ArrayLike, shapes: Sequence[tuple[int, ...]], precision: Precision) -> Array:
    array = np.asarray(values)
    if _element(name, array) not in (("s32",) if precision.is_integer else FLOATS):
        raise TypeError(f"{name} is {array.dtype}; it must be {'int32' if precision.is_integer else 'a float'} here")
    if array.shape not in shapes:
        raise ValueError(f"{name} has the shape {array.shape}; it must be {shapes[0]}")
    return array


def gemm(
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike | None = None,
    *,
    alpha: float = 1,
    beta: float = 0,
    rung: RungName = "auto",
    bias: ArrayLike | None = None,
    activation: str = "none",
    device: int | str | None = None,
) -> Array:
    """Returns `activation(alpha * a @ b + beta * c + bias)` as a new array. No argument is changed.

    `a` is [M, K] and `b` is [K, N]; either may be a 3-D batch, and may have any strides. `c` has the
    result's shape, and is not read when `beta` is 0. `bias` has N values; `activation` is none, relu or gelu.

    `rung` is a name, a path to a rung's file, or "auto". A named rung rounds its inputs to its own type if
    it does not take theirs; "auto" never loses precision. The result has the type of the sums: float64
    from float64, int32 from 8-bit integers, and otherwise float32.

    Raises TypeError for a wrong type, ValueError for a wrong shape or a rung that cannot run here, and
    RuntimeError if the device fails.
    """
    a, b = np.asarray(a), np.asarray(b)
    scalars = {"alpha": _real("alpha", alpha), "beta": _real("beta", beta)}
    problem = _gemm_problem(a, b, **scalars, bias=bias is not None, activation=activation)
    plane = problem.shape[:2]
    shape = (problem.batch, *plane) if 3 in (a.ndim, b.ndim) else plane
    if c is None and beta:
        raise ValueError("beta is not 0, so c is needed")
    old = None if c is None else _addend("c", c, (shape, plane), problem.precision)
    added = None if bias is None else _addend("bias", bias, (plane[1:],), problem.precision)
    _, plan = _choose(problem, rung, device)
    result = execute(plan, (a, b, old if plan.problem.reads_output else None, added)).reshape(shape)
    return result.astype(np.int32, copy=False) if problem.precision.is_integer else result


def add(a: ArrayLike, b: ArrayLike, *, rung: RungName = "auto", device: int | str | None = None) -> Array:
    """Returns `a + b` as a new array, for floating-point arrays of one shape.

    A named rung rounds its inputs to its own type if it does not take theirs, and gives that type back.
    """
    a, b = np.asarray(a), np.asarray(b)
    if a.shape != b.shape:
        raise ValueError(f"cannot add {a.shape} and {b.shape}: the shapes must be equal")
    precision = _precision(a=a, b=b)
    if precision.is_integer:
        raise TypeError(f"add takes floats, but a is {a.dtype}")
    _, plan = _choose(Add.create((a.size,), precision, {}), rung, device)
    result = execute(plan, (a.reshape(-1), b.reshape(-1), None)).reshape(a.shape)
    return result.astype(dtype_of(precision.a), copy=False) if is_auto(rung) else result


def _mask(values: ArrayLike, full: tuple[int, ...]) -> tuple[Array, dict[str, Any]]:
    """As a batch of matrices that is no larger than it need be, with the options that describe it."""
    mask = np.asarray(values)
    if mask.dtype != bool and mask.dtype.name not in map(NUMPY_NAMES.get, FLOATS):
        raise TypeError(f"mask has the type {mask.dtype}; use booleans (True where a key is seen) or floats to add")
    try:
        whole = np.broadcast_to(mask, full)
    except ValueError:
        raise ValueError(f"mask has the shape {mask.shape}, which does not broadcast to {full}") from None
    own = whole[tuple(slice(None if stride else 1) for stride in whole.strides[:3])]
    axes = "".join(axis for axis, size in zip(MASK_AXES, own.shape, strict=False) if size != 1)
    options = {"mask": "bool" if mask.dtype == bool else "add", "mask_axes": axes or "n"}
    return _stacked(own), options


def _stacked(tensor: Array) -> Array:
    return tensor.reshape(tensor.shape[0] * tensor.shape[1], *tensor.shape[2:])


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    causal: bool = False,
    scale: float | None = None,
    rung: RungName = "auto",
    device: int | str | None = None,
) -> Array:
    """Returns `softmax(scale * q @ k.T + mask) @ v` for each head, as a new array of the shape of `q`.

    All are [batch, heads, length, dim], with dim up to 256. `k` and `v` have one shape, and may have fewer
    heads than `q`: neighbouring query heads then share one. `scale` is 1 / sqrt(dim) if not given.

    `mask` broadcasts to [batch, heads, queries, keys]. A boolean one is True where a key is seen, and a float
    one is added. `causal` aligns the last query with the last key. A query that sees no key gives zeros.

    A named rung rounds its inputs to its own type if it does not take theirs, and gives that type back.
    """
    q, k, v = np.asarray(q), np.asarray(k), np.asarray(v)
    for name, array in (("q", q), ("k", k), ("v", v)):
        if _element(name, array) not in FLOATS:
            raise TypeError(f"attention takes floats, but {name} is {array.dtype}")
        if array.ndim != 4:
            raise ValueError(f"{name} has the shape {array.shape}; it must be [batch, heads, length, dim]")
    batch, heads, queries, dim = q.shape
    if k.shape != v.shape or (k.shape[0], k.shape[3]) != (batch, dim):
        raise ValueError(f"q is {q.shape}, k {k.shape} and v {v.shape}; k and v must be equal, with q's batch and dim")
    if not isinstance(causal, bool | np.bool_):
        raise TypeError(f"causal must be True or False, not {type(causal).__name__}")
    masks, options = (None, {}) if mask is None else _mask(mask, (batch, heads, queries, k.shape[2]))
    options |= {"batch": batch, "heads": heads, "kv_heads": k.shape[1], "causal": bool(causal)}
    options["scale"] = None if scale is None else _real("scale", scale)
    precision = _precision(q=q, k=k, v=v)
    _, plan = _choose(Attention.create((queries, k.shape[2], dim), precision, options), rung, device)
    if masks is not None and masks.dtype == np.float64 != dtype_of(plan.problem.precision.sum):
        most = np.finfo(np.float32).max  # so that a finite mask stays finite
        masks = np.where(np.isinf(masks), masks, masks.clip(-most, most))
    result = execute(plan, (*map(_stacked, (q, k, v)), None, masks)).reshape(q.shape)
    return result.astype(dtype_of(precision.a), copy=False) if is_auto(rung) else result


def choose_rung(a: ArrayLike, b: ArrayLike, *, device: int | str | None = None) -> str:
    """The name of the rung that `gemm(a, b)` would use."""
    return _choose(_gemm_problem(np.asarray(a), np.asarray(b)), "auto", device)[0].name


def load_results(path: str | os.PathLike[str] = "results") -> "pd.DataFrame":
    """Every stored row under `path`, oldest first, with plain values in every column."""
    return frames.frame(read_rows(Path(path)))
