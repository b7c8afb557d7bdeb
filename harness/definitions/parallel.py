"""Spreads passes over large arrays across the cores. NumPy and hashlib release the GIL for them."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import threadpoolctl

from harness.definitions.precision import Array

T = TypeVar("T")
MOST_THREADS = 16
BYTES_AT_ONCE = 4 << 20


def _cores() -> int:
    return min(len(os.sched_getaffinity(0)), MOST_THREADS)


def over_slices(work: Callable[[slice], T], length: int, step: int) -> list[T]:
    """`work` for each slice of `step` out of `length`, in order."""
    slices = [slice(start, min(start + step, length)) for start in range(0, length, step)]
    if len(slices) < 4:
        return list(map(work, slices))
    with ThreadPoolExecutor(_cores()) as pool:
        return list(pool.map(work, slices))


@functools.cache
def blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def over_products(work: Callable[[int], None], count: int, threads: int | None = None) -> None:
    """`work` for each number below `count`, where it multiplies matrices: one BLAS thread for each."""
    if count == 1:
        return work(0)
    with blas().limit(limits=1), ThreadPoolExecutor(threads or _cores()) as pool:
        list(pool.map(work, range(count)))


def copy_into(target: Array, source: Array) -> None:
    over_slices(lambda part: np.copyto(target[part], source[part]), len(target), BYTES_AT_ONCE)
