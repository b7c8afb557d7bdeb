"""Y = residual + silu(gate) * (X * W^T + bias), for M tokens of K terms and N rows of weights.

A rung may also offer to norm X first, and to work out the gate from weights of its own.
"""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar, Self

from harness.arrays.blocks import FORMATS, Format
from harness.arrays.layout import Layout
from harness.errors import BadInput, Unavailable, require_known
from harness.ops.norm import NORM_EPSILON
from harness.ops.problem import Problem


@dataclass(frozen=True)
class OnWeights(Problem):
    """M tokens, and N rows of K weights, which are the second buffer."""

    axes: ClassVar[tuple[str, ...]] = ("M", "N", "K")
    output: ClassVar[int] = 2
    resident: ClassVar[range] = range(1, 2)

    @property
    def format(self) -> Format:
        if self.precision.name not in FORMATS:
            raise Unavailable(f"weights are {', '.join(FORMATS)}, not {self.precision.name}")
        return FORMATS[self.precision.name]

    def validate(self) -> None:
        if self.shape[2] % self.format.terms:
            raise BadInput(f"K is {self.shape[2]}; {self.format.name} needs whole blocks of {self.format.terms}")

    @property
    def planes(self) -> Layout:
        return Layout("W", "u8", 1, 1, self.format.offsets(*self.shape[1:])[-1])

    @property
    def plane_words(self) -> list[int]:
        """Where the planes after that of the codes start."""
        return [offset // 4 % 2**32 for offset in self.format.offsets(*self.shape[1:])[1:4]]


@dataclass(frozen=True)
class Linear(OnWeights):
    op: ClassVar[str] = "linear"

    activations: str = "f32"  # the type of X
    bias: bool = False
    gate: bool = False
    residual: bool = False  # the old Y is added
    narrow: bool = False  # Y is f16
    gate_weights: bool = False  # the gate is X times a second matrix like W
    norm: bool = False  # X goes through an RMS norm first
    epsilon: float = NORM_EPSILON

    def validate(self) -> None:
        require_known("type of activations", [self.activations], ("f32", "f16"))
        if self.gate and self.gate_weights:
            raise BadInput("the gate is either given, or worked out from its weights")
        if not 0 < self.epsilon < 1e30:
            raise BadInput(f"epsilon is {self.epsilon}; it must be a positive number")
        super().validate()

    def lay_out(self) -> tuple[Layout, ...]:
        m, n, k = self.shape
        gate = Layout("gate", "f32", 1, m, n * self.gate)
        layouts = (
            Layout("X", self.activations, 1, m, k),
            self.planes,
            Layout("Y", "f16" if self.narrow else "f32", 1, m, n),
            Layout("bias", "f32", 1, 1, n * self.bias),
            dataclasses.replace(self.planes, name="gate") if self.gate_weights else gate,
            Layout("gain", "f32", 1, 1, k),
        )
        return layouts[: 6 if self.norm else 5 if self.gate or self.gate_weights else 3 + self.bias]

    @property
    def _matrices(self) -> int:
        return 1 + self.gate_weights

    @property
    def flops(self) -> int:
        m, n, k = self.shape
        return 2 * m * n * k * self._matrices

    @property
    def work(self) -> int:
        """Unpacking a weight costs as much as several tokens."""
        m, n, k = self.shape
        return 0 if self.is_empty else 2 * (m + 4) * n * k * self._matrices

    @property
    def traffic(self) -> int:
        """With the weights at the size that they have in a file."""
        growth = self.layouts[1].nbytes - self.shape[1] * self.format.row_bytes(self.shape[2])
        return super().traffic - growth * self._matrices

    @property
    def reads_output(self) -> bool:
        return self.residual

    def halved(self) -> Self:
        m, n, k = self.shape
        if k > 4 * max(m, n, self.format.terms):
            return dataclasses.replace(self, shape=(m, n, k // 2 // self.format.terms * self.format.terms))
        return dataclasses.replace(self, shape=((m + 1) // 2, n, k) if m > max(n // 8, 4) else (m, (n + 1) // 2, k))
