"""Y = residual + silu(gate) * (X * W^T + bias), for M tokens of K terms and N rows of weights."""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar, Self

from harness.arrays.blocks import FORMATS, Format
from harness.arrays.layout import Layout
from harness.errors import BadInput, Unavailable, require_known
from harness.ops.problem import Problem


@dataclass(frozen=True)
class Linear(Problem):
    op: ClassVar[str] = "linear"
    axes: ClassVar[tuple[str, ...]] = ("M", "N", "K")
    output: ClassVar[int] = 2
    resident: ClassVar[range] = range(1, 2)

    activations: str = "f32"  # the type of X
    bias: bool = False
    gate: bool = False
    residual: bool = False  # the old Y is added
    narrow: bool = False  # Y is f16

    @property
    def format(self) -> Format:
        if self.precision.name not in FORMATS:
            raise Unavailable(f"weights are {', '.join(FORMATS)}, not {self.precision.name}")
        return FORMATS[self.precision.name]

    def validate(self) -> None:
        require_known("type of activations", [self.activations], ("f32", "f16"))
        if self.shape[2] % self.format.terms:
            raise BadInput(f"K is {self.shape[2]}; {self.format.name} needs whole blocks of {self.format.terms}")

    def lay_out(self) -> tuple[Layout, ...]:
        m, n, k = self.shape
        layouts = (
            Layout("X", self.activations, 1, m, k),
            Layout("W", "u8", 1, 1, self.format.offsets(n, k)[-1]),
            Layout("Y", "f16" if self.narrow else "f32", 1, m, n),
            Layout("bias", "f32", 1, 1, n * self.bias),
            Layout("gate", "f32", 1, m, n),
        )
        return layouts[: 5 if self.gate else 3 + self.bias]

    @property
    def flops(self) -> int:
        m, n, k = self.shape
        return 2 * m * n * k

    @property
    def work(self) -> int:
        """Unpacking a weight costs as much as several tokens."""
        m, n, k = self.shape
        return 0 if self.is_empty else 2 * (m + 4) * n * k

    @property
    def traffic(self) -> int:
        """With the weights at the size that they have in a file."""
        return super().traffic - self.layouts[1].nbytes + self.shape[1] * self.format.row_bytes(self.shape[2])

    @property
    def reads_output(self) -> bool:
        return self.residual

    def halved(self) -> Self:
        m, n, k = self.shape
        if k > 4 * max(m, n, self.format.terms):
            return dataclasses.replace(self, shape=(m, n, k // 2 // self.format.terms * self.format.terms))
        return dataclasses.replace(self, shape=((m + 1) // 2, n, k) if m > max(n // 8, 4) else (m, (n + 1) // 2, k))
