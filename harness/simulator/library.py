"""GLSL's built-in functions, by their names in the GLSL.std.450 instruction set."""

from typing import Any

import numpy as np

from harness.arrays.precision import Array
from harness.simulator.arithmetic import Operation, on, plain, reinterpreted, signed, unsigned, wide
from harness.simulator.datatypes import Type, Value


def _clamp(x: Array, low: Array, high: Array) -> Value:
    return np.fmin(np.fmax(x, low), high)


def _length(x: Array) -> Value:
    return np.sqrt((np.atleast_2d(x) ** 2).sum(axis=0))


def _smooth_step(low: Array, high: Array, x: Array) -> Value:
    share = np.clip((x - low) / (high - low), 0, 1)
    return share * share * (3 - 2 * share)


def _highest_bit(x: Array) -> Value:
    return np.frexp(np.where(x < 0, ~x, x).astype(np.float64))[1] - 1


def _pack_scaled(dtype: Any) -> Operation:
    most, least = np.iinfo(dtype).max, -1 if np.iinfo(dtype).min else 0
    return lambda kind, x: reinterpreted(np.rint(np.clip(x, least, 1) * most).astype(dtype), kind.dtype, ())


def _unpack_scaled(dtype: Any) -> Operation:
    return lambda kind, x: np.maximum(reinterpreted(x, dtype, kind.shape) / np.iinfo(dtype).max, -1)


def _pair(function: Operation) -> Operation:
    def operation(kind: Type, x: Array) -> Value:
        return [each.astype(member.dtype) for each, member in zip(function(wide(x)), kind.members, strict=True)]

    return operation


SCALED = {"Snorm4x8": np.int8, "Unorm4x8": np.uint8, "Snorm2x16": np.int16, "Unorm2x16": np.uint16}
SAME_NAME = "Trunc Floor Ceil Radians Degrees Sin Cos Tan Sinh Cosh Tanh Exp Log Exp2 Log2 Sqrt"
INVERSES = "Asin Acos Atan Asinh Acosh Atanh Atan2"
ON_FLOATS: dict[str, Operation] = {
    **{name: getattr(np, name.lower()) for name in SAME_NAME.split()},
    **{name: getattr(np, f"arc{name[1:]}") for name in INVERSES.split()},
    **dict.fromkeys(("Round", "RoundEven"), np.rint),
    **dict.fromkeys(("FMin", "NMin"), np.fmin),
    **dict.fromkeys(("FMax", "NMax"), np.fmax),
    **dict.fromkeys(("FClamp", "NClamp"), _clamp),
    "FAbs": np.abs,
    "FSign": np.sign,
    "Pow": np.power,
    "Fract": lambda x: x - np.floor(x),
    "InverseSqrt": lambda x: 1 / np.sqrt(x),
    "Fma": lambda a, b, c: a * b + c,
    "FMix": lambda a, b, share: a * (1 - share) + b * share,
    "Step": np.less_equal,
    "SmoothStep": _smooth_step,
    "Length": _length,
    "Distance": lambda a, b: _length(a - b),
    "Normalize": lambda x: x / _length(x),
    "Cross": lambda a, b: np.cross(a, b, axis=0),
}
ON_INTEGERS: dict[str, Operation] = {"Min": np.minimum, "Max": np.maximum, "Clamp": _clamp}

FUNCTIONS: dict[str, Operation] = {
    **{name: on(wide, function) for name, function in ON_FLOATS.items()},
    **{f"U{name}": on(unsigned, function) for name, function in ON_INTEGERS.items()},
    **{f"S{name}": on(signed, function) for name, function in ON_INTEGERS.items()},
    **{f"Pack{name}": _pack_scaled(dtype) for name, dtype in SCALED.items()},
    **{f"Unpack{name}": _unpack_scaled(dtype) for name, dtype in SCALED.items()},
    **dict.fromkeys(("PackDouble2x32", "UnpackDouble2x32"), lambda kind, x: reinterpreted(x, kind.dtype, kind.shape)),
    "PackHalf2x16": plain(lambda x: reinterpreted(x.astype(np.float16), np.uint32, ())),
    "UnpackHalf2x16": plain(lambda x: reinterpreted(x, np.float16, (2,))),
    "SAbs": on(signed, np.abs),
    "SSign": on(signed, np.sign),
    "FindILsb": on(unsigned, lambda x: _highest_bit(x & -x)),
    "FindUMsb": on(unsigned, _highest_bit),
    "FindSMsb": on(signed, _highest_bit),
    "Ldexp": plain(lambda x, power: np.ldexp(wide(x), signed(power))),
    "ModfStruct": _pair(np.modf),
    "FrexpStruct": _pair(np.frexp),
}
