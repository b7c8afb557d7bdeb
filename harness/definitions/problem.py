"""What the rest of the harness needs to know about an op. An op is a subclass; an instance is one problem."""

import dataclasses
import functools
import math
import os
import typing
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from harness.definitions.layout import Layout
from harness.definitions.parallel import over_slices
from harness.definitions.precision import Array, Precision, dtype_of
from harness.definitions.units import byte_size
from harness.errors import BadInput, TooLarge

MAX_SIZE = 2**31 - 1
MAX_BUFFER_BYTES = 2**32 - 16  # Kompute counts bytes in 32 bits
HOST_COPIES = 3  # of the operands, at the peak of a verified run

Shape = tuple[int, ...]
Options = Mapping[str, Any]


@dataclass(frozen=True)
class Comparison:
    """An output beside its reference. Errors are in units of eps x the cell's magnitude."""

    worst: float
    limit: float
    bad: Array | None = None  # a mask over the output, if any cell failed
    first_expected: float = 0.0  # at the first bad cell


@dataclass(frozen=True)
class Problem(ABC):
    """Fields that a subclass adds are its options, and each has a default."""

    op: ClassVar[str]
    axes: ClassVar[tuple[str, ...]]
    output: ClassVar[int]  # which buffer the kernel writes
    bindings: ClassVar[int]  # the most buffers that a problem has; a rung's scratch buffer follows them
    resident: ClassVar[range] = range(0)  # buffers that stay on the device, and count in no latency
    metric: ClassVar[str] = "gflops"  # or "gbps"
    default_sizes: ClassVar[Mapping[str, Sequence[str]]]  # for "gpu" and for "software"
    default_options: ClassVar[Mapping[str, Options]] = {}  # that go with those sizes
    check_suites: ClassVar[tuple[str, ...]] = ("edges",)
    bench_suites: ClassVar[tuple[str, ...]] = ()

    shape: Shape
    precision: Precision
    max_groups: int = 0  # split the grid as if the device allowed only so many workgroups along an axis

    @classmethod
    def option_defaults(cls) -> dict[str, Any]:
        return {field.name: field.default for field in dataclasses.fields(cls)[2:]}

    @classmethod
    def option_types(cls) -> dict[str, Any]:
        """For an option that may be None, its other type."""
        return {x.name: next(iter(typing.get_args(x.type)), x.type) for x in dataclasses.fields(cls)[2:]}

    @classmethod
    def create(cls, shape: Shape, precision: Precision, options: Options) -> Self:
        """A problem from a user's request."""
        if len(shape) != len(cls.axes):
            raise BadInput(f"{cls.op} takes the sizes {' '.join(cls.axes)}, but got {len(shape)} sizes")
        for axis, size in zip(cls.axes, shape, strict=True):
            if not 0 <= size <= MAX_SIZE:
                raise BadInput(f"{axis} is {size}; sizes go from 0 to {MAX_SIZE}")
        for name in options.keys() - cls.option_defaults().keys():
            raise BadInput(f"{cls.op} has no option {name!r}")
        problem = cls(shape, precision, **options)
        problem.validate()
        return problem

    @classmethod
    def shape_of_size(cls, size: int) -> Shape:
        """What a single number stands for in --sizes."""
        return (size,) * len(cls.axes)

    @classmethod
    def suite(cls, name: str, precision: Precision, edges: Sequence[Iterable[int]]) -> list[Self]:
        """A named list of problems. `edges` holds, for each axis, the sizes of the rung's tiles."""
        return []

    @abstractmethod
    def validate(self) -> None:
        """Raises BadInput for options that make no sense, and Unavailable for ones this type cannot take."""

    @property
    def options(self) -> dict[str, Any]:
        """Those that differ from their defaults."""
        defaults = self.option_defaults()
        return {name: getattr(self, name) for name in defaults if getattr(self, name) != defaults[name]}

    @abstractmethod
    def lay_out(self) -> tuple[Layout, ...]:
        """One layout for each buffer, in the order of the bindings."""

    @functools.cached_property
    def layouts(self) -> tuple[Layout, ...]:
        return self.lay_out()

    @property
    @abstractmethod
    def flops(self) -> int: ...

    @property
    def work(self) -> int:
        """What a kernel's time grows with."""
        return self.flops

    @property
    def reads_output(self) -> bool:
        return False

    @property
    def traffic(self) -> int:
        """The fewest bytes that must move."""
        again = self.layouts[self.output].value_bytes if self.reads_output else 0
        return sum(layout.value_bytes for layout in self.layouts) + again

    @property
    def is_empty(self) -> bool:
        return self.layouts[self.output].value_bytes == 0

    @property
    def depth(self) -> int:
        """How many turns the longest loop of a plain shader takes."""
        return 1

    def require_room(self) -> None:
        for layout in self.layouts:
            if layout.nbytes > MAX_BUFFER_BYTES:
                raise TooLarge(f"{layout.name} needs {byte_size(layout.nbytes)}; a buffer must be under 4 GiB")
        need = HOST_COPIES * sum(layout.nbytes for layout in self.layouts)
        have = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if need > have:
            raise TooLarge(f"this problem needs {byte_size(need)} of host memory; there is {byte_size(have)}")

    def halved(self) -> Self:
        """The same problem with about half the work."""
        largest = self.shape.index(max(self.shape))
        shape = tuple(ceil_div(size, 2) if axis == largest else size for axis, size in enumerate(self.shape))
        return dataclasses.replace(self, shape=shape)

    def variables(self) -> dict[str, int]:
        """Names for a header's expressions."""
        return dict(zip(self.axes, self.shape, strict=True)) | {"INPUT_BYTES": self.precision.input_bytes}

    def switches(self) -> dict[str, int]:
        """Specialization constants that carry options. A shader without one can serve only its zero."""
        return {}

    def layout_switches(self) -> list[str]:
        """The options in use that change which parameters are best."""
        return [f"{layout.name}^T" for layout in self.layouts if layout.transposed]

    def ragged_neighbours(self) -> list[Self]:
        """Small problems with these options, whose sizes fit no tile."""
        shapes = ((67, 45, 129), (257, 131, 515))
        return [dataclasses.replace(self, shape=shape[: len(self.shape)]) for shape in shapes]

    def fused_option(self) -> str:
        """An option in use that goes beyond the plain op, and that only some shaders offer."""
        return ""

    def grid(self, tile: Sequence[int]) -> tuple[int, int, int]:
        """Workgroups along x, y and z for a header's `tile`."""
        raise BadInput(f"a rung for {self.op} needs `grid` in its header")

    def push_constants(self) -> bytes:
        """What follows firstGroup in a shader's push constants."""
        return b""

    def c_arguments(self) -> bytes:
        """The struct that a CPU rung gets."""
        return self.push_constants()

    @abstractmethod
    def sample(self, index: int, random: np.random.Generator) -> Array | float | None:
        """Test values for one buffer; None for an output that starts poisoned."""

    def reference(self, given: Sequence[Array]) -> Sequence[Array]:
        """What `compare` needs, from the values that each buffer was `given`. It serves every rung of a case."""
        return given

    @abstractmethod
    def compare(self, known: Sequence[Array], got: Array, exhaustive: bool, /) -> Comparison:
        """Judges `got` against float64, with what `reference` returned."""

    def diagnose(self, given: Sequence[Array], got: Array, bad: Array) -> str:
        """What the values of the bad cells suggest, if the op can tell."""
        return ""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def judge_cells(got: Array, exact: Array, unit: Array, limit: float) -> Comparison:
    """Each cell may be `limit` of its `unit` from the exact value."""
    got_rows, exact_rows, unit_rows = (
        np.broadcast_to(x, got.shape).reshape(got.shape[0] * got.shape[1], got.shape[2]) for x in (got, exact, unit)
    )
    bad = np.zeros(got_rows.shape, bool)

    def judge(rows: slice) -> float:
        with np.errstate(all="ignore"):
            error = np.abs(got_rows[rows].astype(np.float64) - exact_rows[rows])
            np.divide(error, unit_rows[rows], out=error, where=error != 0)
        bad[rows] = ~(error <= limit)
        return float(np.nan_to_num(error.max(), nan=math.inf, posinf=math.inf))

    worst = max(over_slices(judge, len(bad), ceil_div(1 << 18, got.shape[2])), default=0.0)
    if worst <= limit:
        return Comparison(worst, limit)
    return Comparison(worst, limit, bad.reshape(got.shape), float(exact_rows.flat[bad.argmax()]))


def random_values(layout: Layout, random: np.random.Generator, scale: float = 1.0) -> Array:
    """Uniform values with zero mean, or over an integer type's whole range."""
    shape = (layout.batch, *layout.stored)
    values: Array
    if layout.element == "u8":
        values = random.integers(0, 256, shape, np.uint8)
    elif layout.element in ("s8", "s32"):
        values = random.integers(-128, 128, shape, np.int8)
    else:
        values = np.empty(shape, dtype_of(layout.element))
        cells, seed = values.reshape(-1), int(random.integers(1 << 62))

        def fill(part: slice) -> None:
            source = np.random.default_rng([seed, part.start])
            drawn = source.random(len(cells[part]), np.float64 if layout.element == "f64" else np.float32)
            drawn = (drawn - 0.5) * (2 * scale)
            if layout.element == "f16":  # Vulkan lets a device flush subnormals
                drawn[np.abs(drawn) < np.finfo(np.float16).smallest_normal] = 0
            cells[part] = drawn

        over_slices(fill, len(cells), 1 << 18)
    return values.swapaxes(1, 2) if layout.transposed else values
