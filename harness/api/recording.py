"""Memory that arrays share, and the list of steps that a graph gathers in place of running them."""

import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.arrays.precision import Array
from harness.arrays.views import View, reshaped
from harness.errors import BadInput
from harness.ops.problem import Shape
from harness.runtime.vulkan.context import Allocation, Context
from harness.runtime.vulkan.executor import Binding, Step
from harness.runtime.vulkan.launch import Launch


class ArrayMemory:
    """It lives as long as an array or any view of it."""

    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation
        self.awaits_graph = False  # it holds a result of a graph that has not run


class Resident(NamedTuple):
    """An array on the device."""

    memory: ArrayMemory
    view: View

    @property
    def context(self) -> Context:
        return self.memory.allocation.context

    def changed(self, change: Callable[[Array], Array]) -> "Resident":
        return Resident(self.memory, self.view.changed(change))

    def reshaped(self, shape: Shape) -> "Resident | None":
        """None if no view can have this shape."""
        view = reshaped(self.view, shape)
        return Resident(self.memory, view) if view else None

    def overlaps(self, other: "Resident") -> bool:
        mine, theirs = self.view.span, other.view.span
        return self.memory is other.memory and mine.start < theirs.stop and theirs.start < mine.stop


class Recording:
    def __init__(self, tunings: Sequence[Path]) -> None:
        self.tunings = tuple(tunings)
        self.context: Context | None = None
        self.steps: list[Step] = []
        self.step_name = ""
        self.buffers: dict[Allocation, int] = {}  # with the number that steps know each by
        self.awaited: set[ArrayMemory] = set()  # results of other graphs that it reads
        self._own: set[Allocation] = set()
        self._results: dict[View, dict[Allocation, weakref.ref[ArrayMemory]]] = {}
        self._scratch: Allocation | None = None

    def number_of(self, allocation: Allocation) -> int:
        if self.context not in (None, allocation.context):
            raise BadInput(f"a graph runs on one device, and this array is on another: {allocation.context.info.name}")
        self.context = allocation.context
        return self.buffers.setdefault(allocation, len(self.buffers))

    def new_result(self, view: View, allocation: Allocation) -> ArrayMemory:
        """In the memory of an earlier result of this shape if the program has dropped one, since steps run in order."""
        alike = self._results.setdefault(view, {})
        spent = (each for each, user in alike.items() if user() is None and each.context is allocation.context)
        memory = ArrayMemory(next(spent, allocation))
        memory.awaits_graph = True
        self._own.add(memory.allocation)
        alike[memory.allocation] = weakref.ref(memory)
        return memory

    def results(self) -> list[ArrayMemory]:
        return [memory for alike in self._results.values() for user in alike.values() if (memory := user())]

    def add(self, name: str, launch: Launch, operands: Sequence[Resident]) -> None:
        bindings: list[Binding | None] = [None] * launch.bindings
        for index, (memory, view) in enumerate(operands):
            bindings[index] = Binding(self.number_of(memory.allocation), view.offset_bytes)
            if memory.awaits_graph and memory.allocation not in self._own:
                self.awaited.add(memory)
        if launch.scratch_bytes:  # one buffer serves every step
            self._scratch = self._scratch or Allocation(operands[0].context, 0)
            self._scratch.nbytes = max(self._scratch.nbytes, launch.scratch_bytes)
            bindings[-1] = Binding(self.number_of(self._scratch))
        self.steps.append(Step(self.step_name or name, launch, tuple(bindings)))


class _Thread(threading.local):
    recording: Recording | None = None


THIS_THREAD = _Thread()
