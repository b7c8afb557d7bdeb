"""A graph's steps with uploads before them and downloads after, all in one command buffer."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from harness.api.arrays import DeviceArray, common_context, resident_of
from harness.api.recording import PackingStep
from harness.arrays.precision import Array, dtype_of
from harness.arrays.views import fits, layout_for
from harness.errors import BadInput
from harness.runtime.vulkan.bridge import Program, Staging
from harness.runtime.vulkan.executor import Executor
from harness.system.parallel import copy_into


class _Window:
    """Host memory for the values of one array."""

    def __init__(self, array: DeviceArray, executor: Executor) -> None:
        memory, view = resident_of(array)
        self.layout = layout_for(view.element.replace("bool", "u8"), view.shape)
        if common_context([array]) is not executor.context or not (view.span and fits(view, self.layout)):
            raise BadInput("an array that is fed or fetched must be on the graph's device, and lie as whole rows")
        self.allocation, self.offset = memory.allocation, view.offset_bytes
        self.staging = Staging(executor.context.device, self.layout.nbytes)
        self.staging.data[:] = 0
        self.values: Array = self.layout.view(self.staging.data).view(dtype_of(view.element))
        self.values = self.values.reshape(view.shape, copy=False)


class Exchange:
    def __init__(
        self,
        executor: Executor,
        packings: Sequence[PackingStep],
        fed: Sequence[DeviceArray],
        fetched: Sequence[DeviceArray],
    ) -> None:
        if not all(isinstance(each, DeviceArray) for each in (*fed, *fetched)):
            raise TypeError("feed maps DeviceArrays to their values, and fetch lists DeviceArrays")
        self._arrays = list(fed), list(fetched)
        self._fed, self._fetched = ([_Window(each, executor) for each in arrays] for arrays in self._arrays)
        sources = {each.allocation for each in self._fed}
        self._executor = executor
        self._steps = [*(each.step for each in packings if each.source in sources), *executor.steps]
        self._program = None if executor.needs_trial(self._steps) else self._recorded()

    def _upload(self, program: Program) -> None:
        program.barrier()
        for each in self._fed:
            program.copy(each.staging, each.allocation.buffer, each.layout.nbytes, 0, each.offset)
        program.barrier()

    def _download(self, program: Program) -> None:
        program.barrier()
        for each in self._fetched:
            program.copy(each.allocation.buffer, each.staging, each.layout.nbytes, each.offset, 0)

    def _recorded(self) -> Program:
        program = Program(self._executor.context.device)
        self._upload(program)
        self._executor.record(program, self._steps)
        self._download(program)
        return program

    def _run_as_trial(self) -> None:
        stream = self._executor.context.stream
        self._upload(stream.next_command())
        self._executor.enqueue(self._steps)
        self._download(stream.next_command())
        stream.wait()
        self._program = self._recorded()

    def serves(self, fed: Iterable[DeviceArray], fetched: Iterable[DeviceArray]) -> bool:
        return self._arrays == (list(fed), list(fetched))

    def run(self, values: Iterable[ArrayLike]) -> list[Array]:
        for window, given in zip(self._fed, map(np.asarray, values), strict=True):
            if given.shape != window.values.shape:
                raise ValueError(f"the values have the shape {given.shape}, and the array has {window.values.shape}")
            if not np.can_cast(given.dtype, window.values.dtype, "same_kind"):
                raise TypeError(f"the values are {given.dtype}, which does not fit an array of {window.values.dtype}")
            copy_into(window.values, given, 1 << 20)
            window.allocation.version += 1
        if self._program:
            self._program.run()
        else:
            self._run_as_trial()
        return [each.values.copy() for each in self._fetched]
