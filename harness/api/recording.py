"""Memory that arrays share, and the list of steps that a graph gathers in place of running them."""

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.arrays.precision import Array
from harness.arrays.views import View, reshaped
from harness.errors import BadInput
from harness.ops.problem import Shape
from harness.runtime.vulkan.context import Allocation, Context
from harness.runtime.vulkan.executor import Binding, Step
from harness.runtime.vulkan.launch import Launch


class Packing:
    """A matrix as a rung has packed it."""

    def __init__(self, form: Hashable, allocation: Allocation) -> None:
        self.form, self.allocation = form, allocation
        self.version = -1  # of the matrix's memory, when it was last packed


class ArrayMemory:
    """It lives as long as an array or any view of it."""

    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation
        self.awaits_graph = False  # it holds a result of a graph that has not run
        self.packings: dict[View, Packing] = {}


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

    def packing_for(self, launch: Launch) -> Packing:
        """A view keeps only the form that it was last asked for."""
        form, packings = (launch.spirv, launch.packs_b), self.memory.packings
        if self.view not in packings or packings[self.view].form != form:
            packings[self.view] = Packing(form, Allocation(self.context, launch.scratch_bytes, reusable=False))
        return packings[self.view]

    def overlaps(self, other: "Resident") -> bool:
        mine, theirs = self.view.span, other.view.span
        return self.memory is other.memory and mine.start < theirs.stop and theirs.start < mine.stop


class PackingStep(NamedTuple):
    step: Step
    source: Allocation
    packing: Packing


class Recording:
    def __init__(self, tunings: Sequence[Path]) -> None:
        self.tunings = tuple(tunings)
        self.context: Context | None = None
        self.steps: list[Step] = []
        self.step_name = ""
        self.buffers: dict[Allocation, int] = {}  # with the number that steps know each by
        self.awaited: set[ArrayMemory] = set()  # results of other graphs that it reads
        self.written: set[Allocation] = set()
        self._packings: list[PackingStep] = []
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

    def add(
        self, name: str, launch: Launch, operands: Sequence[Resident], output: int, packing: Packing | None
    ) -> None:
        name = self.step_name or name
        self.written.add(operands[output].memory.allocation)
        bindings: list[Binding | None] = [None] * launch.bindings
        for index, (memory, view) in enumerate(operands):
            bindings[index] = Binding(self.number_of(memory.allocation), view.offset_bytes)
            if memory.awaits_graph and memory.allocation not in self._own:
                self.awaited.add(memory)
        if packing:
            bindings[-1] = Binding(self.number_of(packing.allocation))
            first, launch = launch.packing_and_rest
            self.steps.append(Step(name, first, tuple(bindings)))
            self._packings.append(PackingStep(self.steps[-1], operands[1].memory.allocation, packing))
        elif launch.scratch_bytes:  # one buffer serves every step
            self._scratch = self._scratch or Allocation(operands[0].context, 0)
            self._scratch.nbytes = max(self._scratch.nbytes, launch.scratch_bytes)
            bindings[-1] = Binding(self.number_of(self._scratch))
        self.steps.append(Step(name, launch, tuple(bindings)))

    def take_packings(self) -> list[PackingStep]:
        """Removes the steps that pack a matrix which no step writes, since they need not run each time."""
        taken = [each for each in self._packings if each.source not in self.written]
        gone = {id(each.step) for each in taken}
        self.steps = [step for step in self.steps if id(step) not in gone]
        return taken


class _Thread(threading.local):
    recording: Recording | None = None


THIS_THREAD = _Thread()
