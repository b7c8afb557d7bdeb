"""Guesses why a product is wrong, by trying the usual mistakes on a sample of the bad cells."""

from collections.abc import Iterator

import numpy as np

from harness.arrays.precision import Array
from harness.ops.gemm.reference import Product

SAMPLE = 32
MOST_DROPPED = 128


def _mistakes(product: Product, index: int, rows: Array, cols: Array) -> Iterator[tuple[str, Array]]:
    """Each mistake, with what it would leave in the cells (rows[i], cols[i])."""
    a, b = product.a[index], product.b_of(slice(index, index + 1))[0]
    (m, k), n = a.shape, b.shape[1]
    old = product.c[index, rows, cols].astype(np.float64) if product.beta else np.zeros(len(rows))

    def terms(left: Array, right: Array) -> Array:
        return left.astype(np.float64) * right.T.astype(np.float64)

    def cells(addends: Array) -> Array:
        values: Array = product.alpha * addends.sum(axis=1) + product.beta * old
        return values

    right = terms(a[rows], b[:, cols])
    if product.beta:
        yield "those cells were never written", old
        yield "beta * C was left out", product.alpha * right.sum(axis=1)
        yield "C was added without beta", product.alpha * right.sum(axis=1) + old
    yield "alpha was left out", right.sum(axis=1) + product.beta * old
    for count in range(1, min(k, MOST_DROPPED) + 1):
        which = "term of K was" if count == 1 else f"{count} terms of K were"
        yield f"the last {which} dropped", cells(right[:, : k - count])
        yield f"the first {which} dropped", cells(right[:, count:])
    if rows.max() < n and cols.max() < m:
        yield "the result is transposed", cells(terms(a[cols], b[:, rows]))
    if m == k:
        yield "A was read transposed", cells(terms(a.T[rows], b[:, cols]))
    if n == k:
        yield "B was read transposed", cells(terms(a[rows], b.T[:, cols]))
    if index:
        yield "the batch index was ignored", cells(terms(product.a[0][rows], product.b[0][:, cols]))


def explain(product: Product, got: Array, bad: Array) -> str:
    if not product.is_plain:
        return ""
    index = int(bad.any(axis=(1, 2)).argmax())
    bad_rows = np.flatnonzero(bad[index].any(axis=1))
    rows = bad_rows[np.linspace(0, len(bad_rows) - 1, SAMPLE).astype(int)]
    cols = np.array([np.resize(np.flatnonzero(bad[index, row]), i + 1)[i] for i, row in enumerate(rows)])
    values = got[index, rows, cols].astype(np.float64)
    terms = product.alpha * product.a[index, rows].astype(np.float64)
    terms *= product.b_of(slice(index, index + 1))[0][:, cols].T.astype(np.float64)
    old = product.beta * product.c[index, rows, cols].astype(np.float64) if product.beta else 0
    size = np.abs(terms).sum(axis=1) + np.abs(old)
    with np.errstate(all="ignore"):
        for mistake, expected in _mistakes(product, index, rows, cols):
            if (np.abs(values - expected) <= product.limit * product.eps * size).all():
                return mistake
        error = np.abs(values - terms.sum(axis=1) - old)
    typical = np.sqrt((terms * terms).sum(axis=1)) + np.abs(old)
    if product.eps and (error <= typical * 2.0**-6).all():
        return "the errors are small, as if inputs or sums were rounded to a narrower type such as fp16"
    return ""
