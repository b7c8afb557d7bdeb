"""O = softmax(scale * Q * K^T + mask) * V, for each head: M queries, N keys, and D numbers in each."""

import dataclasses
import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from harness.definitions.layout import Layout
from harness.definitions.ops.attention import reference, samples, suites
from harness.definitions.precision import Array, Precision
from harness.definitions.problem import MAX_SIZE, Comparison, Options, Problem, Shape, ceil_div, judge_cells
from harness.errors import BadInput, Unavailable, unknown

MASKS = ("none", "bool", "add")
MASK_AXES = "bhm"
MAX_HEAD_SIZE = 256
USUAL_HEAD_SIZE = 128


@dataclass(frozen=True)
class Attention(Problem):
    op: ClassVar[str] = "attention"
    axes: ClassVar[tuple[str, ...]] = ("M", "N", "D")
    output: ClassVar[int] = 3
    bindings: ClassVar[int] = 5
    default_sizes: ClassVar[Mapping[str, Sequence[str]]] = {
        "gpu": ("256", "512", "1024", "2048", "4096"),
        "software": ("64", "128", "256"),
    }
    default_options: ClassVar[Mapping[str, Options]] = {"gpu": {"batch": 4, "heads": 16}}
    check_suites: ClassVar[tuple[str, ...]] = ("lengths", "edges")
    bench_suites: ClassVar[tuple[str, ...]] = ("prefill", "decode")

    batch: int = 1
    heads: int = 1
    kv_heads: int | None = None  # as many as `heads` if not given
    scale: float | None = None  # 1 / sqrt(D) if not given
    causal: bool = False
    mask: str = "none"
    mask_axes: str = "m"  # besides the keys, the mask differs along these: b(atch), h(eads), m (queries); or "n"
    fill: str = "random"

    @classmethod
    def shape_of_size(cls, size: int) -> Shape:
        return size, size, USUAL_HEAD_SIZE

    @classmethod
    def suite(cls, name: str, precision: Precision, edges: Sequence[Iterable[int]]) -> list[Self]:
        return [cls(shape, precision, **options) for shape, options in suites.cases(name, edges)]

    def validate(self) -> None:
        for name, count in (("batch", self.batch), ("heads", self.heads), ("kv_heads", self.key_heads)):
            if not 0 <= count <= MAX_SIZE:
                raise BadInput(f"{name} is {count}; it goes from 0 to {MAX_SIZE}")
        if self.group * self.key_heads != self.heads:
            raise BadInput(f"{self.heads} query heads cannot be shared evenly between {self.key_heads} key heads")
        if not 1 <= self.shape[2] <= MAX_HEAD_SIZE:
            raise BadInput(f"the head size D is {self.shape[2]}; it goes from 1 to {MAX_HEAD_SIZE}")
        if not abs(self.scale or 0) <= float(np.finfo(np.float32).max):
            raise BadInput(f"scale is {self.scale}; it must be finite in f32")
        if self.mask not in MASKS:
            raise unknown("mask", self.mask, MASKS)
        if not set(self.mask_axes) <= {*MASK_AXES, "n"}:
            raise BadInput(f"mask_axes is {self.mask_axes!r}; it takes letters out of b, h, m and n")
        if self.fill not in samples.FILLS:
            raise unknown("fill", self.fill, samples.FILLS)
        if self.precision.is_integer:
            raise Unavailable("attention takes floating-point types")

    @property
    def key_heads(self) -> int:
        return self.heads if self.kv_heads is None else self.kv_heads

    @property
    def group(self) -> int:
        """Query heads for each key head."""
        return max(self.heads // max(self.key_heads, 1), 1)

    @property
    def factor(self) -> float:
        """The scale as a kernel sees it."""
        scale = 1 / math.sqrt(self.shape[2]) if self.scale is None else self.scale
        return scale if self.precision.sum == "f64" else float(np.float32(scale))

    @property
    def mask_shape(self) -> Shape:
        """As [batch, heads, M, N], with 1 along an axis that shares it."""
        sizes = zip(MASK_AXES, (self.batch, self.heads, self.shape[0]), strict=True)
        return *(size if axis in self.mask_axes else 1 for axis, size in sizes), self.shape[1]

    def lay_out(self) -> tuple[Layout, ...]:
        (m, n, d), element = self.shape, self.precision.a
        queries, keys = (self.batch * self.heads, m, d), (self.batch * self.key_heads, n, d)
        tensors = (
            Layout("Q", element, *queries),
            Layout("K", element, *keys),
            Layout("V", element, *keys),
            Layout("O", element, *queries),
        )
        if self.mask == "none":
            return tensors
        batch, heads, rows, _ = self.mask_shape
        return *tensors, Layout("mask", "u8" if self.mask == "bool" else self.precision.sum, batch * heads, rows, n)

    @property
    def flops(self) -> int:
        """Of the two products, without the pairs that `causal` hides."""
        m, n, d = self.shape
        seeing = min(m, n)
        pairs = seeing * n - seeing * (seeing - 1) // 2 if self.causal else m * n
        return 4 * self.batch * self.heads * pairs * d

    @property
    def work(self) -> int:
        """A few queries cost a whole tile."""
        m, n, d = self.shape
        return 0 if self.is_empty else 4 * self.batch * self.heads * max(m, 16) * max(n, 16) * max(d, 16)

    @property
    def depth(self) -> int:
        return self.shape[1]

    def halved(self) -> Self:
        """Keeps the head size, for which a shader is compiled."""
        m, n, d = self.shape
        if self.batch > 1:
            return dataclasses.replace(self, batch=self.batch // 2)
        if self.heads > 1:
            kept = max(self.key_heads // 2, 1)
            return dataclasses.replace(self, heads=kept * self.group if self.key_heads > 1 else 1, kv_heads=kept)
        return dataclasses.replace(self, shape=(ceil_div(m, 2), n, d) if m > n else (m, ceil_div(n, 2), d))

    def variables(self) -> dict[str, int]:
        return super().variables() | {"HEADS": self.batch * self.heads, "GROUP": self.group}

    def switches(self) -> dict[str, int]:
        return {"CAUSAL": self.causal, "MASK": MASKS.index(self.mask)}

    def layout_switches(self) -> list[str]:
        return ["causal"] * self.causal + [f"mask={self.mask}"] * (self.mask != "none")

    def ragged_neighbours(self) -> list[Self]:
        small = dataclasses.replace(self, batch=1, heads=self.group, kv_heads=1)
        return [
            dataclasses.replace(small, shape=(m, n, self.shape[2]), fill=fill)
            for m, n, fill in ((67, 45, "random"), (3, 515, "random"), (131, 257, "rising"))
        ]

    def grid(self, tile: Sequence[int]) -> tuple[int, int, int]:
        if len(tile) != 1:
            raise BadInput("an attention rung's tile has one entry: the queries of a workgroup")
        return ceil_div(self.shape[0], tile[0]), 1, self.batch * self.heads

    def _sizes(self) -> tuple[int, ...]:
        batch, heads, rows, _ = self.mask_shape
        pitch = self.layouts[-1].pitch if self.mask != "none" else 0
        steps = (heads * rows * pitch * (batch > 1), rows * pitch * (heads > 1), pitch * (rows > 1))
        return *self.shape, self.layouts[0].pitch, self.heads, self.group, *steps

    def push_constants(self) -> bytes:
        return struct.pack("9If", *(size % 2**32 for size in self._sizes()), self.factor)

    def c_arguments(self) -> bytes:
        return struct.pack("12qd", *self._sizes(), self.batch, *self.switches().values(), self.factor)

    def sample(self, index: int, random: np.random.Generator) -> Array | float | None:
        return None if index == self.output else samples.values(self.layouts[index], self.fill, random)

    def operands(self, given: Sequence[Array]) -> reference.Operands:
        mask = given[4].reshape(self.mask_shape) if self.mask != "none" else None
        return reference.Operands(given[0], given[1], given[2], self.heads, self.factor, self.causal, mask)

    def reference(self, given: Sequence[Array]) -> Sequence[Array]:
        return reference.expected(self.operands(given))

    def compare(self, known: Sequence[Array], got: Array, exhaustive: bool) -> Comparison:
        return judge_cells(got, known[0], known[1], reference.LIMIT)


OP = Attention
