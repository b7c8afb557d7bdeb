"""What is to be computed. Each op has a subclass, and an instance is one problem."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from harness.arrays.layout import Layout, ceil_div
from harness.arrays.precision import Precision
from harness.ops.storage import USUAL, Storage
from harness.runtime.interface import Interface
from harness.runtime.job import Output

MAX_SIZE = 2**31 - 1

Shape = tuple[int, ...]
Options = Mapping[str, Any]


@dataclass(frozen=True)
class Problem(ABC):
    """Fields that a subclass adds are its options, and each has a default."""

    op: ClassVar[str]
    axes: ClassVar[tuple[str, ...]]
    output: ClassVar[int]  # which buffer the kernel writes
    resident: ClassVar[range] = range(0)  # buffers that stay on the device, and count in no latency

    shape: Shape
    precision: Precision
    storage: Storage = dataclasses.field(default=USUAL, kw_only=True)  # the rung's choice, and so no option
    max_groups: int = 0  # split the grid as if the device allowed only so many workgroups along an axis

    @classmethod
    def option_fields(cls) -> Sequence[dataclasses.Field[Any]]:
        return dataclasses.fields(cls)[3:]

    @abstractmethod
    def validate(self) -> None:
        """Raises BadInput for options that make no sense, and Unavailable for ones this type cannot take."""

    @abstractmethod
    def lay_out(self) -> tuple[Layout, ...]:
        """One layout for each buffer, in the order of the bindings."""

    @property
    @abstractmethod
    def flops(self) -> int: ...

    @property
    def work(self) -> int:
        """What a kernel's time grows with."""
        return self.flops

    @property
    def weights(self) -> range:
        """The buffers that a kernel may take to stay the same from run to run."""
        return self.resident

    @property
    def reads_output(self) -> bool:
        return False

    def halved(self) -> Self:
        """The same problem with about half the work."""
        largest = self.shape.index(max(self.shape))
        shape = tuple(ceil_div(size, 2) if axis == largest else size for axis, size in enumerate(self.shape))
        return dataclasses.replace(self, shape=shape)

    @functools.cached_property
    def layouts(self) -> tuple[Layout, ...]:
        return self.lay_out() if self.storage == USUAL else self.storage.applied(self.lay_out())

    @property
    def sums(self) -> str:
        """The narrowest type that sums may be kept in."""
        return self.storage.sums or self.precision.sum

    @property
    def is_judgeable(self) -> bool:
        """A right kernel's result is finite, and within the limit."""
        return True

    @property
    def option_values(self) -> dict[str, float]:
        """The options that an expression can use."""
        values = ((each.name, getattr(self, each.name)) for each in self.option_fields())
        return {name: value for name, value in values if isinstance(value, int | float)}

    @property
    def options(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        values = ((each, getattr(self, each.name)) for each in self.option_fields())
        return {each.name: value for each, value in values if value != each.default}

    @property
    def traffic(self) -> int:
        """The fewest bytes that must move."""
        again = self.layouts[self.output].value_bytes if self.reads_output else 0
        return sum(layout.value_bytes for layout in self.layouts) + again

    @functools.cached_property
    def is_empty(self) -> bool:
        return self.layouts[self.output].value_bytes == 0


def output_of(problem: Problem) -> Output:
    return Output(problem.output, problem.reads_output, problem.is_empty)


def interface_for(problem: Problem, bindings: int, sizes: Mapping[str, int] | None = None, **details: Any) -> Interface:
    """Fills in what is the same for every op. A header may use the axes by name, and `sizes` besides."""
    names = {**dict(zip(problem.axes, problem.shape, strict=True)), **(sizes or {})}
    details["options"] = problem.option_values | details.get("options", {})
    return Interface(
        problem.op,
        problem.precision,
        problem.layouts,
        max(bindings, len(problem.layouts)),
        names,
        problem.output,
        max_groups=problem.max_groups,
        work=problem.work + problem.traffic,
        **details,
    )
