"""Instructions whose result depends only on their own thread's operands.

Each function takes the result's type and the operands. Its result is then converted to that type.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from harness.arrays.precision import Array
from harness.simulator.datatypes import Type, Value, each_array

Operation = Callable[..., Value]


def signed(x: Array) -> Array:
    return x if x.dtype.kind == "i" else x.view(f"i{x.itemsize}")


def unsigned(x: Array) -> Array:
    return x if x.dtype.kind == "u" else x.view(f"u{x.itemsize}")


def wide(x: Array) -> Array:
    """A float that NumPy can do everything with."""
    return x if x.itemsize >= 4 else x.astype(np.float32)


def plain(function: Operation) -> Operation:
    return lambda kind, *operands: function(*operands)


def on(view: Callable[[Array], Array], function: Operation) -> Operation:
    return lambda kind, *operands: function(*map(view, operands))


def reinterpreted(x: Array, dtype: Any, shape: tuple[int, ...]) -> Value:
    """The same bits in each thread, as other numbers."""
    if x.shape[:-1] == shape:
        return x.view(dtype)
    threads = x.shape[-1]
    return np.ascontiguousarray(x.reshape(-1, threads).T).view(dtype).T.reshape(*shape, threads)


def stacked(parts: list[Array]) -> Array:
    """A vector, from numbers and shorter vectors."""
    threads = max(each.shape[-1] for each in parts)
    return np.concatenate([np.broadcast_to(each, (each.size // each.shape[-1], threads)) for each in parts])


def construct(kind: Type, *parts: Value) -> Value:
    if kind.members:
        return list(parts)
    if kind.kind == "Vector":
        return stacked(list(parts))
    if kind.kind == "Fragment":
        return np.broadcast_to(parts[0], (kind.count, len(parts[0])))
    return each_array(lambda *alike: np.stack(np.broadcast_arrays(*alike)), *parts)


def extract(kind: Type, whole: Value, *path: int) -> Value:
    """Here `kind` is the type of the whole."""
    for index in path:
        whole = whole[index] if kind.members else each_array(lambda array, at=index: array[at], whole)
        kind = kind.members[index] if kind.members else kind.part
    return whole


def _insert(kind: Type, part: Value, whole: Value, *path: int) -> Value:
    if not path:
        return part
    parts = [extract(kind, whole, index) for index in range(len(kind.members) or kind.count)]
    parts[path[0]] = _insert(kind.members[path[0]] if kind.members else kind.part, part, parts[path[0]], *path[1:])
    return stacked(parts) if kind.kind == "Fragment" else construct(kind, *parts)


def _shuffle(kind: Type, first: Array, second: Array, *picks: int) -> Value:
    both = first if first is second else stacked([first, second])
    return both[[pick % len(both) for pick in picks]]


def _picked(vector: Array, index: Array) -> Value:
    return np.arange(len(vector))[:, None] == index


def _bits(x: Array) -> int:
    return 8 * x.itemsize


def _field(base: Array, offset: Array, count: Array) -> Value:
    """Moved to the top and back, so that a signed one is extended."""
    spare = (_bits(base) - count).astype(base.dtype)
    return np.where(count == 0, 0, base << (spare - offset.astype(base.dtype)) >> spare)


def _insert_field(base: Array, insert: Array, offset: Array, count: Array) -> Array:
    ones = np.full(1, -1).astype(base.dtype)
    mask = ~(ones << count.astype(base.dtype)) << offset.astype(base.dtype)
    result: Array = base & ~mask | insert << offset.astype(base.dtype) & mask
    return result


def _reverse(x: Array) -> Value:
    return np.bitwise_or.reduce([(x >> bit & 1) << (_bits(x) - 1 - bit) for bit in range(_bits(x))])


def _two_words(view: Callable[[Array], Array], dtype: Any, function: Operation, sign: int = 1) -> Operation:
    """The low and the high word of a result."""

    def operation(kind: Type, a: Array, b: Array) -> Value:
        whole = function(view(a).astype(dtype), view(b).astype(dtype))
        return [whole.astype(a.dtype), (sign * (whole >> _bits(a))).astype(a.dtype)]

    return operation


def _integer_dot(first: Callable[[Array], Array], second: Callable[[Array], Array], adds: bool) -> Operation:
    def operation(kind: Type, a: Array, b: Array, *rest: Any) -> Value:
        if a.ndim == 1:
            a, b = (reinterpreted(each, np.uint8, (4,)) for each in (a, b))
        total = (first(a).astype(np.int64) * second(b).astype(np.int64)).sum(axis=0)
        limits = np.iinfo(kind.dtype)
        return np.clip(total + rest[0], limits.min, limits.max) if adds else total

    return operation


def _product(subscripts: str) -> Operation:
    return on(wide, lambda a, b: np.einsum(subscripts, a, b))


def _unordered(test: Operation) -> Operation:
    return lambda a, b: test(a, b) | np.isnan(a) | np.isnan(b)


COMPARISONS = {
    "LessThan": np.less,
    "LessThanEqual": np.less_equal,
    "GreaterThan": np.greater,
    "GreaterThanEqual": np.greater_equal,
}
FLOAT_COMPARISONS: dict[str, Operation] = {**COMPARISONS, "Equal": np.equal, "NotEqual": lambda a, b: (a < b) | (a > b)}
INTEGER_DOTS = {"SDot": (signed, signed), "UDot": (unsigned, unsigned), "SUDot": (signed, unsigned)}

OPERATIONS: dict[str, Operation] = {
    **{f"U{name}": on(unsigned, test) for name, test in COMPARISONS.items()},
    **{f"S{name}": on(signed, test) for name, test in COMPARISONS.items()},
    **{f"FOrd{name}": plain(test) for name, test in FLOAT_COMPARISONS.items()},
    **{f"FUnord{name}": plain(_unordered(test)) for name, test in FLOAT_COMPARISONS.items()},
    **{name: _integer_dot(*views, adds=False) for name, views in INTEGER_DOTS.items()},
    **{f"{name}AccSat": _integer_dot(*views, adds=True) for name, views in INTEGER_DOTS.items()},
    "IEqual": on(unsigned, np.equal),
    "INotEqual": on(unsigned, np.not_equal),
    "IAdd": on(unsigned, np.add),
    "ISub": on(unsigned, np.subtract),
    "IMul": on(unsigned, np.multiply),
    "UDiv": on(unsigned, np.floor_divide),
    "UMod": on(unsigned, np.remainder),
    "SDiv": on(signed, lambda a, b: (a - np.fmod(a, b)) // b),
    "SRem": on(signed, np.fmod),
    "SMod": on(signed, np.remainder),
    "SNegate": on(signed, np.negative),
    "IAddCarry": _two_words(unsigned, np.int64, np.add),
    "ISubBorrow": _two_words(unsigned, np.int64, np.subtract, sign=-1),
    "UMulExtended": _two_words(unsigned, np.uint64, np.multiply),
    "SMulExtended": _two_words(signed, np.int64, np.multiply),
    "ShiftLeftLogical": on(unsigned, lambda a, b: a << b.astype(a.dtype)),
    "ShiftRightLogical": on(unsigned, lambda a, b: a >> b.astype(a.dtype)),
    "ShiftRightArithmetic": on(signed, lambda a, b: a >> b.astype(a.dtype)),
    "BitwiseAnd": on(unsigned, np.bitwise_and),
    "BitwiseOr": on(unsigned, np.bitwise_or),
    "BitwiseXor": on(unsigned, np.bitwise_xor),
    "Not": plain(np.invert),
    "BitCount": on(unsigned, np.bitwise_count),
    "BitReverse": on(unsigned, _reverse),
    "BitFieldUExtract": on(unsigned, _field),
    "BitFieldSExtract": on(signed, _field),
    "BitFieldInsert": on(unsigned, _insert_field),
    "FAdd": plain(np.add),
    "FSub": plain(np.subtract),
    "FDiv": plain(np.divide),
    "FRem": plain(np.fmod),
    "FMod": plain(np.remainder),
    "FNegate": plain(np.negative),
    **dict.fromkeys(("FMul", "VectorTimesScalar", "MatrixTimesScalar"), plain(np.multiply)),
    "IsNan": plain(np.isnan),
    "IsInf": plain(np.isinf),
    "Dot": _product("i...,i...->..."),
    "MatrixTimesVector": _product("cr...,c...->r..."),
    "VectorTimesMatrix": _product("r...,cr...->c..."),
    "MatrixTimesMatrix": _product("kr...,ck...->cr..."),
    "OuterProduct": _product("r...,c...->cr..."),
    "Transpose": plain(lambda matrix: matrix.swapaxes(0, 1)),
    "LogicalAnd": plain(np.logical_and),
    "LogicalOr": plain(np.logical_or),
    "LogicalNot": plain(np.logical_not),
    "LogicalEqual": plain(np.equal),
    "LogicalNotEqual": plain(np.not_equal),
    "Any": plain(lambda flags: flags.any(axis=0)),
    "All": plain(lambda flags: flags.all(axis=0)),
    "Select": lambda kind, test, *choices: each_array(lambda a, b: np.where(test, a, b), *choices),
    **dict.fromkeys(("CopyObject", "CopyLogical", "ConvertUToPtr", "ConvertPtrToU"), plain(lambda x: x)),
    **dict.fromkeys(("FConvert", "ConvertFToS", "ConvertFToU"), on(wide, lambda x: x)),
    **dict.fromkeys(("UConvert", "ConvertUToF"), plain(unsigned)),
    **dict.fromkeys(("SConvert", "ConvertSToF"), plain(signed)),
    "QuantizeToF16": plain(lambda x: x.astype(np.float16)),
    "Bitcast": lambda kind, x: reinterpreted(x, kind.dtype, kind.shape),
    **dict.fromkeys(("CompositeConstruct", "ConstantComposite", "SpecConstantComposite"), construct),
    **{
        f"{name}ReplicateEXT": lambda kind, part: construct(kind, *[part] * (kind.count or len(kind.members)))
        for name in ("CompositeConstruct", "ConstantComposite", "SpecConstantComposite")
    },
    "CompositeInsert": _insert,
    "VectorShuffle": _shuffle,
    "VectorExtractDynamic": plain(lambda vector, index: np.where(_picked(vector, index), vector, 0).sum(axis=0)),
    "VectorInsertDynamic": plain(lambda vector, part, index: np.where(_picked(vector, index), part, vector)),
    **dict.fromkeys(("Undef", "ConstantNull"), Type.zeros),
}
