"""A thread's own variables, which a GPU keeps in registers."""

from typing import Any

import numpy as np

from harness.arrays.precision import Array
from harness.simulator.datatypes import Type, Value, each_array
from harness.simulator.threads import Threads
from harness.simulator.trace import Fault


class Cell:
    """One array of a variable. It is copied only when it is changed in part, and others may hold it too."""

    __slots__ = ("dtype", "holders", "is_own", "shape", "value")

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.dtype, self.is_own = shape, dtype, False
        self.value: Value = None
        self.holders: Array | None = None  # the only threads that have set it, if they all did so at once

    def _whole(self) -> Value:
        if self.value is None:
            self.value = np.zeros((*self.shape, 1), self.dtype)
        return self.value

    def load(self, indices: tuple[Any, ...], threads: Threads) -> Value:
        if not indices:
            self.is_own = False
            return self._whole()
        if all(type(each) is int for each in indices):
            return self._whole()[indices].copy()
        return np.moveaxis(threads.spread(self._whole())[(*indices, ..., threads.numbers)], 0, -1)

    def store(self, indices: tuple[Any, ...], value: Value, threads: Threads) -> None:
        running = threads.running
        if self.value is None or running is threads.real:
            self.holders = running
        elif self.holders is not running:
            self.holders = None
        if not indices:
            replaces = self.holders is running or self.dtype is None
            self.value, self.is_own = value if replaces else np.where(running, value, self.value), False
            return
        if not self.is_own:
            self.value, self.is_own = threads.spread(self._whole()).copy(), True
        if not all(type(each) is int for each in indices):
            places = tuple(each if type(each) is int else each[running] for each in indices)
            self.value[(*places, ..., threads.numbers[running])] = np.moveaxis(threads.spread(value), -1, 0)[running]
        elif self.holders is running:
            self.value[indices] = value
        else:
            np.copyto(self.value[indices], value, where=running)


def checked_index(index: Array, count: int, name: str, line: int, threads: Threads) -> int | Array:
    """A plain int if all the running threads have the same."""
    if len(index) == 1 and 0 <= (only := index.item()) < count:
        return int(only)
    index = threads.spread(index)
    used = index[threads.running]
    least, most = used.min(), used.max()
    if least < 0 or most >= count:
        thread = int((threads.running & ((index < 0) | (index >= count))).argmax())
        value = index[thread].astype(f"i{index.itemsize}")
        text = f"line {line} takes index {value} of an axis of {name} that has {count}, in {threads.name(thread)}"
        raise Fault("out of bounds", name, line, text)
    return int(least) if least == most else np.where(threads.running, index, 0)


class VariablePointer:
    __slots__ = ("cells", "indices", "name", "type")

    def __init__(self, name: str, kind: Type, cells: Any, indices: tuple[Any, ...] = ()) -> None:
        self.name, self.type, self.cells, self.indices = name, kind, cells, indices

    def follow(self, indices: list[Array], line: int, threads: Threads) -> "VariablePointer":
        kind, cells, path = self.type, self.cells, self.indices
        for index in indices:
            if kind.members:
                kind, cells = kind.members[index.item()], cells[index.item()]
            else:
                kind, path = kind.part, (*path, checked_index(index, kind.count, self.name, line, threads))
        return VariablePointer(self.name, kind, cells, path)

    def load(self, line: int, threads: Threads) -> Value:
        if type(self.cells) is Cell:
            return self.cells.load(self.indices, threads)
        return each_array(lambda cell: cell.load(self.indices, threads), self.cells)

    def store(self, value: Value, line: int, threads: Threads) -> None:
        if type(self.cells) is Cell:
            self.cells.store(self.indices, value, threads)
        else:
            each_array(lambda cell, part: cell.store(self.indices, part, threads), self.cells, value)
