"""All that a kernel is told about a problem. Each op fills this in; docs/rungs.md describes the result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from harness.arrays.layout import Layout
from harness.arrays.precision import Precision

Grid = tuple[int, int, int]


@dataclass(frozen=True)
class Interface:
    op: str
    precision: Precision
    layouts: Sequence[Layout]  # of the problem's buffers, in the order of their bindings
    bindings: int  # the most buffers that the op has; a rung's scratch buffer follows them
    sizes: Mapping[str, int]  # names for a header's expressions, which also decide what a tuning serves
    output: int  # the buffer that the kernel writes
    options: Mapping[str, float] = field(default_factory=dict)  # names too, for a header that lays out its own push
    facts: Mapping[str, int] = field(default_factory=dict)  # more names, which do not
    push: bytes | None = b""  # what follows firstGroup in a shader's push constants; None if the sizes come alone
    c_arguments: bytes = b""  # the struct that a C rung gets
    switches: Mapping[str, int] = field(default_factory=dict)  # constants; a shader without one serves only its zero
    macros: tuple[str, ...] = ()
    grid: Callable[[Sequence[int]], Grid] | None = None  # workgroups along x, y and z for a header's `tile`
    max_groups: int = 0  # split the grid as if the device allowed only so many workgroups along an axis
    depth: int = 1  # turns of the longest loop of a plain shader
    variant: tuple[str, ...] = ()  # the options in use that change which parameters are best
    constant_b: bool = False  # B is a weight, so a rung that packs it does that only once
    matrix_types: Precision | None = None  # of its matrix units, if not the problem's own
    work: int = 0  # operations and bytes together, for a first guess at its time
    has_infinities: bool = False  # its shaders compute with them
    epilogue: str = ""  # an option in use that changes the sums, which only some shaders offer

    @property
    def variables(self) -> dict[str, int]:
        return {**self.sizes, **self.facts, "INPUT_BYTES": self.precision.input_bytes}

    @property
    def further_variables(self) -> dict[str, float]:
        """The options, and for each operand X the elements to its next row and matrix, as ldx and strideX."""
        pitches = {f"ld{each.name.lower()}": each.pitch for each in self.layouts}
        strides = {f"stride{each.name}": each.stride for each in self.layouts}
        return {**pitches, **strides, **self.options, **self.switches}
