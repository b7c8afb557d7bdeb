"""A problem of a user's own op. Its buffers follow from the arrays that the op's file makes."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from harness.arrays.layout import MAX_BUFFER_BYTES, Layout
from harness.arrays.precision import FLOATS, Array, dtype_of, element_of, float_limits
from harness.errors import BadInput, TooLarge
from harness.ops.oracle import Comparison, Oracle, judge_cells, rounding_unit
from harness.ops.own_file import OpFile
from harness.ops.problem import Problem, Shape
from harness.rungs.expressions import Scope
from harness.system.host import memory_bytes
from harness.system.text import byte_size

OUTPUT = "output"
PROBE_SIZES = (32, 64)  # from which a large problem's bytes are estimated
BYTES_FOR_A_CELL = 48  # of the host's, while a reference is computed in float64
LIMIT, NUDGES, SHORT_AXIS = 16.0, 3, 64
SAME_BITS = {"uint32": "s32", "bool": "u8"}


class Spec(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]


@functools.lru_cache(maxsize=4096)
def _specs(file: OpFile, items: tuple[tuple[str, Any], ...]) -> dict[str, Spec]:
    """Of the inputs, and then of the output."""
    values = dict(items)
    inputs = file.inputs(values, np.random.default_rng(0))
    result, wanted = file.reference(values, inputs), file.contents.output_type
    try:
        dtype = next(iter(inputs.values())).dtype if wanted is None else np.dtype(wanted)
    except TypeError:
        raise BadInput(f"{file.path}: output_type is {wanted!r}, which is not a NumPy type") from None
    specs = {name: Spec(array.shape, array.dtype) for name, array in inputs.items()}
    if OUTPUT in specs:
        raise BadInput(f"{file.place(file.contents.inputs)}: {OUTPUT!r} cannot name an input")
    return specs | {OUTPUT: Spec(result.shape, dtype)}


@dataclass(frozen=True)
class OwnProblem(Problem):
    file: ClassVar[OpFile]

    @property
    def values(self) -> dict[str, Any]:
        """The sizes and options, by name."""
        options = {each.name: getattr(self, each.name) for each in self.option_fields()[1:]}
        return dict(zip(self.axes, self.shape, strict=True)) | options

    def validate(self) -> None:
        numbers = {name: value for name, value in self.values.items() if not isinstance(value, str)}
        for name, value in numbers.items():
            if not math.isfinite(value):
                raise BadInput(f"{name} is {value}; it must be finite")
        Scope(self.file.path, numbers).require(self.file.contents.constraints)

    def _require_room(self) -> None:
        """Before the op's own code allocates anything large. Each array is taken to grow as a power of each size."""
        small, large = PROBE_SIZES
        base = {**self.values, **{axis: min(size, large) for axis, size in zip(self.axes, self.shape, strict=True)}}

        def cells(**changes: int) -> Array:
            return np.array(
                [max(math.prod(x.shape), 1) for x in _specs(self.file, tuple((base | changes).items())).values()]
            )

        try:
            estimate = cells().astype(np.float64)
            for axis, size in zip(self.axes, self.shape, strict=True):
                if size > large:
                    estimate *= (size / large) ** np.floor(np.log2(cells() / cells(**{axis: small})) + 0.25)
        except BadInput:  # the op may not take such small sizes
            return
        if estimate.max() > MAX_BUFFER_BYTES:
            raise TooLarge(f"an array would have about {estimate.max():.3g} cells; a buffer must be under 4 GiB")
        if (need := BYTES_FOR_A_CELL * estimate.sum()) > memory_bytes():
            have = byte_size(memory_bytes())
            raise TooLarge(f"its reference would need about {byte_size(need)} of host memory; there is {have}")

    @functools.cached_property
    def specs(self) -> dict[str, Spec]:
        self.validate()
        if max(self.shape) > PROBE_SIZES[-1]:
            self._require_room()
        return _specs(self.file, tuple(self.values.items()))

    def _element(self, name: str, dtype: np.dtype[Any]) -> str:
        element = SAME_BITS.get(dtype.name) or element_of(dtype)
        if element is None:
            place = self.file.place(self.file.contents.inputs)
            raise BadInput(f"{place}: {name} is {dtype}; use a float, int32, uint32, int8, uint8 or bool")
        is_fixed = name == OUTPUT and self.file.contents.output_type is not None
        is_first_f32 = next(iter(self.specs.values())).dtype == np.float32
        return self.precision.a if element == "f32" and is_first_f32 and not is_fixed else element

    def lay_out(self) -> tuple[Layout, ...]:
        layouts = []
        for name, (shape, dtype) in self.specs.items():
            *outer, rows, cols = (1, 1, *shape)
            layouts.append(Layout(name, self._element(name, dtype), math.prod(outer), rows, cols, dense=True))
        return tuple(layouts)

    @functools.cached_property
    def flops(self) -> int:
        if (function := self.file.contents.flops) is None:
            return math.prod(self.specs[OUTPUT].shape)
        count = self.file.call(function, self.values, self.shape)
        if not isinstance(count, int | float | np.number) or not 0 <= count < math.inf:
            raise BadInput(f"{self.file.place(function)}: flops must return a number from 0 up, not {count!r}")
        return int(count)

    @property
    def work(self) -> int:
        return max(math.prod(self.shape), self.flops if self.file.contents.flops else 0)


class OwnOracle(Oracle[OwnProblem]):
    _inputs: Mapping[str, Array] | None = None

    def sample(self, index: int, random: np.random.Generator) -> Array:
        problem, layout = self.problem, self.problem.layouts[index]
        self._inputs = self._inputs or problem.file.inputs(problem.values, random)
        values = self._inputs.get(layout.name)
        if values is None or Spec(values.shape, values.dtype) != problem.specs[layout.name]:
            raise BadInput(
                f"{problem.file.place(problem.file.contents.inputs)}: {layout.name} changes its shape or type"
            )
        values = values.view(dtype_of(layout.element)) if values.dtype.name in SAME_BITS else values
        return values.reshape(layout.batch, layout.rows, layout.cols)

    def _as_declared(self, name: str, stored: Array) -> Array:
        shape, dtype = self.problem.specs[name]
        return (stored.view(dtype) if dtype.name in SAME_BITS else stored).reshape(shape)

    def _exact(self, inputs: Mapping[str, Array]) -> Array:
        file, wanted = self.problem.file, self.problem.specs[OUTPUT].shape
        result = file.reference(self.problem.values, inputs)
        if result.shape != wanted:
            raise BadInput(f"{file.place(file.contents.reference)}: its result is now {result.shape}, and was {wanted}")
        return result.astype(np.float64)

    def _usual_unit(self, inputs: Mapping[str, Array], exact: Array, size: Array) -> Array:
        """What the sums may cost, and what nudging each input by one rounding does to the result."""
        eps, random = float_limits(dtype_of(self.problem.sums.replace("s32", "f32")))[0], np.random.default_rng(0)
        moved = np.zeros(exact.shape)
        for _ in range(NUDGES):
            nudged = {
                name: x if x.dtype.kind in "iub" else x.astype(np.float64) * (1 + eps * random.uniform(-1, 1, x.shape))
                for name, x in inputs.items()
            }
            moved = np.fmax(moved, np.nan_to_num(np.abs(self._exact(nudged) - exact), posinf=0))
        unit: Array = (eps * size + moved) * math.sqrt(max(max(self.problem.shape) / SHORT_AXIS, 1))
        return unit

    @np.errstate(all="ignore")
    def reference(self, given: Sequence[Array]) -> Sequence[Array]:
        """The exact result, and the unit of each cell's error."""
        problem, layout = self.problem, self.problem.layouts[-1]
        inputs = {
            x.name: self._as_declared(x.name, array) for x, array in zip(problem.layouts[:-1], given, strict=False)
        }
        exact, tolerance = self._exact(inputs), problem.file.contents.tolerance
        finite = np.atleast_1d(np.abs(np.where(np.isfinite(exact), exact, 0)))
        size = (finite + np.sqrt((finite**2).sum(axis=-1, keepdims=True) / max(finite.shape[-1], 1))).reshape(
            exact.shape
        )
        if callable(tolerance):
            wide = {name: x if x.dtype.kind in "iub" else x.astype(np.float64) for name, x in inputs.items()}
            unit = problem.file.call(tolerance, {**problem.values, **wide, "expected": exact.copy()})
            unit = problem.file.numbers(tolerance, "the result of tolerance", unit) / LIMIT
            if unit.shape not in ((), exact.shape) or not (np.isfinite(unit) & (unit >= 0)).all():
                place = problem.file.place(tolerance)
                raise BadInput(
                    f"{place}: tolerance must give one finite number from 0 up, or one for each of {exact.shape}"
                )
        elif tolerance is not None:
            unit = tolerance * size / LIMIT
        else:
            unit = self._usual_unit(inputs, exact, size) if layout.element in FLOATS else np.zeros(())
        if layout.element in FLOATS:
            unit = unit + rounding_unit(finite.reshape(exact.shape), dtype_of(layout.element)) / LIMIT
        return [np.broadcast_to(x, exact.shape).reshape(layout.batch, layout.rows, layout.cols) for x in (exact, unit)]

    def compare(self, known: Sequence[Array], got: Array, exhaustive: bool) -> Comparison:
        exact, unit = known
        got = got.view(np.uint32) if self.problem.specs[OUTPUT].dtype == np.uint32 else got
        if not np.isfinite(exact).all():  # an infinity must be met exactly, and a NaN by a NaN that the kernel made
            is_poison = got.view(f"i{got.itemsize}") == -1
            agrees = ~np.isfinite(exact) & ((got == exact) | (np.isnan(exact) & np.isnan(got) & ~is_poison))
            got, exact = np.where(agrees, 0, got), np.where(agrees, 0, exact)
        return judge_cells(got, exact, unit, LIMIT)
