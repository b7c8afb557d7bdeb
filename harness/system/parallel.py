"""Spreads passes over large arrays across the cores. NumPy and hashlib release the GIL for them."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import threadpoolctl

from harness.system.host import after_fork, cores

T = TypeVar("T")
MOST_THREADS = 16
BYTES_AT_ONCE = 4 << 20

_thread = threading.local()


def _threads() -> int:
    return min(cores(), MOST_THREADS)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_threads(), initializer=setattr, initargs=(_thread, "in_pool", True))


after_fork(_pool.cache_clear)  # a fork keeps no threads


def over_slices(work: Callable[[slice], T], length: int, step: int) -> list[T]:
    """`work` for each slice of `step` out of `length`, in order."""
    slices = [slice(start, min(start + step, length)) for start in range(0, length, step)]
    if len(slices) < 4 or hasattr(_thread, "in_pool"):  # a thread that waited for its own pool could wait forever
        return list(map(work, slices))
    return list(_pool().map(work, slices))


@functools.cache
def blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def over_products(work: Callable[[int], T], count: int, threads: int | None = None) -> list[T]:
    """`work` for each number below `count`, where it multiplies matrices: one BLAS thread for each."""
    if count <= 1:
        return list(map(work, range(count)))
    with blas().limit(limits=1), ThreadPoolExecutor(threads or _threads()) as pool:
        return list(pool.map(work, range(count)))


def copy_into(target: np.ndarray[Any, Any], source: np.ndarray[Any, Any], bytes_at_once: int = BYTES_AT_ONCE) -> None:
    """For arrays of one shape. Values are rounded to the target's type."""

    def copy(part: Any) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            np.copyto(target[part], source[part], casting="unsafe")

    if target.nbytes <= bytes_at_once:
        return copy(...)
    target, source = target.squeeze(), source.squeeze()
    over_slices(copy, len(target), max(len(target) * bytes_at_once // target.nbytes, 1))
