"""Judges a product, cell by cell, against float64.

A cell passes if |got - ref| <= limit * eps * (|alpha| * sum|a||b| + |beta||c|), the rule of the reference
BLAS's tests. A large output is first screened with a random projection that covers every cell. The screen
never fails a cell: it only chooses which rows are computed in full.
"""

import itertools
import math
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.arrays.layout import ceil_div
from harness.arrays.precision import Array
from harness.ops.oracle import Comparison, rounding_unit
from harness.system.parallel import over_products, over_slices

LIMIT = 16.0
F16_SUMS_LIMIT = 4.0
BLOCK = 1024  # rows and columns of the reference that one thread computes at once
MANY_BLOCKS = 16  # with fewer, smaller ones keep more cores busy
PIECE_ELEMENTS = 1 << 19  # of A or B in float64 at a time

SCREEN_FROM_WORK = 1 << 31  # M * N * K
SCREEN_FROM_DEPTH = 256  # from here on, the cells of a row have much the same limit
SCREEN_WIDTH = 32  # columns that are projected into one number
SAMPLED_ROWS = 64


@dataclass(frozen=True)
class Product:
    """The operands as [batch, rows, cols]; b may have a batch of one."""

    a: Array
    b: Array
    c: Array
    alpha: float
    beta: float
    bias: Array | None = None
    activation: str = "none"
    f16_sums: bool = False
    has_16_bit_values: bool = False  # even if A is stored in a wider type

    @property
    def eps(self) -> float:
        """Of the sums."""
        return 0.0 if self.c.dtype.kind == "i" else float(np.finfo(np.float16 if self.f16_sums else self.sums).eps)

    @property
    def sums(self) -> np.dtype[Any]:
        is_double = self.a.itemsize == self.b.itemsize == self.c.itemsize == 8
        return self.c.dtype if is_double or self.c.dtype.kind == "i" else np.dtype(np.float32)

    @property
    def is_plain(self) -> bool:
        """Nothing happens to the sums that is not linear."""
        return self.bias is None and self.activation == "none" and self.sums == self.c.dtype

    @property
    def limit(self) -> float:
        """Matrix units truncate where lanes round, so their errors add up with one sign: see docs/method.md."""
        if self.c.dtype.kind == "i":
            return 0.0
        if self.f16_sums:
            return F16_SUMS_LIMIT
        is_narrow = self.has_16_bit_values or self.a.itemsize == self.b.itemsize == 2
        return LIMIT * max(1.0, math.sqrt(self.a.shape[2] / 4096)) if is_narrow else LIMIT

    def b_of(self, batch: slice) -> Array:
        return self.b if len(self.b) == 1 else self.b[batch]


def activate(values: Array, activation: str) -> Array:
    result: Array = values
    if activation == "relu":
        result = np.maximum(values, 0)
    elif activation == "gelu":  # the tanh form
        with np.errstate(over="ignore"):  # the tanh of an infinite cube is still right
            inner = math.sqrt(2 / math.pi) * (values + 0.044715 * values * values * values)
        result = 0.5 * values * (1 + np.tanh(inner))
    return result


def exact(product: Product, batch: slice, rows: Array, cols: slice) -> tuple[Array, Array]:
    """The reference values of these cells, and the magnitude that scales their limit."""
    all_a, all_b = product.a[batch], product.b_of(batch)[:, :, cols]
    value, size = np.zeros((2, len(all_a), len(rows), all_b.shape[2]))
    step = max(1, PIECE_ELEMENTS // (len(all_a) * max(value.shape[1:])))
    for k in range(0, all_b.shape[1], step):
        a, b = all_a[:, rows, k : k + step].astype(np.float64), all_b[:, k : k + step].astype(np.float64)
        value += a @ b
        size += np.abs(a, dtype=np.float32) @ np.abs(b, dtype=np.float32)
    value *= product.alpha
    size *= abs(product.alpha)
    for scale, term in ((product.beta, product.c), (1.0, product.bias)):
        if scale and term is not None:
            scaled = scale * np.broadcast_to(term, product.c.shape)[batch, rows, cols].astype(np.float64)
            value += scaled
            size += np.abs(scaled)
    return activate(value, product.activation), size


class _Tally:
    def __init__(self, product: Product, got: Array) -> None:
        self.product, self.got = product, got
        self.worst = 0.0
        self.bad: Array | None = None
        self._lock = threading.Lock()

    def judge(self, batch: slice, rows: Array, cols: range) -> None:
        edge = BLOCK if len(rows) * len(cols) >= MANY_BLOCKS * BLOCK * BLOCK else BLOCK // 2
        starts = itertools.product(range(0, len(rows), edge), range(0, len(cols), edge))
        blocks = [(rows[row : row + edge], cols[col : col + edge]) for row, col in starts]
        over_products(lambda index: self._judge_block(batch, *blocks[index]), len(blocks))

    @np.errstate(all="ignore")
    def _judge_block(self, batch: slice, rows: Array, cols: range) -> None:
        product, block = self.product, slice(cols.start, cols.stop, cols.step)
        value, size = exact(product, batch, rows, block)
        error = np.abs(self.got[batch, rows, block] - value)
        if product.sums != product.c.dtype:
            error = np.maximum(error - rounding_unit(value, product.c.dtype), 0)
        if product.eps:
            # Below the smallest normal number a device may round coarsely, or flush to zero.
            error /= product.eps * size + np.finfo(np.float16 if product.f16_sums else product.sums).smallest_normal
        worst = float(error.max(initial=0))
        with self._lock:
            self.worst = max(self.worst, math.inf if math.isnan(worst) else worst)
            if not worst <= product.limit:
                if self.bad is None:
                    self.bad = np.zeros(self.got.shape, bool)
                self.bad[batch, rows, block] = ~(error <= product.limit)


def _suspect_rows(product: Product, got: Array, index: int, random: np.random.Generator) -> Array:
    """Rows in which some run of SCREEN_WIDTH cells, summed with random weights, is off by half a cell's limit."""
    m, n = got.shape[1:]
    runs = ceil_div(n, SCREEN_WIDTH)
    weights = random.uniform(1, 2, n) * random.choice((-1, 1), n)
    starts = np.arange(runs) * SCREEN_WIDTH
    widths = np.diff(starts, append=n)
    step = max(1, (1 << 19) // max(n, product.a.shape[2]))  # small enough to stay in cache

    def project(matrix: Array) -> Array:
        return np.add.reduceat(matrix * weights, starts, axis=1)

    def mean_size(matrix: Array) -> Array:
        means: Array = np.add.reduceat(np.abs(matrix, dtype=np.float32), starts, axis=1) / widths
        return means

    b = product.b_of(slice(index, index + 1))[0]
    projected_b = np.concatenate(over_slices(lambda slab: project(b[slab]), len(b), step))
    size_b = np.concatenate(over_slices(lambda slab: mean_size(b[slab]), len(b), step)).astype(np.float32)
    suspect = np.zeros(m, bool)

    @np.errstate(all="ignore")
    def screen(part: int) -> None:
        rows = slice(part * 4 * step, (part + 1) * 4 * step)
        a = product.a[index, rows].astype(np.float64)
        difference = project(got[index, rows]) - product.alpha * (a @ projected_b)
        if product.beta:
            difference -= product.beta * project(product.c[index, rows])
        size = abs(product.alpha) * (np.abs(a, dtype=np.float32) @ size_b).astype(np.float64)
        allowed = product.limit * product.eps * size / 2 if product.eps else 0.5
        suspect[rows] = ~(np.abs(difference) <= allowed).all(axis=1)

    over_products(screen, ceil_div(m, 4 * step))
    return np.flatnonzero(suspect)


def compare(product: Product, got: Array, exhaustive: bool) -> Comparison:
    if not got.size:  # its other sizes may still be huge
        return Comparison(0.0, product.limit)
    count, m, n = got.shape
    k = product.a.shape[2]
    tally = _Tally(product, got)
    with np.errstate(all="ignore"):
        if not exhaustive and product.is_plain and m * n * k >= SCREEN_FROM_WORK and k >= SCREEN_FROM_DEPTH:
            random = np.random.default_rng()
            for index in range(count):
                chosen: list[Array] = [
                    _suspect_rows(product, got, index, random),
                    random.choice(m, SAMPLED_ROWS),
                    np.array([0, m - 1]),
                ]
                tally.judge(slice(index, index + 1), np.unique(np.concatenate(chosen)), range(n))
                tally.judge(slice(index, index + 1), np.arange(m), range(0, n, max(n - 1, 1)))
        else:
            together = max(1, BLOCK * BLOCK // max(m * n, m * k, k * n, 1))
            for index in range(0, count, together):
                tally.judge(slice(index, index + together), np.arange(m), range(n))
    if tally.bad is None:
        return Comparison(tally.worst, product.limit)
    first, row, col = map(int, np.unravel_index(tally.bad.argmax(), got.shape))
    value, _ = exact(product, slice(first, first + 1), np.array([row]), slice(col, col + 1))
    return Comparison(tally.worst, product.limit, tally.bad, value.item())
