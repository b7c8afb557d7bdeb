"""Spreads passes over large arrays across the cores. NumPy and hashlib release the GIL for them."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from harness.definitions.precision import Array

T = TypeVar("T")
MOST_THREADS = 16
BYTES_AT_ONCE = 4 << 20


def over_slices(work: Callable[[slice], T], length: int, step: int) -> list[T]:
    """`work` for each slice of `step` out of `length`, in order."""
    slices = [slice(start, min(start + step, length)) for start in range(0, length, step)]
    if len(slices) < 4:
        return list(map(work, slices))
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MOST_THREADS)) as pool:
        return list(pool.map(work, slices))


def copy_into(target: Array, source: Array) -> None:
    over_slices(lambda part: np.copyto(target[part], source[part]), len(target), BYTES_AT_ONCE)
