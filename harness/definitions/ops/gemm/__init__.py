"""C = activation(alpha * op(A) * op(B) + beta * C + bias), for a batch of matrices."""

import dataclasses
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from harness.definitions.layout import Layout
from harness.definitions.ops.gemm import diagnosis, reference, suites
from harness.definitions.precision import Array, Precision, dtype_of
from harness.definitions.problem import MAX_SIZE, Comparison, Problem, ceil_div, random_values
from harness.errors import BadInput, Unavailable, unknown

ACTIVATIONS = ("none", "relu", "gelu")
FILLS = ("random", "tiny", "ones", "sixteens", "nan", "highest", "lowest")


@dataclass(frozen=True)
class Gemm(Problem):
    op: ClassVar[str] = "gemm"
    axes: ClassVar[tuple[str, ...]] = ("M", "N", "K")
    output: ClassVar[int] = 2
    bindings: ClassVar[int] = 4
    default_sizes: ClassVar[Mapping[str, Sequence[str]]] = {
        "gpu": ("256", "512", "1024", "2048", "4096", "8192"),
        "software": ("64", "128", "256"),
    }
    check_suites: ClassVar[tuple[str, ...]] = ("netlib", "edges")
    bench_suites: ClassVar[tuple[str, ...]] = ("llm", "deepbench")

    alpha: float = 1.0
    beta: float = 0.0
    trans_a: bool = False
    trans_b: bool = False
    batch: int = 1
    shared_b: bool = False
    bias: bool = False
    activation: str = "none"
    narrow: bool = False  # C has the 16-bit input type, and not the sums'
    fill: str = "random"  # which test values A and B get

    @classmethod
    def suite(cls, name: str, precision: Precision, edges: Sequence[Iterable[int]]) -> list[Self]:
        problems = (cls(shape, precision, **options) for shape, options in suites.cases(name, precision, edges))
        return [problem for problem in problems if not problem._objection()]

    def validate(self) -> None:
        if not 0 <= self.batch <= MAX_SIZE:
            raise BadInput(f"batch is {self.batch}; it goes from 0 to {MAX_SIZE}")
        largest = float(np.finfo(np.float64 if self.precision.sum == "f64" else np.float32).max)
        for name, value in (("alpha", self.alpha), ("beta", self.beta)):
            if not abs(value) <= largest:
                raise BadInput(f"{name} is {value}; it must be finite in {self.precision.sum}")
        if self.activation not in ACTIVATIONS:
            raise unknown("activation", self.activation, ACTIVATIONS)
        if self.fill not in FILLS:
            raise unknown("fill", self.fill, FILLS)
        if objection := self._objection():
            raise Unavailable(objection)

    def _objection(self) -> str:
        if self.narrow and (self.precision.input_bytes != 2 or self.beta):
            return "a narrow C needs 16-bit inputs, and beta 0"
        if not self.precision.is_integer:
            return "highest and lowest are fills for integers" if self.fill in ("highest", "lowest") else ""
        if self.alpha != 1 or self.beta not in (0, 1) or self.fused_option():
            return "integer products take only alpha 1, beta 0 or 1, and no bias or activation"
        if self.fill in ("tiny", "nan"):
            return f"integers cannot be {self.fill}"
        deepest = 2**31 // (255 * 128) if self.precision.a == "u8" else (2**31 - 1) // (128 * 128)
        if self.shape[2] > deepest:
            return f"K is {self.shape[2]}; past {deepest} a sum of {self.precision.name} can overflow int32"
        return ""

    def lay_out(self) -> tuple[Layout, ...]:
        m, n, k = self.shape
        matrices = (
            Layout("A", self.precision.a, self.batch, m, k, self.trans_a),
            Layout("B", self.precision.b, 1 if self.shared_b else self.batch, k, n, self.trans_b),
            Layout("C", self.precision.a if self.narrow else self.precision.sum, self.batch, m, n),
        )
        return (*matrices, Layout("bias", self.precision.sum, 1, 1, n)) if self.bias else matrices

    @property
    def scalars(self) -> tuple[float, float]:
        """alpha and beta as a kernel sees them."""
        rounded = dtype_of(self.precision.sum).type
        return rounded(self.alpha).item(), rounded(self.beta).item()

    @property
    def depth(self) -> int:
        """K, or 0 when alpha is: as in BLAS, A and B are then not read, and may hold anything."""
        return self.shape[2] if self.scalars[0] else 0

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.shape[0] * self.shape[1] * self.depth

    @property
    def work(self) -> int:
        """A thin matrix costs a whole tile."""
        m, n, _ = self.shape
        return 0 if self.is_empty else 2 * self.batch * max(m, 32) * max(n, 32) * max(self.depth, 8)

    @property
    def reads_output(self) -> bool:
        return self.scalars[1] != 0

    def halved(self) -> Self:
        return dataclasses.replace(self, batch=self.batch // 2) if self.batch > 1 else super().halved()

    def variables(self) -> dict[str, int]:
        return super().variables() | {"K": self.depth, "BATCH": self.batch}

    def switches(self) -> dict[str, int]:
        fused = {"BIAS": self.bias, "ACTIVATION": ACTIVATIONS.index(self.activation), "NARROW": self.narrow}
        return {"TRANS_A": self.trans_a, "TRANS_B": self.trans_b, **fused}

    def fused_option(self) -> str:
        return "bias" if self.bias else "activation" if self.activation != "none" else "narrow C" * self.narrow

    def grid(self, tile: Sequence[int]) -> tuple[int, int, int]:
        if len(tile) != 2:
            raise BadInput("a gemm rung's tile has two entries: the rows and the columns of C")
        return ceil_div(self.shape[1], tile[1]), ceil_div(self.shape[0], tile[0]), self.batch

    def push_constants(self) -> bytes:
        matrices = self.layouts[:3]
        sizes = (*self.shape[:2], self.depth, *(x.pitch for x in matrices), *(x.stride for x in matrices))
        return struct.pack("9I", *sizes) + np.array(self.scalars, dtype_of(self.precision.sum)).tobytes()

    def c_arguments(self) -> bytes:
        a, b, c = self.layouts[:3]
        sizes = (*self.shape[:2], self.depth, self.batch, *a.steps, *b.steps, *c.steps[:2])
        return struct.pack("12q2d", *sizes, *self.scalars)

    def sample(self, index: int, random: np.random.Generator) -> Array | float | None:
        layout = self.layouts[index]
        if index == self.output and not self.reads_output:
            return None
        if index >= self.output or self.fill == "random":
            return random_values(layout, random)
        if self.fill == "tiny":
            return random_values(layout, random, scale=1e-3)
        if self.fill in ("highest", "lowest"):
            limits = np.iinfo(dtype_of(layout.element))
            return limits.min if self.fill == "lowest" and limits.min else limits.max
        return {"ones": 1.0, "sixteens": 16.0, "nan": np.nan}[self.fill]

    def _product(self, given: Sequence[Array]) -> reference.Product:
        a, b = given[0][:, :, : self.depth], given[1][:, : self.depth]
        return reference.Product(a, b, given[2], *self.scalars, given[3] if self.bias else None, self.activation)

    def compare(self, given: Sequence[Array], got: Array, exhaustive: bool) -> Comparison:
        return reference.compare(self._product(given), got, exhaustive or self.fill != "random")

    def diagnose(self, given: Sequence[Array], got: Array, bad: Array) -> str:
        return diagnosis.explain(self._product(given), got, bad)


OP = Gemm
