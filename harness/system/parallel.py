"""Spreads work on large arrays over the CPU's cores. Threads suffice, since NumPy and hashlib release the GIL."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import threadpoolctl

from harness.system.host import after_fork, cores

T = TypeVar("T")
MAX_THREADS = 16
MIN_PARALLEL_SLICES = 4
BYTES_AT_ONCE = 4 << 20

_thread_local = threading.local()


def _thread_count() -> int:
    return min(cores(), MAX_THREADS)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_thread_count(), initializer=setattr, initargs=(_thread_local, "in_pool", True))


after_fork(_pool.cache_clear)  # a forked child has none of the pool's threads


def over_slices(work: Callable[[slice], T], length: int, step: int) -> list[T]:
    """Split `range(length)` into slices of `step`, call `work` on them in parallel, and return the results in order."""
    slices = [slice(start, min(start + step, length)) for start in range(0, length, step)]
    # A thread of the pool does the work itself, since it could wait for its own pool forever.
    if len(slices) < MIN_PARALLEL_SLICES or hasattr(_thread_local, "in_pool"):
        return list(map(work, slices))
    return list(_pool().map(work, slices))


@functools.cache
def blas() -> threadpoolctl.ThreadpoolController:
    """Return the controller that sets how many threads the loaded BLAS libraries use."""
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def over_products(work: Callable[[int], T], count: int, threads: int | None = None) -> list[T]:
    """Call `work` in parallel on each number below `count`, and return the results in order.

    This is for work that multiplies matrices. Meanwhile BLAS is held to one thread, so that the cores are not
    oversubscribed.
    """
    if count <= 1:
        return list(map(work, range(count)))
    with blas().limit(limits=1), ThreadPoolExecutor(threads or _thread_count()) as pool:
        return list(pool.map(work, range(count)))


def copy_into(target: np.ndarray[Any, Any], source: np.ndarray[Any, Any], bytes_at_once: int = BYTES_AT_ONCE) -> None:
    """Copy an array into another of the same shape, in parallel if it is large, rounding to the target's type."""
    if target.nbytes <= bytes_at_once and target.dtype == source.dtype:
        return np.copyto(target, source)

    def copy(part: Any) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            np.copyto(target[part], source[part], casting="unsafe")

    if target.nbytes <= bytes_at_once:
        return copy(...)
    target, source = target.squeeze(), source.squeeze()
    over_slices(copy, len(target), max(len(target) * bytes_at_once // target.nbytes, 1))
