"""The ops of a language model."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from harness.api.arrays import DeviceArray, bytes_of, common_context
from harness.api.calls import Operand, element, extra_operand, operand, require_out, run
from harness.api.choosing import DeviceName, Parameters, RungName, chosen, request
from harness.api.weights import Weights, home_of, planes_of, planes_on, quantize
from harness.arrays.precision import FLOATS, PRECISIONS
from harness.errors import BadInput
from harness.ops import op_named
from harness.ops.linear.problem import Linear
from harness.ops.problem import Problem, Shape
from harness.ops.rope import Rope
from harness.runtime.vulkan.context import context_for
from harness.runtime.vulkan.job import Schedule

NO_BIAS = np.empty(0, np.float32)


@functools.lru_cache(maxsize=1024)
def _problem(op: str, shape: Shape, dtype: str, **options: Any) -> Problem:
    problem: Problem = op_named(op).create(shape, PRECISIONS[dtype], options)
    return problem


def _weights(w: Any) -> Weights:
    if isinstance(w, Weights):
        return w
    if getattr(w, "dtype", None) != np.float16:
        raise TypeError("w must come from quantize or from_gguf, or be a float16 matrix")
    return quantize(w, "f16")


def linear(
    x: ArrayLike,
    w: Any,
    bias: ArrayLike | None = None,
    *,
    gate: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    rung: RungName = "auto",
    device: DeviceName = None,
    out: Operand | None = None,
    parameters: Parameters = None,
) -> Any:
    """Returns `residual + silu(gate) * (x @ w.T + bias)` in float32.

    `x` is [M, K], in float16 or float32. `w` is [N, K], from `quantize` or `from_gguf`. `gate` and `residual` are
    [M, N]. On a GPU, "auto" may round both to float16, or `x` to bytes. The rest works as in `gemm`.
    """
    tokens, is_plain = operand("x", x), isinstance(w, DeviceArray) and w.dtype == np.float16 and w.ndim == 2
    weights = w if is_plain else _weights(w)
    if (kind := element("x", tokens)) not in ("f16", "f32"):
        raise TypeError(f"x is {tokens.dtype}; it must be float16 or float32")
    if tokens.ndim != 2 or tokens.shape[1] != weights.shape[1]:
        raise ValueError(f"x has the shape {tokens.shape}; it must be [M, {weights.shape[1]}], as w is {weights.shape}")
    shape = (tokens.shape[0], weights.shape[0])
    added = None if bias is None else extra_operand("bias", bias, [shape[1:]])
    gates, old = (
        None if v is None else extra_operand(k, v, [shape]) for k, v in (("gate", gate), ("residual", residual))
    )
    require_out(out, (tokens, added, gates, old), shape)

    context, home = common_context((tokens, added, gates, old, out, w)), None if is_plain else home_of(weights)
    if context and home and context is not home:
        raise BadInput(f"the arrays are on two devices: {context.info.name} and {home.info.name}")
    if home and isinstance(out, np.ndarray):
        raise TypeError("out must be a DeviceArray, since w is on the device")
    context = context or home
    options = {"bias": added is not None, "gate": gates is not None, "residual": old is not None}
    options["narrow"] = context is not None and out is not None and element("out", out) == "f16" and old is None
    dtype = "f16" if is_plain else weights.dtype
    problem = _problem(Linear.op, (*shape, weights.shape[1]), dtype, activations=kind, **options)
    _, plan = chosen(problem, request(rung, device, parameters, context))
    if plan.problem.precision != problem.precision:
        raise TypeError(f"{rung} does not take weights in {dtype}")

    others = [NO_BIAS if added is None else added, gates][: len(problem.layouts) - 3]
    if not isinstance(plan.kernel, Schedule):
        return run(plan, (tokens, planes_of(weights), old, *others), shape, "f32", out, None)
    place = context or context_for(plan.kernel.device)
    planes = bytes_of(w) if is_plain else DeviceArray(planes_on(weights, place))
    result = run(plan, (tokens, planes, old, *others), shape, "f32", out if context else None, place)
    if context or out is None:
        return result if context else result.numpy()
    assert isinstance(out, np.ndarray)
    np.copyto(out, result.numpy(), casting="unsafe")
    return out


def rope(
    qkv: DeviceArray,
    turns: DeviceArray,
    position: DeviceArray,
    store: DeviceArray,
    *,
    heads: int,
    kv_heads: int,
    capacity: int,
    interleaved: bool = False,
    rung: RungName = "auto",
) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    """Turns queries and keys, adds the keys and values to a cache, and returns q, k and v as `attention` takes them.

    `qkv` is [M, (heads + 2 * kv_heads) * D]. `turns` is [M, D]: a cosine and a sine for each pair. `position` holds one
    int32, the first token's place. `store` is at least 2 * kv_heads * capacity + heads * M rows of D, in float16 or
    float32, and keeps the cache; the results are views of it. All are DeviceArrays.
    """
    if not all(isinstance(each, DeviceArray) for each in (qkv, turns, position, store)):
        raise TypeError("rope takes DeviceArrays, since its cache stays on the device")
    if qkv.ndim != 2 or store.ndim != 2 or element("store", store) not in FLOATS:
        raise ValueError("qkv and store must be matrices of floats")
    m, d, cached = len(qkv), store.shape[1], kv_heads * capacity
    options = {"heads": heads, "kv_heads": kv_heads, "interleaved": bool(interleaved)}
    problem = _problem(Rope.op, (m, capacity, d), element("store", store), **options)
    used = store[: 2 * cached + heads * m]
    for array, layout in zip((qkv, turns, position, used), problem.layouts, strict=True):
        wanted = (1,) if array is position else (layout.rows, layout.cols)
        extra_operand(layout.name.lower(), array, [wanted], integer=array is position)
    context = common_context((qkv, turns, position, store))
    _, plan = chosen(problem, request(rung, None, None, context))
    run(plan, (qkv, turns, position, used), used.shape, element("store", store), used, context)
    keys, values = (used[start : start + cached].reshape(1, kv_heads, capacity, d) for start in (0, cached))
    return used[2 * cached :].reshape(1, heads, m, d), keys, values
